"""Gives every value its dimensions as sizes, once, before the passes.

ONNX's inference has recorded what it can. It cannot divide symbols, nor tell which broadcasts are certain, so
the ops that the passes rewrite are worked out again here.
"""

import itertools
from collections.abc import Iterator

import onnx_ir as ir

from fusewatch.runner.fusion.algebra.sizes import ONE, ZERO, Size, broadcast, total
from fusewatch.runner.fusion.graph.contents import infer_contents
from fusewatch.runner.fusion.graph.facts import (
    Contents,
    contents_of,
    dims_of,
    first_input,
    integers_of,
    is_op,
    is_reshape,
    permutation_of,
)
from fusewatch.runner.fusion.regions.ops import is_elementwise
from fusewatch.runner.prepare.declared import is_unknown


def infer_dims(graph: ir.Graph) -> None:
    fresh = (Size(1, (f"?{number}",)) for number in itertools.count())
    for value in graph.inputs:
        _settle(value, _recorded(value), fresh)
    for node in graph:
        for value in node.outputs:
            _settle(value, _inferred(node) if value is node.outputs[0] else _recorded(value), fresh)
        node.outputs[0].meta["contents"] = infer_contents(node)


def _settle(value: ir.Value, found: Contents | None, fresh: Iterator[Size]) -> None:
    value.meta["dims"] = None if found is None else tuple(size or next(fresh) for size in found)


def _recorded(value: ir.Value) -> Contents | None:
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return None
    spelled = (dim if isinstance(dim, int) else dim.value for dim in value.shape)
    return tuple(
        None if is_unknown(dim) else Size(dim) if isinstance(dim, int) else Size(1, (str(dim),))
        for dim in spelled
    )


def _inferred(node: ir.Node) -> Contents | None:
    recorded = _recorded(node.outputs[0])
    if is_elementwise(node):
        shapes = [dims_of(value) for value in node.inputs if value is not None]
        return recorded if None in shapes else broadcast([shape for shape in shapes if shape is not None])
    ours = _moved(node) if is_reshape(node) or is_op(node, "Transpose", "Identity") else None
    if ours is None or recorded is None or len(ours) != len(recorded):
        return recorded if ours is None else ours
    return tuple(size or fallback for size, fallback in zip(ours, recorded, strict=True))


def _moved(node: ir.Node) -> Contents | None:
    source = dims_of(first_input(node))
    if node.op_type == "Reshape":
        return _reshaped(node, source)
    if source is None or node.op_type == "Identity":
        return source
    if node.op_type == "Transpose":
        return tuple(source[axis] for axis in permutation_of(node, len(source)))
    if node.op_type == "Flatten":
        axis = node.attributes.get_int("axis", 1)
        return total(source[:axis]), total(source[axis:])
    axes = integers_of(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("axes")
    if not axes:
        return None
    if node.op_type == "Squeeze":
        dropped = {axis % len(source) for axis in axes}
        return tuple(size for axis, size in enumerate(source) if axis not in dropped)
    rank, rest = len(source) + len(axes), iter(source)
    added = {axis % rank for axis in axes}
    return tuple(ONE if axis in added else next(rest) for axis in range(rank))


def _reshaped(node: ir.Node, source: tuple[Size, ...] | None) -> Contents | None:
    # Until opset 5 it was an attribute.
    target = contents_of(node.inputs[1]) if len(node.inputs) > 1 else None
    if target is None:
        return None
    copies = not node.attributes.get_int("allowzero", 0)
    sizes: list[Size | None] = []
    for axis, size in enumerate(target):
        if size == ZERO and copies:
            sizes.append(source[axis] if source and axis < len(source) else None)
        else:
            sizes.append(None if size is None or size.factor < 0 else size)
    if source is not None and sizes.count(None) == 1:
        sizes[sizes.index(None)] = total(source).over(total(filter(None, sizes)))
    return tuple(sizes)
