"""The plan by which c/product.h runs a product, its packed weights, and the function that ends each tile."""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.accesses import Matrices, MatrixOperand, as_matrices
from fusewatch.runner.fusion.graph import add_constant
from fusewatch.runner.fusion.kernels.library import (
    Source,
    define_loops,
    element_type,
    statement,
    vector_loop,
)
from fusewatch.runner.fusion.kernels.shapes import (
    PANEL,
    STRIP,
    Shapes,
    constants_among,
    define_measure,
    define_tiles,
    set_shape,
    variable_shapes,
)
from fusewatch.runner.fusion.layouts import innermost, layout_of, strides_of
from fusewatch.runner.fusion.matmul import Matmul, matmuls_of
from fusewatch.runner.fusion.sizes import ONE, ZERO, Size, tell

# As in c/product.h.
CHUNK_DEPTH = 384
# The factors come before the arrays that the steps use.
FACTORS = 2
# Arrays beyond this size are not in a core's own cache.
MAX_CACHED_ELEMENTS = 1 << 18


def add_matmul(node: ir.Node, source: Source) -> str:
    plans, first_input = [], 0
    for matmul in matmuls_of(node):
        plans.append(_define_product(node, first_input, matmul, source))
        first_input += len(matmul.inputs)
    listed = "".join(f"&{plan}, " for plan in plans)
    plan = source.define("plans", f"static const Product *const @[] = {{{listed}NULL}};")
    return source.add_kernel(node.op_type, "run_products", plan, [*filter(None, node.inputs)], node.outputs)


def _define_product(node: ir.Node, first_input: int, matmul: Matmul, source: Source) -> str:
    is_packed = matmul.has_weights
    if is_packed:
        matmul = replace(matmul, right=_pack_weights(node, first_input + 1, matmul))
    inputs = matmul.inputs
    known = variable_shapes(inputs)
    shapes, bare = Shapes(known), _bare_result(matmul)
    if bare and not tell(tuple(size for shape in known.values() for size in shape), bare.sizes):
        bare = None
    lines = [
        *shapes.checks(known),
        *(
            f"work->{name} = {shapes.size(getattr(matmul, name))};"
            for name in ("batch", "rows", "depth", "columns")
        ),
        f"work->left = {shapes.matrices(0, matmul.left.matrices)};",
        f"work->right = {shapes.matrices(1, matmul.right.matrices)};",
        *([f"work->result = {shapes.matrices(len(inputs), bare)};"] if bare else []),
        *(
            set_shape(array, [*map(shapes.size, result.shape)])
            for array, result in enumerate(matmul.results, len(inputs))
        ),
    ]
    fields = [
        *(len(inputs), len(matmul.results), constants_among(inputs)),
        define_measure("ProductWork", inputs, lines, source),
        *(int(is_packed), int(bare is not None)),
        define_tiles(matmul.rows, matmul.columns, matmul.left.matrices.column_stride == ONE, source),
        _define_finish(matmul, shapes, source),
    ]
    return source.define("plan", f"static const Product @ = {{{', '.join(map(str, fields))}}};")


def _pack_weights(node: ir.Node, position: int, matmul: Matmul) -> MatrixOperand:
    """Gives the node packed weights in place of a right factor. Nodes that shared them still do."""
    weights, matrices, graph = matmul.right.value, matmul.right.matrices, node.graph
    assert isinstance(graph, ir.Graph) and weights.const_value is not None
    depth, columns = matmul.depth.factor, matmul.columns.factor
    stored = [term for term in matrices.batch if term.stride != ZERO]
    key = (replace(matrices, batch=tuple(stored)), depth, columns)
    made: dict[object, ir.Value] = weights.meta.setdefault("packed", {})
    if key not in made:
        made[key] = add_constant(graph, _panels(weights.const_value.numpy(), *key))
    node.replace_input_with(position, made[key])
    if not weights.uses() and not weights.is_graph_output():
        del graph.initializers[weights.name or ""]
        weights.const_value = None
    sizes = [ONE if stride == ZERO else size for size, stride in matrices.batch]
    strides = strides_of([*sizes, Size(math.ceil(columns / STRIP) * STRIP * depth)])
    batch = layout_of(
        (term.size, ZERO if term.stride == ZERO else stride)
        for term, stride in zip(matrices.batch, strides[:-1], strict=True)
    )
    return MatrixOperand(made[key], Matrices(batch, ZERO, Size(depth)))


