"""Regions: fused elementwise ops and row reductions, how nodes become one, and how two merge.

A region is the steps that compute one element, the loops that run them, and how operands lie along those.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.graph import (
    DOMAIN,
    MAX_RANK,
    first_input,
    integers_of,
    put_fused,
    scalar_of,
    usable_dims,
)
from fusewatch.runner.fusion.ops import OPS, is_elementwise
from fusewatch.runner.fusion.sizes import ONE, Dims, Size, formulas, padded, refine, spelled, total

C_TYPES = {
    ir.DataType.FLOAT: "float",
    ir.DataType.DOUBLE: "double",
    ir.DataType.BOOL: "_Bool",
    **{
        ir.DataType[f"{sign}INT{bits}"]: f"{sign.lower()}int{bits}_t"
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
}
# The step that sums its argument over the innermost loop.
ROW_SUM = "RowSum"

# These bound the cost of a merge, which keeps the passes linear, and that of compiling a kernel.
MAX_STEPS = 96
MAX_OPERANDS = 16
# A loop this short leaves vectors part empty.
SHORT_LOOP = 64
# Each sweep over a row starts from the inputs again. Up to this cost, that is about as quick as a store.
MAX_REPEATED_COST = 6

FLOAT = ir.DataType.FLOAT

POINTWISE = "FusedPointwise"


class UnsupportedError(Exception):
    """Why a pass declines."""


@dataclass(frozen=True, slots=True)
class Step:
    # "load", "literal", ROW_SUM, or a name in the table of ops.
    op: str
    dtype: ir.DataType
    # C, in which {0}, {1} and so on stand for the steps in `arguments`. Only numbers come from the model.
    expression: str = ""
    arguments: tuple[int, ...] = ()
    # Which of the region's operands a load reads.
    operand: int | None = None


class BodyBuilder:
    """Collects steps, each only once. Every method returns the number of a step."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._numbers: dict[Step, int] = {}

    def add(self, step: Step) -> int:
        if step not in self._numbers:
            self._numbers[step] = len(self.steps)
            self.steps.append(step)
        return self._numbers[step]

    def load(self, operand: int, dtype: ir.DataType) -> int:
        return self.add(Step("load", dtype, operand=operand))

    def literal(self, number: float, dtype: ir.DataType) -> int:
        return self.add(Step("literal", dtype, _c_literal(number, dtype)))

    def apply(
        self,
        name: str,
        arguments: Sequence[int],
        dtype: ir.DataType,
        attributes: Mapping[str, object] | None = None,
    ) -> int:
        op, kind = OPS[name], self.steps[arguments[0]].dtype
        template = op.real if kind.is_floating_point() else op.integer if kind.is_integer() else op.boolean
        if template is None:
            raise UnsupportedError(f"there is no kernel for it in {kind.name.lower()}")
        # ONNX keeps attributes in fp32.
        numbers = {
            key: _c_literal(float(np.float32(value)), ir.DataType.FLOAT)
            for key, value in {**op.attributes, **(attributes or {})}.items()
            if isinstance(value, int | float)
        }
        suffix = "f" if kind == ir.DataType.FLOAT else ""
        expression = template.format("{0}", "{1}", "{2}", T=C_TYPES[dtype], f=suffix, **numbers)
        return self.add(Step(name, dtype, expression, tuple(arguments)))

    def include(self, steps: Sequence[Step], operands: Sequence[int]) -> list[int]:
        """Adds another body, with the steps in `operands` in place of its loads. Returns its new numbers."""
        numbers: list[int] = []
        for step in steps:
            if step.operand is not None:
                numbers.append(operands[step.operand])
            else:
                numbers.append(self.add(replace(step, arguments=tuple(numbers[i] for i in step.arguments))))
        return numbers


def _c_literal(number: float, dtype: ir.DataType) -> str:
    """Writes a number in C, exactly and in the given type."""
    if not dtype.is_floating_point():
        # C has no literal for the lowest int64.
        text = f"{int(number) % 2**64}ULL"
    elif math.isnan(number):
        text = "NAN"
    elif math.isinf(number):
        text = "INFINITY" if number > 0 else "-INFINITY"
    else:
        text = float(number).hex()
    return f"(({C_TYPES[dtype]}){text})"


@dataclass(frozen=True)
class Operand:
    value: ir.Value
    # One size for each loop: 1 where the operand is broadcast. A symbol may turn out to be 1 too.
    view: Dims


