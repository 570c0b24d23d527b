"""The plan by which c/attention.h runs attention, and the function that scales and masks its scores."""

from collections.abc import Sequence

import onnx_ir as ir

from fusewatch.runner.fusion.accesses import known_dims
from fusewatch.runner.fusion.attention import Attention, Mask, Stage
from fusewatch.runner.fusion.kernels.library import (
    Source,
    c_array,
    define_loops,
    element_type,
    statement,
    vector_loop,
)
from fusewatch.runner.fusion.kernels.shapes import (
    Shapes,
    constants_among,
    define_measure,
    define_tiles,
    set_shape,
    variable_shapes,
)
from fusewatch.runner.fusion.sizes import ONE, total


def add_attention(node: ir.Node, source: Source) -> str:
    attention: Attention = node.meta["attention"]
    inputs = [*filter(None, node.inputs)]
    types = [inputs[mask.input].dtype for mask in attention.masks]
    has_dense_queries = attention.factors[0].matrices.column_stride == ONE
    fields = [
        constants_among(inputs),
        define_measure("AttentionWork", inputs, _measuring(attention, inputs), source),
        *(attention.width, attention.value_width),
        *(len(attention.stages), len(attention.masks), int(attention.zeroes_nan)),
        c_array("char", [*(int(each.itemsize) for each in types if each), 0]),
        define_tiles(attention.queries, attention.keys, has_dense_queries, source),
        define_tiles(attention.queries, attention.value_width, True, source),
        _define_score(attention, types, source) if len(attention.steps) > 1 else "NULL",
    ]
    plan = source.define("plan", f"static const Attention @ = {{{', '.join(map(str, fields))}}};")
    return source.add_kernel(node.op_type, "run_attention", plan, inputs, node.outputs)


def _measuring(attention: Attention, inputs: Sequence[ir.Value]) -> list[str]:
    given, stages = variable_shapes(inputs), dict(enumerate(attention.stages, len(inputs)))
    walked = {each.array for each in (*attention.factors, *(stage.new for stage in attention.stages))}
    walked |= {stage.past for stage in attention.stages if stage.past is not None}
    # Masks and tables may be broadcast, so they are the last to be asked for a size, and need only fit.
    exact = {array: shape for array, shape in given.items() if array in walked}
    before_stages = Shapes(exact | given)
    exact |= {array: stage.shape for array, stage in stages.items()}
    shapes = Shapes(exact | given)
    lines = [
        set_shape(array, [*map(str, known_dims(value))])
        for array, value in enumerate(inputs)
        if array not in given
    ]
    for number, (array, stage) in enumerate(stages.items()):
        lines += _staging(f"work->stages[{number}]", array, stage, before_stages)
    lines += shapes.checks(exact)
    lines += (
        f"work->{name} = {shapes.size(getattr(attention, name))};" for name in ("batch", "queries", "keys")
    )
    for name, factor in zip(("query", "key", "value"), attention.factors, strict=True):
        lines.append(f"work->{name} = {shapes.matrices(factor.array, factor.matrices)};")
    lines += (
        _broadcasting(f"work->masks[{number}]", mask, shapes) for number, mask in enumerate(attention.masks)
    )
    context = len(inputs) + len(stages)
    lines.append(f"work->context = {shapes.matrices(context, attention.context)};")
    return [*lines, set_shape(context, [*map(shapes.size, attention.shape)])]


def _staging(target: str, array: int, stage: Stage, shapes: Shapes) -> list[str]:
    *batch, _, width = stage.shape
    past_rows = "0" if stage.past is None else f"arrays[{stage.past}].dims[{len(batch)}]"
    fields = [
        *(array, stage.past or 0, int(bool(stage.rotation))),
        *(shapes.size(total(batch)), past_rows, shapes.size(stage.new_rows), width),
        shapes.matrices(stage.new.array, stage.new.matrices),
    ]
    tables = zip(("cosines", "sines"), stage.rotation, strict=False)
    return [
        f"{target} = (Stage){{{', '.join(map(str, fields))}}};",
        *(_broadcasting(f"{target}.{name}", table, shapes) for name, table in tables),
        set_shape(array, [*map(shapes.size, batch), f"{past_rows} + {target}.new_rows", str(width)]),
    ]


def _broadcasting(target: str, mask: Mask, shapes: Shapes) -> str:
    frame = c_array("int64_t", map(shapes.size, mask.frame))
    return f"if (!broadcast(&{target}, arrays, {mask.input}, {len(mask.frame)}, {frame})) return 0;"


def _define_score(attention: Attention, types: Sequence[ir.DataType | None], source: Source) -> str:
    steps = attention.steps
    rows = [
        f"const {element} *restrict row{number} = (const {element} *)masks[{number}];"
        for number, element in enumerate(map(element_type, types))
    ]
    body = [*(statement(number, steps) for number in range(len(steps))), f"sums[i] = v{len(steps) - 1};"]
    parameters = {"sums": "float *restrict", "masks": "const char *const *", "count": "int64_t"}
    return define_loops(parameters, [*rows, *vector_loop(body, steps)], steps, source)
