"""What each op makes of its inputs' dimensions, and of the small integer tensors that hold sizes."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from fusewatch.runner.fusion.graph import (
    MAX_RANK,
    Contents,
    contents_of,
    cuts_of,
    dims_of,
    first_input,
    integers_of,
    is_op,
    is_reshape,
    made_by,
    permutation_of,
)
from fusewatch.runner.fusion.ops import RUNTIME_DOMAIN, is_elementwise
from fusewatch.runner.fusion.sizes import ONE, ZERO, Dims, Size, are_static, total
from fusewatch.runner.fusion.symbols import Symbols

# Larger numbers are no sizes, and would wrap in int64. As the end of a slice they mean "all".
HUGE = 2**31 - 1

# It gets a node and the dimensions of its first input, and gives those of its first output.
_Rule = Callable[[ir.Node, Dims, Symbols], Contents | None]


def infer_dims(node: ir.Node, output: int, symbols: Symbols) -> Contents | None:
    """Returns an output's dimensions, with None for each that the rules do not know."""
    if is_elementwise(node):
        shapes = [dims_of(value) for value in node.inputs if value is not None]
        return None if None in shapes else symbols.broadcast([each for each in shapes if each is not None])
    source = dims_of(node.inputs[0]) if node.inputs and node.inputs[0] is not None else None
    if is_op(node, "Reshape"):
        return _reshaped(node, source)
    if source is None or node.domain not in ("", RUNTIME_DOMAIN):
        return None
    if is_op(node, "Split"):
        return _split(node, source)
    # The last output of a Skip norm is its sum.
    if node.op_type not in _RULES or (output and not (node.op_type.startswith("Skip") and output == 3)):
        return None
    return _RULES[node.op_type](node, source, symbols)


def _same(node: ir.Node, source: Dims, symbols: Symbols) -> Dims:
    return source


def _second(node: ir.Node) -> Dims | None:
    return dims_of(node.inputs[1]) if len(node.inputs) > 1 and node.inputs[1] is not None else None


