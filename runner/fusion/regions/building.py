"""Makes regions of elementwise nodes and of row reductions, and merges a producer into its consumer."""

import functools
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from fusewatch.runner.fusion.graph.edits import DOMAIN, put_fused
from fusewatch.runner.fusion.graph.facts import first_input, integers_of, scalar_of, usable_dims
from fusewatch.runner.fusion.regions.ops import OPS, is_elementwise
from fusewatch.runner.fusion.regions.region import (
    C_TYPES,
    ROW_SUM,
    BodyBuilder,
    Operand,
    Region,
    Step,
    UnsupportedError,
)
from fusewatch.runner.fusion.sizes import ONE, Dims, Size, padded, refine, spelled, total

FLOAT = ir.DataType.FLOAT

POINTWISE = "FusedPointwise"


def wrap(node: ir.Node) -> Region:
    if unknown := node.attributes.keys() - OPS[node.op_type].attributes.keys():
        raise UnsupportedError(f"its attribute {min(unknown)} is not understood")
    shapes = {}
    for value in filter(None, (*node.inputs, *node.outputs)):
        if (shape := usable_dims(value)) is None:
            raise UnsupportedError("a tensor is empty, or its rank is unknown or too high")
        if value.dtype not in C_TYPES:
            raise UnsupportedError(f"there is no kernel for {str(value.dtype).lower()} tensors")
        shapes[value] = shape
    loops, body = shapes[node.outputs[0]], BodyBuilder()
    operands: dict[ir.Value, int] = {}

    def read(value: ir.Value) -> int:
        assert value.dtype is not None
        if (scalar := scalar_of(value)) is not None:
            return body.literal(scalar.item(), value.dtype)
        return body.load(operands.setdefault(value, len(operands)), value.dtype)

    result = _compute(node, [None if value is None else read(value) for value in node.inputs], body)
    views = tuple(Operand(value, padded(shapes[value], len(loops))) for value in operands)
    return Region(loops, views, tuple(body.steps), result, loops).with_fewest_loops().checked()


def _compute(node: ir.Node, inputs: list[int | None], body: BodyBuilder) -> int:
    name, dtype = node.op_type, node.outputs[0].dtype
    assert dtype is not None
    attributes: dict[str, Any] = {key: attribute.value for key, attribute in node.attributes.items()}
    arguments = [each for each in inputs if each is not None]
    first = arguments[0]

    def apply(op: str, *steps: int) -> int:
        return body.apply(op, steps, dtype, attributes)

    match name:
        case "Max" | "Min" | "Sum" | "Mean":
            folded = functools.reduce(
                functools.partial(apply, name if name in ("Max", "Min") else "Add"), arguments
            )
            return apply("Mul", folded, body.literal(1 / len(arguments), dtype)) if name == "Mean" else folded
        case "Shrink" | "FastGelu" if dtype == ir.DataType.DOUBLE:
            raise UnsupportedError("the runtime computes it to the precision of fp32 only")
        case "BiasGelu" | "FastGelu":
            biased = apply("Add", *arguments) if len(arguments) > 1 else first
            return apply(name.removeprefix("Bias"), biased)
        case "Gelu" if attributes.get("approximate") == "tanh":
            return apply("FastGelu", first)
        case "Clip":
            return _clip(inputs, attributes, dtype, body)
        case "Cast":
            truncates = body.steps[first].dtype.is_floating_point() and dtype.is_integer()
            return apply("Truncate" if truncates else "Convert", first)
        case "BitShift" if attributes.get("direction") in ("LEFT", "RIGHT"):
            return apply(f"Shift{attributes['direction']}", *arguments)
        case "Mod" if dtype.is_floating_point() and not attributes.get("fmod"):
            raise UnsupportedError("there is no kernel for the floored remainder of floats")
        case "Pow" if node.inputs[1] is not None and (power := scalar_of(node.inputs[1])) in (2, 3):
            square = apply("Mul", first, first)
            return square if power == 2 else apply("Mul", square, first)
    return apply(name, *arguments)


