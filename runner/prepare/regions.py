"""Matches two compiled graphs region by region, through the tensors that they share.

Optimizers keep the names of the tensors that survive them. So whatever computes a shared tensor on the old
side, back to other shared tensors, was replaced by whatever computes it on the new side.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from onnx import GraphProto, NodeProto

from fusewatch.db.document.regions import MAX_NODES, MAX_REGIONS, Node, Region, RegionSide, Tensor
from fusewatch.runner.prepare.attributes import spelled, telling

# A profile has few calls. A change of a smaller share of a region's time counts for less than it reads.
SURE_SHARE = 0.15
# Nodes that both sides have are listed if they hold this share of all the time that moved.
LEAST_SHARE = 0.05

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")


class NodeTime(NamedTuple):
    name: str
    op: str
    ms: float
    shapes: Sequence[Sequence[int]]


@dataclass(eq=False)
class _Node:
    side: int
    proto: NodeProto
    attributes: dict[str, str]
    ms: float | None = None


class Compiled:
    """One side's graph. `times` are from its profile, in the order in which the nodes ran."""

    def __init__(
        self, side: int, graph: GraphProto, times: Sequence[NodeTime], fed: Mapping[str, Sequence[int]]
    ) -> None:
        self.nodes = [
            _Node(side, node, {each.name: spelled(each) for each in telling(node)})
            for node in graph.node
            if node.op_type != "Constant"
        ]
        self.constants = {tensor.name for tensor in graph.initializer}
        self.constants.update(node.output[0] for node in graph.node if node.op_type == "Constant")
        self.shapes: dict[str, Sequence[int]] = {
            **fed,
            **{each.name: each.dims for each in graph.initializer},
        }
        self.producers = {name: node for node in self.nodes for name in node.proto.output if name}
        self._take_times(times)

    def _take_times(self, times: Sequence[NodeTime]) -> None:
        """Pairs nodes by name. Those without one go by their order, in which they are saved and run."""
        named, names = {each.name: each for each in times}, {node.proto.name for node in self.nodes}
        others = _grouped((each.op, each) for each in times if each.name not in names)
        pairs = [(node, named[node.proto.name]) for node in self.nodes if node.proto.name in named]
        unnamed = _grouped((node.proto.op_type, node) for node in self.nodes if node.proto.name not in named)
        for op, nodes in unnamed.items():
            if len(found := others.get(op, [])) == len(nodes):
                pairs += zip(nodes, found, strict=True)
            elif found:
                # Some of them lie in subgraphs.
                pairs += (
                    (node, NodeTime("", "", statistics.fmean(each.ms for each in found), ()))
                    for node in nodes
                )
        for node, time in pairs:
            node.ms = time.ms
            if len(outputs := [*filter(None, node.proto.output)]) == len(time.shapes):
                self.shapes.update(zip(outputs, time.shapes, strict=True))

    def signature(self, node: _Node) -> Hashable:
        """Equal for nodes that do the same work."""
        proto = node.proto
        shapes = tuple(tuple(self.shapes.get(name, ())) for name in proto.input if name)
        return proto.domain, proto.op_type, tuple(node.attributes.items()), shapes


@dataclass
class _Place:
    nodes: list[_Node]
    # Those of them that count: the ones that the other side lacks, or else a pair that both have.
    counted: list[_Node]
    at: str | None

    def ops(self, side: int) -> Counter[str]:
        return Counter(node.proto.op_type for node in self.counted if node.side == side)

    def ms(self, side: int) -> float:
        return sum(node.ms or 0 for node in self.counted if node.side == side)


def match_regions(old: Compiled, new: Compiled, direction: int, wrong: str | None) -> list[Region]:
    """Returns the regions that tell most: that of the `wrong` tensor, then by the time that they moved.

    `direction` is 1 to put losses first, and -1 for gains.
    """
    sides = (old, new)
    shared = {
        name
        for name in old.producers.keys() & new.producers.keys()
        if name not in old.shapes or name not in new.shapes or [*old.shapes[name]] == [*new.shapes[name]]
    }
    kinds = _grouped(pair for nodes in _components(sides, shared) for pair in _places(nodes, sides, shared))
    at_fault = new.producers.get(wrong or "")
    regions = [_region(places, kind[0], sides, shared, at_fault) for kind, places in kinds.items()]
    moved_ms = sum(abs(each.change_ms) for each in regions)
    regions = [
        each
        for each in regions
        if each.is_rewritten or each.is_wrong or abs(each.change_ms) > LEAST_SHARE * moved_ms
    ]
    # What stands against a change is worth more room than a small part of it.
    regions.sort(key=lambda each: (not each.is_wrong, -abs(_believed_ms(each))))
    leader = next((each for each in regions if each.is_wrong or each.change_ms * direction > 0), None)
    return sorted(regions, key=lambda each: each is not leader)[:MAX_REGIONS]