def _panels(weights: np.ndarray, matrices: Matrices, depth: int, columns: int) -> np.ndarray:
    """Orders the weights by panel, then by chunk of the depth, then by strip, as the kernel reads them."""
    batch = [size.factor for size, _ in matrices.batch]
    strides = [*(stride for _, stride in matrices.batch), matrices.row_stride, matrices.column_stride]
    source = np.lib.stride_tricks.as_strided(
        weights.ravel()[matrices.offset.factor :],
        (*batch, depth, columns),
        [each.factor * weights.itemsize for each in strides],
    )
    chunk = math.ceil(math.ceil(depth / math.ceil(depth / CHUNK_DEPTH)) / STRIP) * STRIP
    packed, filled = np.zeros((*batch, math.ceil(columns / STRIP) * depth, STRIP), np.float32), 0
    for panel in range(0, columns, PANEL):
        for top in range(0, depth, chunk):
            for left in range(panel, min(panel + PANEL, columns), STRIP):
                strip = source[..., top : top + chunk, left : left + STRIP]
                packed[..., filled : filled + strip.shape[-2], : strip.shape[-1]] = strip
                filled += strip.shape[-2]
    return packed


def _bare_result(matmul: Matmul) -> Matrices | None:
    if len(matmul.steps) > 1 or len(matmul.results) > 1:
        return None
    result = as_matrices(matmul.results[0].layout, (matmul.batch, matmul.rows, matmul.columns))
    return result if result and result.column_stride == ONE else None


def _define_finish(matmul: Matmul, shapes: Shapes, source: Source) -> str:
    steps, run, columns = matmul.steps, matmul.run, shapes.size(matmul.columns)
    elements = matmul.batch * matmul.rows * matmul.columns
    may_be_large = not elements.is_static or elements.factor > MAX_CACHED_ELEMENTS
    arrays = [
        *((operand.value.dtype, operand.layout, operand.offset) for operand in matmul.operands),
        *((steps[result.step].dtype, result.layout, ZERO) for result in matmul.results),
    ]
    indices = [f"i * {shapes.size(innermost(layout).stride)}" for _, layout, _ in arrays]
    body = [statement(number, steps, indices[step.operand or 0]) for number, step in enumerate(steps)]
    for array, result in enumerate(matmul.results, len(matmul.operands)):
        body.append(f"row{array}[{indices[array]}] = v{result.step};")
    row = [
        f"const uint64_t at = first + done + row * {columns};",
        f"const uint64_t below = at + rows * {columns};",
        "const float *restrict sums = tile + row * PANEL + done;",
    ]
    for array, (dtype, layout, offset) in enumerate(arrays):
        element, data, start = element_type(dtype), f"arrays[{array + FACTORS}].data", shapes.size(offset)
        row.append(
            f"{element} *restrict row{array} = ({element} *){data} + {start} + {shapes.offset(layout, 'at')};"
        )
        if may_be_large and innermost(layout).stride == ONE and all(term.stride != ZERO for term in layout):
            row.append(
                f"fetch({data}, {start} + {shapes.offset(layout, 'below')}, count, sizeof({element}));"
            )
    # A constant count spares the loop its remainder.
    even = (
        run.factor
        if run == matmul.columns and run.is_static and run.factor < PANEL
        else math.gcd(run.factor, PANEL)
    )
    is_even = even % STRIP == 0 or Size(even) == matmul.columns
    count = (
        even if is_even else f"least(width - done, {shapes.size(run)} - (first + done) % {shapes.size(run)})"
    )
    lines = [
        "for (int64_t done = 0; done < width;) {",
        f"    const int64_t count = {count};",
        "    for (int64_t row = 0; row < rows; row++) {",
        *(f"        {line}" for line in (*row, *vector_loop(body, steps))),
        "    }",
        "    done += count;",
        "}",
    ]
    parameters = {
        "arrays": "const Tensor *restrict",
        "tile": "const float *",
        **dict.fromkeys(("first", "rows", "width"), "int64_t"),
    }
    return define_loops(parameters, lines, steps, source)