def _clip(inputs: list[int | None], attributes: dict[str, Any], dtype: ir.DataType, body: BodyBuilder) -> int:
    """A bound that is left out is the type's largest finite number, so it clips infinity too."""
    clipped, low, high = [*inputs, None, None][:3]
    assert clipped is not None
    for op, bound, key, default in (("AtLeast", low, "min", dtype.min), ("AtMost", high, "max", dtype.max)):
        step = body.literal(attributes.get(key, default), dtype) if bound is None else bound
        clipped = body.apply(op, (clipped, step), dtype)
    return clipped


def merge_reduction(reduction: ir.Node, consumer: Region) -> Region:
    """ReduceMean or ReduceSum joins the region that applies its result to the rows that it came from."""
    source, link = first_input(reduction), reduction.outputs[0]
    length = _reduced_length(reduction)
    views = {operand.view for operand in consumer.operands if operand.value is link}
    if consumer.loops[-1] != length or length == ONE or views != {(*consumer.loops[:-1], ONE)}:
        raise UnsupportedError("its user does not run along the rows that it reduces")
    body = BodyBuilder()
    operands = {Operand(source, consumer.loops): 0}
    reduce = _mean if reduction.op_type == "ReduceMean" else _sum
    reduced = reduce(body.load(0, FLOAT), body)

    def load(operand: Operand) -> int:
        assert operand.value.dtype is not None
        return body.load(operands.setdefault(operand, len(operands)), operand.value.dtype)

    loads = [reduced if operand.value is link else load(operand) for operand in consumer.operands]
    result = body.include(consumer.steps, loads)[consumer.result]
    return Region(consumer.loops, tuple(operands), tuple(body.steps), result, consumer.shape).checked()


def normalisation(values: list[ir.Value], axis: int, epsilon: float, centred: bool) -> Region:
    """LayerNorm, or without `centred` RMSNorm. `values` are the input, the scale and any bias."""
    shapes = [_fp32_dims(value) for value in values]
    shape = shapes[0]
    axis %= len(shape)
    views = [padded(each, len(shape)) for each in shapes]
    if any(view[axis:] != shape[axis:] for view in views) or total(shape[axis:]) == ONE:
        raise UnsupportedError("its rows have one element, or its scale or bias is not as long as they are")
    operands = tuple(
        Operand(v, (*view[:axis], total(view[axis:]))) for v, view in zip(values, views, strict=True)
    )
    body = BodyBuilder()

    def apply(op: str, *steps: int) -> int:
        return body.apply(op, steps, FLOAT)

    x, scale, *bias = (body.load(number, FLOAT) for number in range(len(values)))
    if centred:
        x = apply("Sub", x, _mean(x, body))
    spread = apply("Sqrt", apply("Add", _mean(apply("Mul", x, x), body), body.literal(epsilon, FLOAT)))
    result = apply("Mul", apply("Mul", x, apply("Reciprocal", spread)), scale)
    if bias:
        result = apply("Add", result, *bias)
    return Region(operands[0].view, operands, tuple(body.steps), result, shape).with_fewest_loops().checked()


def _sum(step: int, body: BodyBuilder) -> int:
    return body.add(Step(ROW_SUM, FLOAT, arguments=(step,)))


def _mean(step: int, body: BodyBuilder) -> int:
    return body.apply("Div", (_sum(step, body), body.add(Step("literal", FLOAT, "count"))), FLOAT)


def _fp32_dims(value: ir.Value) -> Dims:
    shape = usable_dims(value)
    if not shape or value.dtype != FLOAT:
        raise UnsupportedError("rows are reduced in fp32 only, and where the rank is known")
    return shape


