"""How a kernel reads or writes a tensor through the layout ops around it, which then need not run."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from fusewatch.runner.fusion.graph import (
    MAX_RANK,
    first_input,
    is_op,
    is_reshape,
    part_of,
    permutation_of,
    usable_dims,
)
from fusewatch.runner.fusion.layouts import (
    Layout,
    by_axis,
    chained,
    expanded,
    gathered,
    innermost,
    layout_of,
    scattered,
    sizes_in,
    strides_of,
)
from fusewatch.runner.fusion.regions import UnsupportedError
from fusewatch.runner.fusion.sizes import ONE, ZERO, Dims, Size, tell, total

# Keeps the passes linear.
MAX_CHAIN = 16


@dataclass(frozen=True)
class Access:
    value: ir.Value
    layout: Layout
    offset: Size = ZERO


@dataclass(frozen=True)
class Matrices:
    """A batch of matrices, as a kernel walks them."""

    batch: Layout
    row_stride: Size
    column_stride: Size
    offset: Size = ZERO

    @property
    def sizes(self) -> list[Size]:
        return [*sizes_in(self.batch), self.row_stride, self.column_stride, self.offset]


@dataclass(frozen=True)
class MatrixOperand:
    value: ir.Value
    matrices: Matrices


def known_dims(value: ir.Value) -> Dims:
    if (shape := usable_dims(value)) is None:
        raise UnsupportedError("a tensor is empty, or its rank is unknown or too high")
    return shape


def as_matrices(layout: Layout, shape: tuple[Size, Size, Size], offset: Size = ZERO) -> Matrices | None:
    """Reads a layout as batch × rows × columns, if rows and columns have one stride each, one of them 1."""
    axes = by_axis(layout, shape)
    if axes is None or len(axes[0]) > MAX_RANK or len(axes[1]) > 1 or len(axes[2]) > 1:
        return None
    strides = innermost(axes[1]).stride, innermost(axes[2]).stride
    return Matrices(axes[0], *strides, offset) if ONE in strides else None


def matrix_operands(access: Access, shape: tuple[Size, Size, Size]) -> Iterator[MatrixOperand]:
    """Yields the ways to read the elements as matrices of that shape, furthest up the layout ops first."""
    for way in ways_to_read(access):
        if matrices := as_matrices(way.layout, shape, way.offset):
            yield MatrixOperand(way.value, matrices)


def ways_to_read(access: Access) -> list[Access]:
    """Lists the accesses that read the same elements through layout ops, furthest first, `access` last."""
    ways = [access]
    while len(ways) < MAX_CHAIN and (earlier := _in_source(ways[-1])):
        ways.append(earlier)
    return ways[::-1]


def behind_reshapes(value: ir.Value) -> ir.Value:
    for _ in range(MAX_CHAIN):
        if (node := value.producer()) is None or not is_reshape(node):
            break
        value = first_input(node)
    return value


def _in_source(access: Access) -> Access | None:
    node = access.value.producer()
    if node is None or not (is_reshape(node) or is_op(node, "Transpose", "Expand", "Split", "Slice")):
        return None
    source, result = usable_dims(first_input(node)), usable_dims(access.value)
    # The kernel learns its sizes from the tensors that it reads.
    if source is None or result is None or not tell(source, result):
        return None
    if is_reshape(node):
        return (
            Access(first_input(node), access.layout, access.offset)
            if total(source) == total(result)
            else None
        )
    if access.offset != ZERO:
        return None
    within: Layout | None = None
    offset = ZERO
    if node.op_type == "Transpose":
        within = gathered(source, permutation_of(node, len(source)))
    elif node.op_type == "Expand":
        within = expanded(source, result)
    elif part := part_of(access.value):
        strides = strides_of(source)
        within, offset = layout_of(zip(result, strides, strict=True)), Size(part[2]) * strides[part[1]]
    layout = None if within is None else chained(access.layout, within)
    return None if layout is None else Access(first_input(node), layout, offset)


def is_layout_op(node: ir.Node | None) -> bool:
    return is_reshape(node) or is_op(node, "Transpose")


def in_result(layout: Layout, node: ir.Node) -> Layout:
    """Returns where elements lie after a reshape or transpose, given where they do before it."""
    source, result = usable_dims(first_input(node)), usable_dims(node.outputs[0])
    if source is None or result is None or total(source) != total(result):
        raise UnsupportedError(f"the {node.op_type} after it has a size that is not known")
    return (
        layout if is_reshape(node) else through(layout, scattered(source, permutation_of(node, len(source))))
    )


def through(first: Layout, then: Layout) -> Layout:
    if (both := chained(first, then)) is None:
        raise UnsupportedError("its result and its user have no common dimensions")
    return both
