"""A region as a C loop nest whose innermost loops vectorise, and the plan by which c/pointwise.h runs it."""

from collections.abc import Sequence

import onnx_ir as ir

from fusewatch.runner.fusion.graph import dims_of
from fusewatch.runner.fusion.kernels.library import (
    Source,
    c_array,
    define_loops,
    element_type,
    statement,
    vector_loop,
)
from fusewatch.runner.fusion.ops import OPS
from fusewatch.runner.fusion.regions import ROW_SUM, Region, Step, region_of
from fusewatch.runner.fusion.sizes import ONE, Dims, formulas

# An innermost loop up to this size is never cut into pieces, so its count can be a constant. See SPREAD.
MAX_WHOLE_LOOP = 256


def add_pointwise(node: ir.Node, source: Source) -> str:
    region = region_of(node)
    inputs = [operand.value for operand in region.operands]
    sizes = [each for operand in region.operands for each in _formulas(operand.view, dims_of(operand.value))]
    fields = [
        _define_nest(region, source),
        _cost_of(region.steps),
        len(region.loops),
        len(region.shape),
        c_array("int64_t", (size.factor if size.is_static else 1 for size in region.loops)),
        c_array("Formula", [*sizes, *_formulas(region.shape, region.loops)]),
        c_array("char", (int(value.dtype.itemsize) for value in (*inputs, *node.outputs) if value.dtype)),
        sum(1 << array for array, operand in enumerate(region.operands) if operand.view[-1] != ONE),
        int(region.reduces),
    ]
    plan = source.define("plan", f"static const Pointwise @ = {{{', '.join(map(str, fields))}}};")
    return source.add_kernel(node.op_type, "run_pointwise", plan, inputs, node.outputs)


def _define_nest(region: Region, source: Source) -> str:
    """Defines the region's loop nest. Its arrays are the operands, and then the result."""
    last, steps, output = len(region.loops) - 1, region.steps, len(region.operands)
    inner = region.loops[last]
    is_whole = inner.is_static and (region.reduces or inner.factor <= MAX_WHOLE_LOOP)

    def sweep(step: int, then: str, sums: str = "") -> list[str]:
        return vector_loop([*(statement(each, steps) for each in region.sweep(step)), then], steps, sums)

    row = [f"const {_row(array, each.value.dtype, each.view)}" for array, each in enumerate(region.operands)]
    row.append(_row(output, steps[region.result].dtype, region.loops))
    row.append(f"const int64_t count = {inner.factor if is_whole else f'box->count[{last}]'};")
    for number in sorted(region.row_steps):
        if steps[number].op == ROW_SUM:
            (term,) = steps[number].arguments
            row += [f"float v{number} = 0;", *sweep(term, f"v{number} += v{term};", f"v{number}")]
        else:
            row.append(statement(number, steps, index="0"))
    row += sweep(region.result, f"row{output}[i] = v{region.result};")
    loops = [f"for (int64_t i{axis} = 0; i{axis} < box->count[{axis}]; i{axis}++)" for axis in range(last)]
    lines = [*loops, "{", *(f"    {line}" for line in row), "}"]
    return define_loops({"box": "const Box *restrict"}, lines, steps, source)


def _cost_of(steps: Sequence[Step]) -> int:
    """Estimates the instructions for one element. Each load, and the store, count as two."""
    return 2 + sum(OPS[step.op].cost if step.op in OPS else 2 * (step.op == "load") for step in steps)


def _row(array: int, dtype: ir.DataType | None, view: Dims) -> str:
    element = element_type(dtype)
    offsets = (
        f" + i{axis} * box->stride[{array}][{axis}]" for axis, size in enumerate(view[:-1]) if size != ONE
    )
    return f"{element} *restrict row{array} = ({element} *)box->data[{array}]{''.join(offsets)};"


def _formulas(wanted: Dims, known: Dims | None) -> list[str]:
    found = None if known is None else formulas(wanted, known)
    assert found is not None
    return [f"{{{sum(1 << axis for axis in each.axes)}, {each.factor}, {each.divisor}}}" for each in found]
