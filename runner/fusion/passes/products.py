"""Makes one kernel of a matrix product, the layout ops around it, and the elementwise work after it."""

import dataclasses
from collections.abc import Iterator

import onnx_ir as ir

from fusewatch.runner.fusion.graph.facts import inputs_within, is_needed, is_op, is_reshape, sole_user
from fusewatch.runner.fusion.passes.rewrite import Rewrite, label
from fusewatch.runner.fusion.products.building import (
    absorb_layout,
    absorb_region,
    behind_reshapes,
    is_matrix_product,
    wrap_product,
)
from fusewatch.runner.fusion.products.product import Product, is_product, product_of, put_product, why_leave
from fusewatch.runner.fusion.regions.building import is_pointwise, region_of
from fusewatch.runner.fusion.regions.region import UnsupportedError

# Keeps the pass linear.
MAX_SEARCHED = 256


class FuseProducts(Rewrite):
    name = "products"
    # A transpose between two products is best left to the second, which has to pack its factor anyway.
    backwards = True

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self._places = {node: place for place, node in enumerate(model.graph)}
        outcome = super().call(model)
        if outcome.modified:
            # A product stands where its last user did, which may be after the users of its first result.
            model.graph.sort()
        return outcome

    def rewrite(self, node: ir.Node) -> str | None:
        name, place, taken = label(node), self._places[node], []
        if is_matrix_product(node):
            product = wrap_product(node)
            if reason := why_leave(product, self.features):
                raise UnsupportedError(reason)
            taken.append(node.op_type)
            node = put_product(product, node.outputs)
        if not is_product(node):
            return None
        try:
            while found := self._next(node, place):
                user, grown = found
                taken.append(user.op_type)
                node = _without_unused(put_product(grown, [*node.outputs, user.outputs[0]]))
        except UnsupportedError as reason:
            self.report.decline(name, reason)
        return f"its kernel takes {', '.join(taken)}" if taken else None

    def _next(self, node: ir.Node, place: int) -> tuple[ir.Node, Product] | None:
        last, product = node.outputs[-1], product_of(node)
        user = sole_user(last)
        if user is not None and (is_reshape(user) or is_op(user, "Transpose")):
            return user, absorb_layout(product, user)
        # Two results at most.
        if user is None and len(node.outputs) == 1:
            user = next(filter(is_pointwise, _users_through_reshapes(last)), None)
        if user is None or not is_pointwise(user):
            return None
        others = [value for value in filter(None, user.inputs) if behind_reshapes(value) is not last]
        if (len(node.outputs) > 1 or sole_user(last) is None) and self._may_need(others, node, place):
            raise UnsupportedError("another input of its user may depend on it")
        return user, absorb_region(product, region_of(user), last)

    def _may_need(self, values: list[ir.Value], product: ir.Node, place: int) -> bool:
        """The nodes before the product's first place are as they were, so they cannot."""
        pending, seen = values, set[ir.Node]()
        while pending and len(seen) < MAX_SEARCHED:
            node = pending.pop().producer()
            if node is product:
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
    product = product_of(node)
    used = [number for number, value in enumerate(node.outputs) if is_needed(value)]
    if len(used) == len(node.outputs):
        return node
    results = tuple(product.results[number] for number in used)
    return put_product(dataclasses.replace(product, results=results), [node.outputs[each] for each in used])
