"""Lays out each changed region of the compiled graph, before and after, for the template to draw."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grandalf.graphs import Edge, Graph, Vertex
from grandalf.layouts import SugiyamaLayout
from markupsafe import Markup

from fusewatch.app.dashboard.markup.rendering import render
from fusewatch.app.tables.regions import attributes_of, shape_of, shown_nodes
from fusewatch.app.tables.text import clipped, inert, one_line
from fusewatch.db.document import Comparison
from fusewatch.db.document.regions import MAX_REGIONS, Node, Region, RegionSide
from fusewatch.runner.reasons import duration, region_sentence

# In pixels, of the monospaced font that the style sheet sets.
CHAR_WIDTH, LINE_HEIGHT, PADDING = 6.7, 14, 8
GAP_ACROSS, GAP_DOWN, MARGIN = 14, 22, 2
MAX_LINE_CHARS = 36
ATTRIBUTES_SHOWN = 3
DECLINED_SHOWN = 12


@dataclass
class Box:
    """A node, or a tensor that enters the region. The layout reads its size and sets its centre."""

    kind: str
    lines: list[str]
    xy: tuple[float, float] = (0, 0)

    @property
    def w(self) -> float:
        return CHAR_WIDTH * max(map(len, self.lines)) + 2 * PADDING

    @property
    def h(self) -> float:
        return LINE_HEIGHT * len(self.lines) + PADDING


@dataclass
class _Route:
    source: Box
    target: Box
    points: list[tuple[float, float]] = field(default_factory=list)

    def setpath(self, points: list[tuple[float, float]]) -> None:
        self.points = points


class Drawing(NamedTuple):
    boxes: list[Box]
    # SVG paths.
    arrows: list[str]
    # Left, top, width and height.
    frame: tuple[int, int, int, int]


def draw(region: Region, side: RegionSide) -> Drawing | None:
    if not (nodes := shown_nodes(side)):
        return None
    vertices, edges = [], []
    sources: dict[int, Vertex] = {}

    def add(box: Box) -> Vertex:
        vertices.append(vertex := Vertex())
        vertex.view = box
        return vertex

    for node in nodes:
        variable = [each for each in dict.fromkeys(node.inputs) if not _is_constant(region, each)]
        for tensor in (each for each in variable if each not in sources):
            sources[tensor] = add(Box("tensor", [shape_of(region, [tensor]) or "?"]))
        vertex = add(Box("changed" if node.op in side.ops else "kept", _lines(region, node)))
        for source in dict.fromkeys(sources[tensor] for tensor in variable):
            edges.append(edge := Edge(source, vertex))
            edge.view = _Route(source.view, vertex.view)
        sources |= dict.fromkeys(node.outputs, vertex)
    _lay_out(Graph(vertices, edges))
    boxes, routes = [each.view for each in vertices], [each.view for each in edges]
    left, right = _span(boxes, routes)
    top, bottom = min(box.xy[1] - box.h / 2 for box in boxes), max(box.xy[1] + box.h / 2 for box in boxes)
    left, top, width, height = (
        left - MARGIN,
        top - MARGIN,
        right - left + 2 * MARGIN,
        bottom - top + 2 * MARGIN,
    )
    return Drawing(boxes, [*map(_arrow, routes)], (round(left), round(top), round(width), round(height)))


def _lay_out(graph: Graph) -> None:
    """Puts the graph's connected parts side by side."""
    edge = 0.0
    for part in graph.C:
        layout = SugiyamaLayout(part)
        layout.xspace, layout.yspace = GAP_ACROSS, GAP_DOWN
        layout.init_all(inverted_edges=[], optimize=True)
        layout.dw = 1
        layout.draw()
        boxes, routes = [each.view for each in part.sV], [each.view for each in part.sE]
        left, right = _span(boxes, routes)
        for box in boxes:
            box.xy = (box.xy[0] - left + edge, box.xy[1])
        for route in routes:
            route.points = [(x - left + edge, y) for x, y in route.points]
        edge += right - left + GAP_ACROSS


def _span(boxes: Sequence[Box], routes: Sequence[_Route]) -> tuple[float, float]:
    across = [box.xy[0] + sign * box.w / 2 for box in boxes for sign in (-1, 1)]
    across += (x for route in routes for x, _ in route.points)
    return min(across), max(across)


def _arrow(route: _Route) -> str:
    source, target = route.source, route.target
    (x, y), *bends, (end, _) = route.points
    # It enters where it comes from, so that several arrows into one box stay apart.
    origin = bends[-1][0] if bends else x
    end += max(-0.3 * target.w, min(0.3 * target.w, (origin - end) / 2))
    y += source.h / 2
    path = f"M{x:.0f} {y:.0f}"
    passes = ((at, level + sign * LINE_HEIGHT * 1.5) for at, level in bends for sign in (-1, 1))
    for to_x, to_y in (*passes, (end, target.xy[1] - target.h / 2 - 4)):
        middle = (y + to_y) / 2
        path += f"C{x:.0f} {middle:.0f} {to_x:.0f} {middle:.0f} {to_x:.0f} {to_y:.0f}"
        x, y = to_x, to_y
    return f"{path}v4m-3-5l3 5l3-5"


def _is_constant(region: Region, tensor: int) -> bool:
    return 0 <= tensor < len(region.tensors) and region.tensors[tensor].is_constant


def _lines(region: Region, node: Node) -> list[str]:
    attributes = attributes_of(node)
    constants = " ".join(
        f"[{shape_of(region, [each])}]" for each in node.inputs if _is_constant(region, each)
    )
    result = shape_of(region, node.outputs)
    lines = [
        inert(node.op),
        *attributes[:ATTRIBUTES_SHOWN],
        *["…"] * (len(attributes) > ATTRIBUTES_SHOWN),
        *[f"with {constants}"] * bool(constants),
        ", ".join(filter(None, [result and f"→ {result}", duration(node.ms) if node.ms else ""])),
    ]
    return [clipped(line, MAX_LINE_CHARS) for line in (lines[0], *filter(None, lines[1:]))]


def render_regions(row: Comparison, shown: int = MAX_REGIONS) -> Markup:
    regions = [
        (one_line(region_sentence(region)), region, [draw(region, side) for side in (region.old, region.new)])
        for region in row.regions[:shown]
    ]
    return Markup(
        render(
            "regions",
            regions=regions,
            row=row,
            declined=row.declined[:DECLINED_SHOWN],
            line_height=LINE_HEIGHT,
        )
    )