def _believed_ms(region: Region) -> float:
    whole = max(region.old.ms or 0, region.new.ms or 0)
    return region.change_ms * min(1, abs(region.change_ms) / whole / SURE_SHARE) if whole else 0


def _components(sides: Sequence[Compiled], shared: set[str]) -> list[list[_Node]]:
    leaders = {node: node for side in sides for node in side.nodes}

    def leader(node: _Node) -> _Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    def join(nodes: Iterable[_Node]) -> None:
        first, *others = map(leader, nodes)
        leaders.update(dict.fromkeys(others, first))

    for name in shared:
        join(side.producers[name] for side in sides)
    # What serves several regions, as a mask does, joins only its counterpart, or all layers would be one.
    serving = []
    for side in sides:
        users = _grouped((name, node) for node in side.nodes for name in node.proto.input)
        for name, producer in reversed(side.producers.items()):
            if name not in shared and (own := users.get(name)):
                if len(set(map(leader, own))) == 1:
                    join([*own, producer])
                else:
                    serving.append((producer, own))
    for alike in _grouped((frozenset(map(leader, own)), producer) for producer, own in serving).values():
        join(alike)
    return [*_grouped((leader(node), node) for node in leaders).values()]


def _places(
    nodes: list[_Node], sides: Sequence[Compiled], shared: set[str]
) -> Iterable[tuple[tuple[bool, Hashable], _Place]]:
    """Yields a component's rewriting, if it has one, and each pair of nodes that both sides have."""
    waiting = _grouped((sides[0].signature(node), node) for node in reversed(nodes) if node.side == 0)
    kept = set[_Node]()
    for node in (node for node in nodes if node.side == 1):
        if twins := waiting.get(sides[1].signature(node)):
            pair = [twins.pop(), node]
            kept.update(pair)
            yield (
                (False, node.proto.op_type),
                _Place(pair, pair, next(filter(None, pair[0].proto.output), None)),
            )
    if counted := [node for node in nodes if node not in kept]:
        results = [name for node in nodes for name in node.proto.output if name]
        place = _Place(
            nodes if len(nodes) <= MAX_NODES else counted,
            counted,
            max(reversed(results), key=shared.__contains__),
        )
        yield (True, (frozenset(place.ops(0)), frozenset(place.ops(1)))), place


def _region(
    places: list[_Place],
    is_rewritten: bool,
    sides: Sequence[Compiled],
    shared: set[str],
    at_fault: _Node | None,
) -> Region:
    sign = 1 if sum(place.ms(1) - place.ms(0) for place in places) > 0 else -1
    faulty = next((place for place in places if at_fault in place.counted), None)
    shown = faulty or max(places, key=lambda place: sign * (place.ms(1) - place.ms(0)))
    numbers: dict[tuple[int, str], int] = {}
    tensors: list[Tensor] = []

    def number(side: int, name: str) -> int:
        graph = sides[side]
        key = (0 if name in shared or name not in graph.producers else side, name)
        if key not in numbers:
            numbers[key], shape = len(tensors), graph.shapes.get(name)
            spelled_shape = None if shape is None else "×".join(map(str, shape)) or "scalar"
            tensors.append(Tensor(shape=spelled_shape, is_constant=name in graph.constants))
        return numbers[key]

    def side_of(side: int) -> RegionSide:
        own = [node for node in shown.nodes if node.side == side]
        nodes = [
            Node(
                op=node.proto.op_type,
                attributes=node.attributes,
                inputs=[number(side, name) for name in node.proto.input[: 2 * MAX_NODES] if name],
                outputs=[number(side, name) for name in node.proto.output[: 2 * MAX_NODES] if name],
                ms=_rounded(node.ms),
            )
            for node in own[-MAX_NODES:]
        ]
        is_timed = any(node.ms is not None for node in sides[side].nodes)
        times = _grouped((node.proto.op_type, node.ms or 0) for node in shown.counted if node.side == side)
        return RegionSide(
            ops={op: len(times[op]) for op in sorted(times, key=lambda op: -sum(times[op]))},
            ms=_rounded(sum(place.ms(side) for place in places)) if is_timed else None,
            nodes=nodes,
            left_out=len(own) - len(nodes),
        )

    old, new = side_of(0), side_of(1)
    return Region(
        old=old,
        new=new,
        tensors=tensors,
        places=len(places),
        at=shown.at,
        is_rewritten=is_rewritten,
        is_wrong=bool(faulty),
    )


def _rounded(ms: float | None) -> float | None:
    return None if ms is None else float(f"{ms:.4g}")


def _grouped(pairs: Iterable[tuple[_Key, _Item]]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return groups
