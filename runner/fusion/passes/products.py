"""Makes one kernel of a matrix product, the layout ops around it, and the elementwise work after it."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence

import onnx_ir as ir

from fusewatch.runner.fusion.accesses import behind_reshapes, is_layout_op
from fusewatch.runner.fusion.graph import inputs_within, is_needed, is_reshape, sole_user
from fusewatch.runner.fusion.matmul import (
    Matmul,
    absorb_layout,
    absorb_region,
    is_fused_matmul,
    is_runtime_matmul,
    matmuls_of,
    put_matmuls,
    wrap_matmul,
)
from fusewatch.runner.fusion.passes.rewrite import Rewrite, label
from fusewatch.runner.fusion.regions import UnsupportedError, is_pointwise, region_of

# It gets the runtime's products, and returns those that the runtime runs faster than our kernel.
Chooser = Callable[[Sequence[ir.Node]], Collection[ir.Node]]

# Keeps the pass linear.
MAX_SEARCHED = 256


class FuseProducts(Rewrite):
    name = "products"
    # A transpose between two products is best left to the second, which has to pack its factor anyway.
    backwards = True
    # A product stands where its last user did, which may be after the users of its first result.
    moves_values = True

    def __init__(self, chooser: Chooser) -> None:
        super().__init__()
        self._chooser = chooser

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self._places = {node: place for place, node in enumerate(model.graph)}
        self._left_to_the_runtime = self._chooser([*filter(is_runtime_matmul, model.graph)])
        return super().call(model)

    def rewrite(self, node: ir.Node) -> str | None:
        name, place, taken = label(node), self._places[node], []
        if is_runtime_matmul(node):
            if node in self._left_to_the_runtime:
                raise UnsupportedError("the runtime's kernel was measured to be faster on this CPU")
            taken.append(node.op_type)
            node = put_matmuls([wrap_matmul(node)], node.outputs)
        if not is_fused_matmul(node):
            return None
        try:
            while found := self._next(node, place):
                user, grown = found
                taken.append(user.op_type)
                node = _without_unused(put_matmuls([grown], [*node.outputs, user.outputs[0]]))
        except UnsupportedError as reason:
            self.report.decline(name, reason)
        return f"its kernel takes {', '.join(taken)}" if taken else None

    def _next(self, node: ir.Node, place: int) -> tuple[ir.Node, Matmul] | None:
        last, (matmul,) = node.outputs[-1], matmuls_of(node)
        user = sole_user(last)
        if user is not None and is_layout_op(user):
            return user, absorb_layout(matmul, user)
        # Two results at most.
        if user is None and len(node.outputs) == 1:
            user = next(filter(is_pointwise, _users_through_reshapes(last)), None)
        if user is None or not is_pointwise(user):
            return None
        others = [value for value in filter(None, user.inputs) if behind_reshapes(value) is not last]
        if (len(node.outputs) > 1 or sole_user(last) is None) and self._may_need(others, node, place):
            raise UnsupportedError("another input of its user may depend on it")
        return user, absorb_region(matmul, region_of(user), last)

    def _may_need(self, values: list[ir.Value], matmul: ir.Node, place: int) -> bool:
        """Tells whether a value may depend on the matmul. No node before its first place can."""
        pending, seen = values, set[ir.Node]()
        while pending and len(seen) < MAX_SEARCHED:
            node = pending.pop().producer()
            if node is matmul:
                return True
            if node is not None and node not in seen and self._places.get(node, place) >= place:
                seen.add(node)
                pending += inputs_within(node)
        return bool(pending)


def _users_through_reshapes(value: ir.Value) -> Iterator[ir.Node]:
    for user in value.consumers():
        if user.graph is value.graph:
            yield user
            if is_reshape(user):
                yield from (each for each in user.outputs[0].consumers() if each.graph is value.graph)


def _without_unused(node: ir.Node) -> ir.Node:
    (matmul,) = matmuls_of(node)
    used = [number for number, value in enumerate(node.outputs) if is_needed(value)]
    if len(used) == len(node.outputs):
        return node
    results = tuple(matmul.results[number] for number in used)
    return put_matmuls([dataclasses.replace(matmul, results=results)], [node.outputs[each] for each in used])
