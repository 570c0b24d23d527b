"""The plan by which c/product.h runs a product, its packed weights, and the function that ends each tile."""

import math

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.graph import add_constant, fixed_shape
from fusewatch.runner.fusion.kernels.library import (
    Source,
    c_array,
    define_loops,
    element_type,
    statement,
    vector_loop,
)
from fusewatch.runner.fusion.layouts import Layout, expanded, innermost, layout_of, strides_of
from fusewatch.runner.fusion.matmul import Matmul, Matrices, MatrixOperand, as_matrices, matmul_of

# As in c/product.h.
PANEL = 64
TILE_ROWS = 6
TILE_STEP = 16
# The factors come before the arrays that the steps use.
FACTORS = 2
# Arrays beyond this size are not in a core's own cache.
MAX_CACHED_ELEMENTS = 1 << 18


def add_matmul(node: ir.Node, source: Source) -> str:
    matmul = matmul_of(node)
    packed = matmul.has_weights
    right = _pack_weights(node, matmul) if packed else matmul.right
    inputs = [*filter(None, node.inputs)]
    shapes = [(len(each.shape), *(size.factor for size in each.shape)) for each in matmul.results]
    tiles = [
        _define_tile(rows, columns, source)
        for rows in _whole_and_last(matmul.rows, TILE_ROWS)
        for columns in _whole_and_last(matmul.columns, PANEL)
    ]
    finishes = [_define_finish(matmul, each, source) for each in _whole_and_last(matmul.columns, PANEL)]
    fields = [
        *(matmul.batch, matmul.rows, matmul.depth, matmul.columns),
        *(_matrices(each, source) for each in (matmul.left.matrices, right.matrices, _plain_result(matmul))),
        int(packed),
        f"{{{', '.join(tiles)}}}",
        f"{{{', '.join(finishes)}}}",
        c_array("int64_t", (math.prod(fixed_shape(value) or ()) for value in inputs)),
        c_array("int64_t", (number for shape in shapes for number in shape)),
    ]
    plan = source.define("plan", f"static const Product @ = {{{', '.join(map(str, fields))}}};")
    return source.add_kernel(node.op_type, "run_product", plan, inputs, node.outputs)


def _pack_weights(node: ir.Node, matmul: Matmul) -> MatrixOperand:
    """Gives the node packed weights in place of its right factor. Nodes that shared them still do."""
    weights, matrices, graph = matmul.right.value, matmul.right.matrices, node.graph
    assert isinstance(graph, ir.Graph) and weights.const_value is not None
    made: dict[object, ir.Value] = weights.meta.setdefault("packed", {})
    if (key := (matrices, matmul.depth, matmul.columns)) not in made:
        made[key] = add_constant(graph, _panels(weights.const_value.numpy(), *key))
    node.replace_input_with(1, made[key])
    if not weights.uses() and not weights.is_graph_output():
        del graph.initializers[weights.name or ""]
        weights.const_value = None
    stored = [size if stride else 1 for size, stride in matrices.batch]
    matrix = math.ceil(matmul.columns / PANEL) * PANEL * matmul.depth
    batch = expanded(stored, [size for size, _ in matrices.batch])
    return MatrixOperand(
        made[key], Matrices(layout_of((size, stride * matrix) for size, stride in batch), PANEL, 1)
    )


def _panels(weights: np.ndarray, matrices: Matrices, depth: int, columns: int) -> np.ndarray:
    batch = [term for term in matrices.batch if term.stride]
    sizes, strides = zip(*batch, (depth, matrices.row_stride), (columns, matrices.column_stride), strict=True)
    source = np.lib.stride_tricks.as_strided(
        weights.ravel(), sizes, [each * weights.itemsize for each in strides]
    )
    packed = np.zeros((*sizes[:-2], math.ceil(columns / PANEL), depth, PANEL), np.float32)
    for panel, first in enumerate(range(0, columns, PANEL)):
        packed[..., panel, :, : columns - first] = source[..., first : first + PANEL]
    return packed


def _whole_and_last(size: int, piece: int) -> tuple[int, int]:
    return min(size, piece), (size - 1) % piece + 1


def _define_tile(rows: int, columns: int, source: Source) -> str:
    width = math.ceil(columns / TILE_STEP) * TILE_STEP
    return source.define("tile", f"static void @(const Tile *tile) {{ multiply(tile, {rows}, {width}); }}")


def _plain_result(matmul: Matmul) -> Matrices | None:
    if len(matmul.steps) > 1 or len(matmul.results) > 1:
        return None
    result = as_matrices(matmul.results[0].layout, matmul.batch, matmul.rows, matmul.columns)
    return result if result and result.column_stride == 1 else None


def _matrices(matrices: Matrices | None, source: Source) -> str:
    if matrices is None:
        return "{0}"
    start = source.define("start", f"static int64_t @(uint64_t at) {{ return {_offset(matrices.batch)}; }}")
    return f"{{{start}, {matrices.row_stride}, {matrices.column_stride}}}"


def _offset(layout: Layout, index: str = "at") -> str:
    """Writes the C expression for the offset of the element with that flat index."""
    units = strides_of([term.size for term in layout])
    terms = [
        f"{index} / {unit}{f' % {term.size}' if place else ''} * {term.stride}"
        for place, (term, unit) in enumerate(zip(layout, units, strict=True))
        if term.stride
    ]
    return " + ".join(terms) or "0"


def _define_finish(matmul: Matmul, columns: int, source: Source) -> str:
    steps, run = matmul.steps, matmul.run
    is_large = matmul.batch * matmul.rows * matmul.columns > MAX_CACHED_ELEMENTS
    arrays = [
        *((operand.value.dtype, operand.layout) for operand in matmul.operands),
        *((steps[result.step].dtype, result.layout) for result in matmul.results),
    ]
    indices = [f"i * {innermost(layout).stride}" for _, layout in arrays]
    body = [statement(number, steps, indices[step.operand or 0]) for number, step in enumerate(steps)]
    for array, result in enumerate(matmul.results, len(matmul.operands)):
        body.append(f"row{array}[{indices[array]}] = v{result.step};")
    row = [
        f"const uint64_t at = first + done + row * {matmul.columns};",
        f"const uint64_t below = at + TILE_ROWS * {matmul.columns};",
        "const float *restrict sums = tile + row * PANEL + done;",
    ]
    for array, (dtype, layout) in enumerate(arrays):
        element = element_type(dtype)
        row.append(
            f"{element} *restrict row{array} = ({element} *)data[{array + FACTORS}] + {_offset(layout)};"
        )
        if is_large and innermost(layout).stride == 1 and all(term.stride for term in layout):
            row.append(
                f"fetch(data[{array + FACTORS}], {_offset(layout, 'below')}, count, sizeof({element}));"
            )
    # A constant count spares the loop its remainder.
    even = columns if run == matmul.columns else math.gcd(run, columns, PANEL)
    is_even = run == matmul.columns or even % TILE_STEP == 0
    count = even if is_even else f"least({columns} - done, {run} - (first + done) % {run})"
    lines = [
        f"for (int64_t done = 0; done < {columns};) {{",
        f"    const int64_t count = {count};",
        "    for (int64_t row = 0; row < rows; row++) {",
        *(f"        {line}" for line in (*row, *vector_loop(body, steps))),
        "    }",
        "    done += count;",
        "}",
    ]
    parameters = {
        "data": "char *const *restrict",
        "tile": "const float *",
        **dict.fromkeys(("first", "rows"), "int64_t"),
    }
    return define_loops(parameters, lines, steps, source)
