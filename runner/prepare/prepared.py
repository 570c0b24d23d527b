"""What preparing a case gives."""

from pathlib import Path

from pydantic import BaseModel


class Prepared(BaseModel):
    # The untouched graph, and the one with the inputs' dimensions pinned.
    source: Path
    pinned: Path
    inputs: Path
    stored_outputs: Path | None
    digest: str
    precision: str
    draws_at_random: bool
    batch: int
    shapes: dict[str, list[int]]
    generated_inputs: list[str]
    notes: list[str]


class Census(BaseModel):
    """What a compiled graph holds."""

    ops: dict[str, int]
    graph_id: str
    # For each op type, a hash of its nodes that no change further away in the graph moves.
    op_ids: dict[str, str] = {}