def _reduced_length(reduction: ir.Node) -> Size:
    shape = _fp32_dims(first_input(reduction))
    given = (
        integers_of(reduction.inputs[1])
        if len(reduction.inputs) > 1
        else reduction.attributes.get_ints("axes")
    )
    axes = sorted(axis % len(shape) for axis in given or ())
    if not axes or axes != [*range(axes[0], len(shape))]:
        raise UnsupportedError("it does not reduce just the last axes")
    return total(shape[axes[0] :])


def merge(producer: Region, consumer: Region, link: ir.Value) -> Region:
    """`link` is the consumer's operand that holds the producer's elements, in whatever shape."""
    views = {operand.view for operand in consumer.operands if operand.value is link}
    if not views:
        raise UnsupportedError("its user takes it as a constant")
    view = views.pop()
    # What is broadcast along the innermost loop alone is computed once, outside that loop.
    per_row = view[-1] == ONE != consumer.loops[-1] and not producer.works_by_row
    shared = len(view) - per_row
    if views or any(view[axis] == ONE != consumer.loops[axis] for axis in range(shared)):
        raise UnsupportedError("its user broadcasts it, so its work would be repeated")
    common = refine(producer.loops, view[:shared])
    if common is None:
        raise UnsupportedError(f"{spelled(producer.loops)} and {spelled(view)} have no common dimensions")
    for region, groups in ((producer, common.first), (consumer, common.second)):
        if not per_row and region.works_by_row and len(groups[-1]) > 1:
            raise UnsupportedError("rows that are worked on as a whole would have to be split")

    def of_producer(sizes: Dims) -> Dims:
        return _split(sizes, producer.loops, common.first, common.sizes) + (ONE,) * per_row

    def of_consumer(sizes: Dims) -> Dims:
        return _split(sizes[:shared], view[:shared], common.second, common.sizes) + sizes[shared:]

    body = BodyBuilder()
    operands: dict[Operand, int] = {}

    def load(operand: Operand, refining: Callable[[Dims], Dims]) -> int:
        refined = Operand(operand.value, refining(operand.view))
        assert operand.value.dtype is not None
        return body.load(operands.setdefault(refined, len(operands)), operand.value.dtype)

    loads = [load(operand, of_producer) for operand in producer.operands]
    linked = body.include(producer.steps, loads)[producer.result]
    loads = [linked if each.value is link else load(each, of_consumer) for each in consumer.operands]
    result = body.include(consumer.steps, loads)[consumer.result]
    loops = of_consumer(consumer.loops) or (ONE,)
    return (
        Region(loops, tuple(operands), tuple(body.steps), result, consumer.shape)
        .with_fewest_loops()
        .checked()
    )


def _split(sizes: Dims, coarse: Dims, groups: tuple[range, ...], fine: Dims) -> Dims:
    """`sizes` lies along the axes of `coarse`, which `groups` cuts into those of `fine`."""
    pieces = []
    for size, whole, group in zip(sizes, coarse, groups, strict=True):
        if size == ONE or len(group) == 1:
            pieces += [size] * len(group)
        elif size == whole:
            pieces += fine[group.start : group.stop]
        else:
            raise UnsupportedError("a dimension that may be broadcast at run time would have to be split")
    return tuple(pieces)


def is_region(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type == POINTWISE


def is_pointwise(node: ir.Node) -> bool:
    return is_region(node) or is_elementwise(node)


def region_of(node: ir.Node) -> Region:
    """Raises UnsupportedError for an elementwise op that no kernel covers."""
    if not is_region(node):
        return wrap(node)
    region: Region = node.meta["region"]
    # Other edits may have given the node equal values in place of those that it was made with.
    return region.with_values([*filter(None, node.inputs)])


def put_region(region: Region, old: ir.Value) -> ir.Node:
    """Computes `old` by the region from now on."""
    plan = (
        region.loops,
        [operand.view for operand in region.operands],
        region.steps,
        region.result,
        region.shape,
    )
    node = put_fused(POINTWISE, plan, [operand.value for operand in region.operands], [old], [region.shape])
    node.meta["region"] = region
    return node
