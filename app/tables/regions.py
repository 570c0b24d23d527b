"""A changed region of the compiled graph as text: a line for each node, before and after."""

from collections.abc import Sequence

from fusewatch.app.tables.text import clipped, count, inert
from fusewatch.db.document import Comparison
from fusewatch.db.document.comparison import is_failure
from fusewatch.db.document.regions import MAX_NODES, Node, Region, RegionSide
from fusewatch.runner.reasons import duration

# An uploaded row may hold any number, of any length.
MAX_TENSORS = 2 * MAX_NODES
MAX_ATTRIBUTES = 8
MAX_LINE_CHARS = 140


def shown_nodes(side: RegionSide) -> list[Node]:
    return [
        node.model_copy(update={"inputs": node.inputs[:MAX_TENSORS], "outputs": node.outputs[:MAX_TENSORS]})
        for node in side.nodes[-MAX_NODES:]
    ]


def attributes_of(node: Node) -> list[str]:
    return [inert(f"{name}={value}") for name, value in [*node.attributes.items()][:MAX_ATTRIBUTES]]


def shape_of(region: Region, tensors: Sequence[int]) -> str:
    shapes = (region.tensors[each].shape for each in tensors if 0 <= each < len(region.tensors))
    return clipped(inert(", ".join(filter(None, shapes))), MAX_LINE_CHARS)


def top_region(row: Comparison) -> Region | None:
    """Returns the rewritten region that the row is flagged for, if that is known."""
    rewritten = [region for region in row.regions if region.is_rewritten]
    if not rewritten or not is_failure(row.speed, row.accuracy):
        return rewritten[0] if rewritten and rewritten[0] is row.regions[0] else None
    # Times do not tell which one is wrong.
    return rewritten[0] if rewritten[0].is_wrong or len(rewritten) == 1 else None


def region_lines(region: Region) -> list[str]:
    """Writes the region as a diff. Tensors are t1, t2 and so on, and constants stand as their shapes."""
    names: dict[int, str] = {}

    def name(tensor: int) -> str:
        if 0 <= tensor < len(region.tensors) and region.tensors[tensor].is_constant:
            return f"[{shape_of(region, [tensor])}]"
        return names.setdefault(tensor, f"t{len(names) + 1}")

    def line(mark: str, node: Node) -> str:
        attributes = f"<{', '.join(attributes_of(node))}>" * bool(node.attributes)
        call = f"{inert(node.op)}{attributes}({', '.join(map(name, node.inputs))})"
        remark = ", ".join(
            filter(None, [shape_of(region, node.outputs), duration(node.ms) if node.ms else ""])
        )
        text = f"{mark} {', '.join(map(name, node.outputs))} = {call}"
        return clipped(text, MAX_LINE_CHARS) + f"  # {remark}" * bool(remark)

    among = f", one of {region.places:,} places" * (region.places > 1)
    lines = [f"@@ {clipped(inert(region.at or ''), MAX_LINE_CHARS)}{among} @@"]
    for mark, side in (("-", region.old), ("+", region.new)):
        lines += [f"{mark} ... {count(side.left_out, 'node')} before these"] * bool(side.left_out)
        lines += (line(mark, node) for node in shown_nodes(side))
    return lines