def _axes(node: ir.Node) -> Sequence[int] | None:
    return integers_of(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("axes")


def _transposed(node: ir.Node, source: Dims, symbols: Symbols) -> Dims:
    return tuple(source[axis] for axis in permutation_of(node, len(source)))


def _flattened(node: ir.Node, source: Dims, symbols: Symbols) -> Dims:
    axis = node.attributes.get_int("axis", 1)
    return total(source[:axis]), total(source[axis:])


def _squeezed(node: ir.Node, source: Dims, symbols: Symbols) -> Dims | None:
    if not (axes := _axes(node)):
        is_bare = not any(node.inputs[1:]) and are_static(source)
        return tuple(size for size in source if size != ONE) if is_bare else None
    dropped = {axis % len(source) for axis in axes}
    return tuple(size for axis, size in enumerate(source) if axis not in dropped)


def _unsqueezed(node: ir.Node, source: Dims, symbols: Symbols) -> Dims | None:
    if not (axes := _axes(node)):
        return None
    rank, rest = len(source) + len(axes), iter(source)
    added = {axis % rank for axis in axes}
    return tuple(ONE if axis in added else next(rest) for axis in range(rank))


def _reshaped(node: ir.Node, source: Dims | None) -> Contents | None:
    # Until opset 5 it was an attribute.
    target = contents_of(node.inputs[1]) if len(node.inputs) > 1 else None
    if target is None:
        return None
    copies = not node.attributes.get_int("allowzero", 0)
    sizes: list[Size | None] = []
    for axis, size in enumerate(target):
        if size == ZERO and copies:
            sizes.append(source[axis] if source and axis < len(source) else None)
        else:
            sizes.append(None if size is None or size.factor < 0 else size)
    if source is not None and sizes.count(None) == 1:
        sizes[sizes.index(None)] = total(source).over(total(filter(None, sizes)))
    return tuple(sizes)


def _expanded(node: ir.Node, source: Dims, symbols: Symbols) -> Dims | None:
    if (target := contents_of(node.inputs[1])) is None:
        return None
    return symbols.broadcast([source, tuple(size or symbols.fresh() for size in target)])


def _filled(node: ir.Node, source: Dims, symbols: Symbols) -> Contents | None:
    return contents_of(node.inputs[0])


def _range(node: ir.Node, source: Dims, symbols: Symbols) -> Contents | None:
    start, end, step = (contents_of(value) for value in node.inputs)
    if step != (ONE,) or not start or not end or start[0] is None or end[0] is None:
        return None
    size = symbols.sum([end[0]], [start[0]])
    return (ZERO if size is not None and size.factor < 0 else size,)


def _gathered(node: ir.Node, source: Dims, symbols: Symbols) -> Dims | None:
    if (indices := _second(node)) is None or not source:
        return None
    if node.op_type == "GatherElements":
        return indices
    if node.op_type == "Gather":
        axis = node.attributes.get_int("axis", 0) % len(source)
        return (*source[:axis], *indices, *source[axis + 1 :])
    if not indices or not indices[-1].is_static:
        return None
    return (*indices[:-1], *source[node.attributes.get_int("batch_dims", 0) + indices[-1].factor :])


def _concatenated(node: ir.Node, source: Dims, symbols: Symbols) -> Contents | None:
    shapes = [shape for value in filter(None, node.inputs) if (shape := dims_of(value))]
    if len(shapes) < len(node.inputs) or any(len(shape) != len(source) for shape in shapes):
        return None
    axis = node.attributes.get_int("axis", 0) % len(source)
    # The runtime skips an empty input whatever its other sizes, so those of the others count.
    filled = [shape for shape in shapes if shape[axis].is_static and shape[axis] != ZERO]

    def shared(place: int) -> Size:
        sizes = sorted({shape[place] for shape in filled or shapes}, key=lambda size: size.symbols)
        return sizes[0] if filled or len(sizes) == 1 else symbols.fresh()

    along = symbols.sum([shape[axis] for shape in shapes])
    return tuple(along if place == axis else shared(place) for place in range(len(source)))


def _split(node: ir.Node, source: Dims) -> Contents | None:
    axis = node.attributes.get_int("axis", 0) % (len(source) or 1)
    return tuple(None if place == axis else size for place, size in enumerate(source))


def _sliced(node: ir.Node, source: Dims, symbols: Symbols) -> Contents | None:
    if (cuts := cuts_of(node, len(source))) is None:
        return None
    return tuple(
        _cut(size, *cuts[axis], symbols) if axis in cuts else size for axis, size in enumerate(source)
    )


def _cut(size: Size, start: Size | None, end: Size | None, symbols: Symbols) -> Size | None:
    if start is None or end is None:
        return None
    if are_static((size, start, end)):
        return Size(len(range(size.factor)[start.factor : end.factor]))
    if start != ZERO:
        return None
    if end == size or (end.is_static and end.factor >= HUGE):
        return size
    return symbols.at_most(end, size.factor) if size.is_static and size != ZERO else None


def _reduced(node: ir.Node, source: Dims, symbols: Symbols) -> Dims | None:
    if not (axes := _axes(node)) or not source:
        return None
    reduced, keeps = {axis % len(source) for axis in axes}, node.attributes.get_int("keepdims", 1)
    return tuple(
        ONE if axis in reduced else size for axis, size in enumerate(source) if keeps or axis not in reduced
    )


def matrix_axes(node: ir.Node, side: str, rank: int) -> list[int]:
    """Lists the axes of a product's factor "A" or "B" in the order batch, rows, columns."""
    axes = [*range(rank)]
    flips_batch, flips = (node.attributes.get_int(f"{name}{side}", 0) for name in ("transBatch", "trans"))
    if rank > 2 and flips_batch:
        axes = [*axes[1:-1], axes[0], axes[-1]]
    if rank > 1 and flips:
        axes = [*axes[:-2], axes[-1], axes[-2]]
    return axes


def _multiplied(node: ir.Node, source: Dims, symbols: Symbols) -> Dims | None:
    if not source or not (other := _second(node)):
        return None
    left = tuple(source[axis] for axis in matrix_axes(node, "A", len(source)))
    right = tuple(other[axis] for axis in matrix_axes(node, "B", len(other)))
    # A factor of rank 1 adds no axis to the result.
    return (*symbols.broadcast([left[:-2], right[:-2]]), *left[-2:-1], *right[1:][-1:])


def _summed(node: ir.Node, source: Dims, symbols: Symbols) -> Dims | None:
    """Follows Einsum, in which a label may be broadcast. ONNX's inference takes its first size."""
    given, arrow, wanted = node.attributes.get_string("equation", "").replace(" ", "").partition("->")
    terms, shapes = (
        given.replace("...", ".").split(","),
        [dims_of(each) for each in filter(None, node.inputs)],
    )
    sizes: dict[str, list[Dims]] = {}
    for term, shape in zip(terms, shapes, strict=False):
        if shape is None or len(shape) < len(term.replace(".", "")):
            return None
        for label in term:
            count = len(shape) - len(term) + 1 if label == "." else 1
            sizes.setdefault(label, []).append(shape[:count])
            shape, term = shape[count:], term[1:]
    # Without an arrow, the ellipsis and then the labels that occur once, in order. A dot sorts first.
    once = sorted(label for label, each in sizes.items() if label == "." or len(each) == 1)
    labels = wanted.replace("...", ".") if arrow else once
    return tuple(size for label in labels for size in symbols.broadcast(sizes.get(label, [()])))


_SHAPE_KEEPERS = """Identity Softmax LogSoftmax CumSum Trilu ScatterND ScatterElements Dropout
    LayerNormalization SimplifiedLayerNormalization RMSNormalization InstanceNormalization BatchNormalization
    SkipLayerNormalization SkipSimplifiedLayerNormalization QuantizeLinear DequantizeLinear
    DynamicQuantizeLinear"""
_PRODUCTS = "MatMul Gemm FusedMatMul FusedGemm MatMulInteger MatMulIntegerToFloat DynamicQuantizeMatMul"
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(_SHAPE_KEEPERS.split(), _same),
    **dict.fromkeys(_PRODUCTS.split(), _multiplied),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), _gathered),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"), _reduced),
    "Transpose": _transposed,
    "Flatten": _flattened,
    "Squeeze": _squeezed,
    "Unsqueeze": _unsqueezed,
    "Expand": _expanded,
    "ConstantOfShape": _filled,
    "Range": _range,
    "Concat": _concatenated,
    "Slice": _sliced,
    "Einsum": _summed,
}


