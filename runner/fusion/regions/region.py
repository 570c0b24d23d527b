"""A region: the steps that compute one element, the loops that run them, and how operands lie along those."""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.graph.facts import MAX_RANK, usable_dims
from fusewatch.runner.fusion.regions.ops import OPS
from fusewatch.runner.fusion.sizes import ONE, Dims, formulas, total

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
    """Each method returns the number of a step. A step that is there already is not added again."""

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
        return self.add(Step("literal", dtype, c_literal(number, dtype)))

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
            key: c_literal(float(np.float32(value)), ir.DataType.FLOAT)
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


def c_literal(number: float, dtype: ir.DataType) -> str:
    """Exact, and of the value's own type."""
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
        """Those that have one value for a whole row, which is a run of the innermost loop."""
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
        """The steps that a loop over a row computes for each element, to get the step `last`."""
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
