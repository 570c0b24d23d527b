"""MatMul, Gemm and the runtime's fused forms of them, as a product."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.algebra.layout import dense, expanded, layout_of, strides_of
from fusewatch.runner.fusion.algebra.sizes import dims
from fusewatch.runner.fusion.graph.facts import fixed_shape
from fusewatch.runner.fusion.products.product import SUM, Access, Factor, Product, Result, as_matrices
from fusewatch.runner.fusion.products.tracing import traced_operand, ways_to_read
from fusewatch.runner.fusion.regions.body import BodyBuilder, UnsupportedError
from fusewatch.runner.fusion.regions.ops import OPS, RUNTIME_DOMAIN

FLOAT = ir.DataType.FLOAT
_OPS = (("", "MatMul"), ("", "Gemm"), (RUNTIME_DOMAIN, "FusedMatMul"), (RUNTIME_DOMAIN, "FusedGemm"))
# Sizes and strides, one for each axis.
_Axes = list[tuple[int, int]]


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