@dataclass(frozen=True)
class Region:
    loops: Dims
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    # The step that is stored, in the order of the loops, and the shape that the stored tensor is given.
    result: int
    shape: Dims

    @functools.cached_property
    def reduces(self) -> bool:
        return any(step.op == ROW_SUM for step in self.steps)

    @functools.cached_property
    def row_steps(self) -> frozenset[int]:
        """The steps that have one value for a whole row, which is a run of the innermost loop."""
        found: set[int] = set()
        for number, step in enumerate(self.steps):
            varies = step.operand is not None and self.operands[step.operand].view[-1] != ONE
            if step.op == ROW_SUM or (not varies and found.issuperset(step.arguments)):
                found.add(number)
        return frozenset(found)

    @property
    def works_by_row(self) -> bool:
        """Whether cutting its rows would repeat work, or change a sum."""
        return self.loops != (ONE,) and any(self.steps[number].arguments for number in self.row_steps)

    def sweep(self, last: int) -> list[int]:
        """Returns the steps that a loop over a row computes for each element, to get the step `last`."""
        needed = {last} - self.row_steps
        for number in range(last, 0, -1):
            if number in needed:
                needed |= set(self.steps[number].arguments) - self.row_steps
        return sorted(needed)

    def with_values(self, values: Sequence[ir.Value]) -> "Region":
        pairs = zip(values, self.operands, strict=True)
        return replace(self, operands=tuple(Operand(value, operand.view) for value, operand in pairs))

    def with_fewest_loops(self) -> "Region":
        """Drops loops of size 1, and joins neighbours that no operand tells apart."""
        groups: list[list[int]] = []
        for axis in (axis for axis, size in enumerate(self.loops) if size != ONE):
            is_row = self.reduces and axis == len(self.loops) - 1
            if groups and not is_row and self._can_join(groups[-1], axis):
                groups[-1].append(axis)
            else:
                groups.append([axis])

        def regrouped(sizes: Dims) -> Dims:
            return tuple(total(sizes[axis] for axis in group) for group in groups) or (ONE,)

        operands = tuple(Operand(operand.value, regrouped(operand.view)) for operand in self.operands)
        return replace(self, loops=regrouped(self.loops), operands=operands)

    def checked(self) -> "Region":
        """Raises unless a kernel can run it."""
        if len(self.steps) > MAX_STEPS or len(self.operands) > MAX_OPERANDS or len(self.loops) > MAX_RANK:
            raise UnsupportedError(f"a kernel holds {MAX_STEPS} steps and {MAX_OPERANDS} inputs at most")
        if not self.operands:
            raise UnsupportedError("all of its inputs are constants")
        needs = [(operand.view, usable_dims(operand.value)) for operand in self.operands]
        for wanted, known in [*needs, (self.shape, self.loops)]:
            if known is None or total(wanted) != total(known) or formulas(wanted, known) is None:
                raise UnsupportedError("its symbolic sizes could not be worked out when the model runs")
        if self.reduces:
            self._check_sweeps()
        return self

    def _check_sweeps(self) -> None:
        if any(operand.view[-1] not in (ONE, self.loops[-1]) for operand in self.operands):
            raise UnsupportedError("a row that it reduces may be broadcast at run time")
        ends = [self.result, *(step.arguments[0] for step in self.steps if step.op == ROW_SUM)]
        sweeps = Counter(number for end in ends for number in self.sweep(end))
        repeated = (self.steps[number].op for number, count in sweeps.items() if count > 1)
        if sum(OPS[op].cost for op in repeated if op in OPS) > MAX_REPEATED_COST:
            raise UnsupportedError("its user sweeps each row more than once, so its work would be repeated")

    def _can_join(self, group: list[int], axis: int) -> bool:
        outer, inner = total(self.loops[each] for each in group), self.loops[axis]
        # A symbol keeps its own loop, so that it can be broadcast at run time, unless the next is short.
        if not inner.is_static or not (outer.is_static or inner.factor < SHORT_LOOP):
            return False
        return all(
            (total(operand.view[each] for each in group), operand.view[axis]) in ((outer, inner), (ONE, ONE))
            for operand in self.operands
        )


def _wrap(node: ir.Node) -> Region:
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

    result = compute(node, [None if value is None else read(value) for value in node.inputs], body)
    views = tuple(Operand(value, padded(shapes[value], len(loops))) for value in operands)
    return Region(loops, views, tuple(body.steps), result, loops).with_fewest_loops().checked()


def compute(node: ir.Node, inputs: list[int | None], body: BodyBuilder) -> int:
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
    """Adds the steps of Clip. A missing bound is the type's largest finite number, and clips infinity."""
    clipped, low, high = [*inputs, None, None][:3]
    assert clipped is not None
    for op, bound, key, default in (("AtLeast", low, "min", dtype.min), ("AtMost", high, "max", dtype.max)):
        step = body.literal(attributes.get(key, default), dtype) if bound is None else bound
        clipped = body.apply(op, (clipped, step), dtype)
    return clipped


def merge_reduction(reduction: ir.Node, consumer: Region) -> Region:
    """Merges ReduceMean or ReduceSum into the region that applies its result to the reduced rows."""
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
    """Makes LayerNorm, or without `centred` RMSNorm. `values` are the input, the scale and any bias."""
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
    """Makes one region of two. The consumer reads the producer's elements as `link`, in any shape."""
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
    """Refines `sizes`, which lies along the axes of `coarse`, as `groups` cuts those into `fine`."""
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
        return _wrap(node)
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
