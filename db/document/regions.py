"""The parts in which two compiled graphs differ, or take other times, and what our passes declined."""

from pydantic import Field

from fusewatch.db.document.base import Items, Record

MAX_REGIONS = 6
# Of each side of a region.
MAX_NODES = 14


class Node(Record):
    op: str
    # Those that are not at their default, as text.
    attributes: dict[str, str] = Field(default_factory=dict)
    # Tensors go by their place in the region's list.
    inputs: Items[int] = Field(default_factory=list)
    outputs: Items[int] = Field(default_factory=list)
    ms: float | None = None


class Tensor(Record):
    # Such as "1×128×384". None where it is not known.
    shape: str | None = None
    is_constant: bool = False


class RegionSide(Record):
    # At one place, the op types of the nodes that the other side lacks, or that take another time.
    ops: dict[str, int] = Field(default_factory=dict)
    # What those nodes take in a call, at all places together.
    ms: float | None = None
    # At that place, the last nodes in their order, and the number of those before them.
    nodes: Items[Node] = Field(default_factory=list)
    left_out: int = 0


class Region(Record):
    """What lies between tensors that both graphs have. Regions with the same ops stand once."""

    old: RegionSide
    new: RegionSide
    tensors: Items[Tensor] = Field(default_factory=list)
    places: int = 1
    # The name of a tensor that the region computes, at the place that is shown.
    at: str | None = None
    # Otherwise both sides have the same nodes.
    is_rewritten: bool = True
    # It computes the first tensor that is out of tolerance.
    is_wrong: bool = False

    @property
    def change_ms(self) -> float:
        return (self.new.ms or 0) - (self.old.ms or 0)


class Declined(Record):
    """Why one of Fusewatch's own passes left some nodes as they were."""

    by: str
    reason: str
    places: int
    # The op and the result of one of them.
    example: str
