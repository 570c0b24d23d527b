"""Composes a run of reshapes and transposes into one index map, written with the fewest transposes."""

import onnx_ir as ir

from fusewatch.runner.fusion.accesses import is_layout_op
from fusewatch.runner.fusion.graph import (
    add_node,
    add_reshape,
    first_input,
    new_value,
    permutation_of,
    replace,
    reshape_target,
    sole_user,
    usable_dims,
)
from fusewatch.runner.fusion.layouts import simplify, transposition
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.regions import UnsupportedError
from fusewatch.runner.fusion.sizes import Dims


class ComposeLayoutChains(Rewrite):
    name = "layout_chains"

    def rewrite(self, node: ir.Node) -> str | None:
        if not _is_layout(node) or _next_in_chain(node) is not None:
            return None
        chain = _chain_ending_at(node)
        steps = [
            transposition(_source_dims(each), permutation_of(each, len(_source_dims(each))))
            for each in chain
            if each.op_type == "Transpose"
        ]
        stages = simplify(steps)
        if len(stages) == len(steps):
            if len(steps) > 1:
                raise UnsupportedError("the shapes between its transposes have no common dimensions")
            return None
        final = usable_dims(node.outputs[0])
        assert final is not None
        needs_reshape = len(stages) == len(steps) - 1 > 0 and stages[-1].result != final
        if needs_reshape and node.op_type == "Transpose" and node.outputs[0].is_graph_output():
            raise UnsupportedError(
                "the runtime would copy a reshaped output, which costs what a transpose does"
            )
        sources = [_source_dims(chain[0]), *(stage.result for stage in stages)]
        if any(
            reshape_target(*pair) is None
            for pair in zip(sources, [*(s.sizes for s in stages), final], strict=True)
        ):
            raise UnsupportedError("no constant shape describes the symbolic sizes of a shorter chain")
        value = first_input(chain[0])
        for stage in stages:
            inputs = [add_reshape(node, value, stage.sizes)]
            value = add_node(
                node, "Transpose", inputs, new_value(value.dtype, stage.result), {"perm": stage.perm}
            )
        replace(node.outputs[0], add_reshape(node, value, final))
        return f"ends a chain whose transposes went from {len(steps)} to {len(stages)}"


def _is_layout(node: ir.Node) -> bool:
    if not is_layout_op(node):
        return False
    return None not in (usable_dims(first_input(node)), usable_dims(node.outputs[0]))


def _next_in_chain(node: ir.Node) -> ir.Node | None:
    user = sole_user(node.outputs[0])
    return user if user is not None and _is_layout(user) and user.inputs[0] is node.outputs[0] else None


def _chain_ending_at(last: ir.Node) -> list[ir.Node]:
    chain = [last]
    while (earlier := first_input(chain[-1]).producer()) and _is_layout(earlier) and _next_in_chain(earlier):
        chain.append(earlier)
    return chain[::-1]


def _source_dims(node: ir.Node) -> Dims:
    found = usable_dims(first_input(node))
    assert found is not None
    return found
