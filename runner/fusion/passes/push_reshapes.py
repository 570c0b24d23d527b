"""Moves a reshape that splits dimensions below the elementwise op that reads it."""

import onnx_ir as ir

from fusewatch.runner.fusion.graph import (
    add_node,
    add_reshape,
    first_input,
    is_reshape,
    new_value,
    replace,
    reshape_target,
    usable_dims,
)
from fusewatch.runner.fusion.ops import is_elementwise
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.regions import UnsupportedError
from fusewatch.runner.fusion.sizes import ONE, Dims, padded, refine, spelled, total

# Their second input must have one dimension, the last one's size.
_FIXED_RANK = ("BiasGelu", "FastGelu")


class PushReshapesDown(Rewrite):
    name = "push_reshapes"

    def rewrite(self, node: ir.Node) -> str | None:
        result = node.outputs[0]
        wide = usable_dims(result)
        if not is_elementwise(node) or node.op_type in _FIXED_RANK or wide is None:
            return None
        found = next(filter(None, (_splitting(value, wide) for value in filter(None, node.inputs))), None)
        if found is None:
            return None
        reshape, narrow, groups = found
        plans = [value and _narrowed(value, wide, groups) for value in node.inputs]
        inputs = [plan and add_reshape(node, *plan) for plan in plans]
        moved = add_node(
            node, node.op_type, inputs, new_value(result.dtype, narrow), node.attributes, node.domain
        )
        again = [moved, *reshape.inputs[1:]]
        replace(
            result, add_node(node, reshape.op_type, again, new_value(result.dtype, wide), reshape.attributes)
        )
        return f"now runs on {spelled(narrow)}, before the reshape to {spelled(wide)}"


def _splitting(value: ir.Value, wide: Dims) -> tuple[ir.Node, Dims, list[list[int]]] | None:
    """The reshape that gives `value`, its source's dimensions, and the axes of `wide` that each becomes."""
    reshape = value.producer()
    if reshape is None or not is_reshape(reshape) or usable_dims(value) != wide:
        return None
    narrow = usable_dims(first_input(reshape))
    common = None if narrow is None or len(narrow) >= len(wide) else refine(narrow, wide)
    if narrow is None or common is None or any(len(group) > 1 for group in common.second):
        return None
    axes = [axis for axis, size in enumerate(wide) if size != ONE]
    return reshape, narrow, [[axes[piece] for piece in group] for group in common.first]


def _narrowed(value: ir.Value, wide: Dims, groups: list[list[int]]) -> tuple[ir.Value, Dims]:
    """Returns what to read in place of `value`, and in which shape."""
    own = usable_dims(value)
    if own is None:
        raise UnsupportedError(f"the rank of {value.name} is unknown")
    if not own:
        # Clip takes its bounds in no other shape.
        return value, own
    along = padded(own, len(wide))
    for group in groups:
        sizes = [along[axis] for axis in group]
        if len(group) > 1 and set(sizes) != {ONE} and sizes != [wide[axis] for axis in group]:
            merged = spelled(tuple(wide[axis] for axis in group))
            raise UnsupportedError(f"{value.name} varies along only part of {merged}, which it would merge")
    wanted = tuple(total(along[axis] for axis in group) for group in groups)
    reshape = value.producer()
    for source in (first_input(reshape), value) if reshape is not None and is_reshape(reshape) else (value,):
        shape = usable_dims(source)
        if shape is not None and len(shape) <= len(wanted) and padded(shape, len(wanted)) == wanted:
            return source, shape
    if reshape_target(own, wanted) is None:
        raise UnsupportedError(f"no constant shape describes the symbolic sizes of {value.name}")
    return value, wanted
