"""The C that works out symbolic sizes from the shapes of a kernel's arrays, and checks those shapes."""

import math
from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from fusewatch.runner.fusion.accesses import Matrices, known_dims
from fusewatch.runner.fusion.graph import constant_of
from fusewatch.runner.fusion.kernels.library import Source
from fusewatch.runner.fusion.layouts import Layout, strides_of
from fusewatch.runner.fusion.sizes import ZERO, Dims, Size, formula

# As in c/tile.h.
PANEL = 64
STRIP = 16
TILE_ROWS = 6


class Shapes:
    """The shapes of the arrays by number. A size is read from the first that tell it, never by its name."""

    def __init__(self, shapes: Mapping[int, Dims]) -> None:
        self._shapes = shapes
        self._known = tuple(size for shape in shapes.values() for size in shape)
        self._places = [_place(array, axis) for array, shape in shapes.items() for axis in range(len(shape))]

    def size(self, size: Size) -> str:
        found = formula(size, self._known)
        assert found is not None
        common = math.gcd(found.factor, found.divisor)
        factor, divisor = found.factor // common, found.divisor // common
        terms = [
            *(self._places[axis] for axis in found.axes),
            *[str(factor)] * (factor != 1 or not found.axes),
        ]
        text = " * ".join(terms) + f" / {divisor}" * (divisor != 1)
        return f"({text})" if " " in text else text

    def sizes(self, sizes: Iterable[Size]) -> str:
        return ", ".join(map(self.size, sizes))

    def checks(self, arrays: Iterable[int]) -> list[str]:
        """Writes statements that return 0 unless those arrays have their shapes."""
        lines = []
        for array in arrays:
            places = (_place(array, axis) for axis in range(len(self._shapes[array])))
            pairs = zip(places, map(self.size, self._shapes[array]), strict=True)
            if tests := [f"{place} != {size}" for place, size in pairs if place != size]:
                lines.append(f"if ({' || '.join(tests)}) return 0;")
        return lines

    def matrices(self, array: int, matrices: Matrices) -> str:
        terms = ", ".join(f"{{{self.sizes(term)}}}" for term in matrices.batch)
        strides = self.sizes((matrices.offset, matrices.row_stride, matrices.column_stride))
        return f"(Matrices){{{array}, {strides}, {len(matrices.batch)}, {{{terms}}}}}"

    def offset(self, layout: Layout, index: str) -> str:
        """Writes the offset of the element with that flat index."""
        units = strides_of([term.size for term in layout])
        terms = [
            f"{index} / {self.size(unit)}{f' % {self.size(size)}' if place else ''} * {self.size(stride)}"
            for place, ((size, stride), unit) in enumerate(zip(layout, units, strict=True))
            if stride != ZERO
        ]
        return " + ".join(terms) or "0"


def _place(array: int, axis: int) -> str:
    return f"arrays[{array}].dims[{axis}]"


def variable_shapes(inputs: Sequence[ir.Value]) -> dict[int, Dims]:
    return {array: known_dims(value) for array, value in enumerate(inputs) if constant_of(value) is None}


def constants_among(inputs: Sequence[ir.Value]) -> int:
    return sum(1 << array for array, value in enumerate(inputs) if constant_of(value) is not None)


def set_shape(array: int, sizes: Sequence[str]) -> str:
    dims = "".join(f", {_place(array, axis)} = {size}" for axis, size in enumerate(sizes))
    return f"arrays[{array}].rank = {len(sizes)}{dims};"


def define_measure(work: str, inputs: Sequence[ir.Value], lines: Sequence[str], source: Source) -> str:
    """Defines the function that fills in a kernel's work by the lines, once it has checked the ranks."""
    ranks = [
        f"if (arrays[{array}].rank != {len(shape)}) return 0;"
        for array, shape in variable_shapes(inputs).items()
    ]
    body = "".join(f"    {line}\n" for line in (*ranks, *lines, "return 1;"))
    return source.define("measure", f"static int @(Tensor *arrays, {work} *work) {{\n{body}}}")


def define_tiles(rows: Size, columns: Size, is_dense: bool, source: Source) -> str:
    """Defines the tiles that a product of that size may need. `is_dense` says that left rows have no gaps."""
    heights: Iterable[int] = range(1, TILE_ROWS + 1)
    widths: Iterable[int] = range(STRIP, PANEL + 1, STRIP)
    if rows.is_static:
        height = rows.factor / math.ceil(rows.factor / TILE_ROWS)
        heights = sorted({math.floor(height), math.ceil(height)})
    if columns.is_static:
        widths = (min(columns.factor, PANEL), (columns.factor - 1) % PANEL + 1)
    entries = [
        f"[{height - 1}][{strips - 1}] = "
        + source.define(
            "tile", f"static void @(Tile *tile) {{ multiply(tile, {height}, {strips}, {is_dense:d}); }}"
        )
        for height in heights
        for strips in sorted({math.ceil(width / STRIP) for width in widths})
    ]
    return "&" + source.define("tiles", f"static const Tiles @ = {{{', '.join(entries)}}};")