def infer_contents(node: ir.Node, symbols: Symbols) -> Contents | None:
    """Returns the sizes that the node's first output holds, whose dimensions are known by now."""
    result = node.outputs[0]
    shape = dims_of(result)
    if node.domain or not node.inputs or shape is None or result.dtype != ir.DataType.INT64:
        return None
    if not are_static(shape) or total(shape).factor > MAX_RANK:
        return None
    if node.op_type == "Shape":
        whole = dims_of(first_input(node))
        return whole and whole[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
    source, source_shape = contents_of(node.inputs[0]), dims_of(first_input(node))
    if is_reshape(node) or is_op(node, "Identity", "Cast"):
        return source
    if len(shape) > 1 or source_shape is None or len(source_shape) > 1:
        return None
    if node.op_type == "Concat":
        return _joined(node)
    if node.op_type == "Where":
        return _selected(node, total(shape).factor)
    if source is None:
        return None
    if node.op_type == "Gather" and (indices := integers_of(node.inputs[1])) is not None:
        inside = all(-len(source) <= index < len(source) for index in indices)
        return tuple(source[index] for index in indices) if inside else None
    if node.op_type == "Slice":
        start, end = (cuts_of(node, 1) or {}).get(0, (None, None))
        return source[start.factor : end.factor] if start and end and are_static((start, end)) else None
    if node.op_type in ("Add", "Sub", "Mul", "Div"):
        pairs = zip(*(_spread(value, total(shape).factor) for value in node.inputs), strict=True)
        return tuple(_computed(node.op_type, size, by, symbols) for size, by in pairs)
    return None


def _spread(value: ir.Value | None, count: int) -> Contents:
    contents = contents_of(value) or (None,)
    return contents if len(contents) == count else contents[:1] * count


def _joined(concat: ir.Node) -> Contents | None:
    joined: list[Size | None] = []
    for value in filter(None, concat.inputs):
        part = contents_of(value)
        if part is None and dims_of(value) != (ONE,):
            return None
        joined += (None,) if part is None else part
    return tuple(joined)


def _selected(where: ir.Node, count: int) -> Contents | None:
    """Follows Where(Equal(shape, -1), 1, shape), which exporters put before Expand."""
    if (equal := made_by(where.inputs[0], "Equal")) is None:
        return None
    columns = zip(*(_spread(value, count) for value in (*equal.inputs, *where.inputs[1:])), strict=True)
    return tuple(_chosen(*column) for column in columns)


def _chosen(one: Size | None, other: Size | None, same: Size | None, different: Size | None) -> Size | None:
    if one is None or other is None:
        return None
    if one == other:
        return same
    return different if are_static((one, other)) or min(one.factor, other.factor) < 0 else None


def _computed(op_type: str, size: Size | None, by: Size | None, symbols: Symbols) -> Size | None:
    if size is None or by is None or max(abs(size.factor), abs(by.factor)) > HUGE:
        return None
    if op_type in ("Add", "Sub"):
        return symbols.sum([size, by]) if op_type == "Add" else symbols.sum([size], [by])
    if size.factor <= 0 or by.factor <= 0:
        return None
    return size * by if op_type == "Mul" else size.over(by)
