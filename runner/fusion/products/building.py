"""Makes a product of MatMul or Gemm, and has it take over the layout ops and the work around it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.graph.facts import (
    first_input,
    fixed_shape,
    is_op,
    is_reshape,
    permutation_of,
    usable_dims,
)
from fusewatch.runner.fusion.layouts import (
    Layout,
    chained,
    dense,
    expanded,
    gathered,
    innermost,
    layout_of,
    scattered,
    strides_of,
)
from fusewatch.runner.fusion.products.product import SUM, Access, Factor, Product, Result, as_matrices
from fusewatch.runner.fusion.regions.ops import OPS, RUNTIME_DOMAIN
from fusewatch.runner.fusion.regions.region import (
    MAX_OPERANDS,
    MAX_STEPS,
    BodyBuilder,
    Region,
    UnsupportedError,
)
from fusewatch.runner.fusion.sizes import Dims, are_static, dims, total

# Keeps the pass linear.
MAX_CHAIN = 16
# Shorter runs leave vectors mostly empty.
MIN_RUN = 8

FLOAT = ir.DataType.FLOAT
_OPS = (("", "MatMul"), ("", "Gemm"), (RUNTIME_DOMAIN, "FusedMatMul"), (RUNTIME_DOMAIN, "FusedGemm"))
# Sizes and strides, one for each axis.
_Axes = list[tuple[int, int]]


def ways_to_read(access: Access) -> list[Access]:
    """The furthest first, and `access` itself last."""
    return [*_upwards(access)][::-1]


def traced_operand(access: Access) -> Access:
    """The furthest that still loads as vectors."""
    for way in ways_to_read(access):
        size, stride = innermost(way.layout)
        if way.layout == access.layout or (stride <= 1 and size >= MIN_RUN):
            break
    return way


def behind_reshapes(value: ir.Value) -> ir.Value:
    for _ in range(MAX_CHAIN):
        if (node := value.producer()) is None or not is_reshape(node):
            break
        value = first_input(node)
    return value


def _upwards(access: Access) -> Iterator[Access]:
    for _ in range(MAX_CHAIN):
        yield access
        node = access.value.producer()
        if node is None or (layout := _in_source(node, access.layout)) is None:
            return
        access = Access(first_input(node), layout)


def _in_source(node: ir.Node, layout: Layout) -> Layout | None:
    if not (is_reshape(node) or is_op(node, "Transpose", "Expand")):
        return None
    source, result = fixed_shape(first_input(node)), fixed_shape(node.outputs[0])
    if source is None or result is None:
        return None
    if is_reshape(node):
        return layout
    if node.op_type == "Expand":
        return chained(layout, expanded(source, result))
    return chained(layout, gathered(source, permutation_of(node, len(source))))


def is_matrix_product(node: ir.Node) -> bool:
    return (node.domain, node.op_type) in _OPS


def wrap_product(node: ir.Node) -> Product:
    attributes: dict[str, Any] = {key: attribute.value for key, attribute in node.attributes.items()}
    a, b, *addend = filter(None, node.inputs)
    if a.dtype != FLOAT:
        raise UnsupportedError("products have a kernel in fp32 only")
    left, right = _axes(a, "A", attributes), _axes(b, "B", attributes)
    (rows, _), (depth, _), (columns, _) = left[-2], left[-1], right[-1]
    if depth != right[-2][0]:
        raise UnsupportedError("its factors do not fit each other")
    stacks = np.broadcast_shapes(*([size for size, _ in axes[:-2]] for axes in (left, right)))
    # A factor of rank 1 adds no axis to the result.
    shape = (*stacks, *[rows] * (len(_shape(a)) > 1), *[columns] * (len(_shape(b)) > 1))

    body = BodyBuilder()
    step = _scaled(body.add(SUM), attributes.get("alpha", 1), body)
    operands: tuple[Access, ...] = ()
    # The runtime does not read what it would multiply by zero.
    if addend and attributes.get("beta", 1):
        operands = (traced_operand(Access(addend[0], expanded(_shape(addend[0]), shape))),)
        step = body.apply("Add", (step, _scaled(body.load(0, FLOAT), attributes.get("beta", 1), body)), FLOAT)
    if "activation" in attributes:
        step = _activated(step, attributes, body)
    result = Result(step, dense(math.prod(shape)), dims(*shape))
    factors = _factor(a, left, stacks), _factor(b, right, stacks)
    product = Product(
        math.prod(stacks), rows, depth, columns, *factors, operands, tuple(body.steps), (result,)
    )
    return product.with_most_rows()


def _shape(value: ir.Value) -> tuple[int, ...]:
    if (shape := fixed_shape(value)) is None:
        raise UnsupportedError("a size is symbolic, unknown or zero")
    return shape


def _axes(value: ir.Value, side: str, attributes: dict[str, Any]) -> _Axes:
    shape = _shape(value)
    axes = list(zip(shape, strides_of(shape), strict=True))
    if len(axes) == 1:
        return [(1, 0), *axes] if side == "A" else [*axes, (1, 0)]
    if attributes.get(f"transBatch{side}"):
        axes = [*axes[1:-1], axes[0], axes[-1]]
    return [*axes[:-2], axes[-1], axes[-2]] if attributes.get(f"trans{side}") else axes


def _factor(value: ir.Value, axes: _Axes, stacks: tuple[int, ...]) -> Factor:
    own = [(1, 0)] * (len(stacks) + 2 - len(axes)) + axes[:-2]
    batch = [(count, stride * (size > 1)) for count, (size, stride) in zip(stacks, own, strict=True)]
    for access in ways_to_read(Access(value, layout_of([*batch, *axes[-2:]]))):
        if matrices := as_matrices(access.layout, math.prod(stacks), axes[-2][0], axes[-1][0]):
            return Factor(access.value, matrices)
    raise AssertionError("A tensor's own last axis has stride 1.")


def _scaled(step: int, factor: float, body: BodyBuilder) -> int:
    return step if factor == 1 else body.apply("Mul", (step, body.literal(factor, FLOAT)), FLOAT)


def _activated(step: int, attributes: dict[str, Any], body: BodyBuilder) -> int:
    if (name := attributes["activation"]) not in OPS:
        raise UnsupportedError("there is no kernel for its activation")
    own = {key: attributes.get(f"activation_{key}", value) for key, value in OPS[name].attributes.items()}
    return body.apply(name, (step,), FLOAT, own)


def absorb_layout(product: Product, node: ir.Node) -> Product:
    """A reshape or a transpose."""
    last, source, shape = product.results[-1], fixed_shape(first_input(node)), usable_dims(node.outputs[0])
    if source is None or shape is None or not are_static(shape):
        raise UnsupportedError(f"the {node.op_type} after it has a size that is not known")
    layout = last.layout
    if not is_reshape(node):
        layout = _through(layout, scattered(source, permutation_of(node, len(source))))
    return _checked(replace(product, results=(*product.results, Result(last.step, layout, shape))), product)


def absorb_region(product: Product, region: Region, link: ir.Value) -> Product:
    """`link` is the product's last result, which the region may read through reshapes."""
    last = product.results[-1]
    if not are_static(region.loops) or total(region.loops) != total(last.shape):
        raise UnsupportedError("its user broadcasts it")
    if region.works_by_row:
        raise UnsupportedError("its user works on whole rows")
    if not all(are_static(operand.view) for operand in region.operands):
        raise UnsupportedError("another input of its user has a symbolic size")
    body = BodyBuilder()
    for step in product.steps:
        body.add(step)
    operands = {access: number for number, access in enumerate(product.operands)}

    def load(value: ir.Value, view: Dims) -> int:
        if behind_reshapes(value) is link:
            return last.step
        layout = _through(last.layout, expanded(*([size.factor for size in s] for s in (view, region.loops))))
        access = traced_operand(Access(value, layout))
        assert value.dtype is not None
        return body.load(operands.setdefault(access, len(operands)), value.dtype)

    loads = [load(operand.value, operand.view) for operand in region.operands]
    result = Result(body.include(region.steps, loads)[region.result], last.layout, region.shape)
    grown = replace(product, operands=(*operands,), steps=(*body.steps,), results=(*product.results, result))
    return _checked(grown, product)


def _through(first: Layout, then: Layout) -> Layout:
    if (both := chained(first, then)) is None:
        raise UnsupportedError("its result and its user have no common dimensions")
    return both


def _checked(grown: Product, before: Product) -> Product:
    if len(grown.steps) > MAX_STEPS or len(grown.inputs) > MAX_OPERANDS:
        raise UnsupportedError(f"a kernel holds {MAX_STEPS} steps and {MAX_OPERANDS} inputs at most")
    if grown.run < min(MIN_RUN, before.run):
        raise UnsupportedError(f"its user would cut its rows into runs of {grown.run}")
    return grown
