"""What preparing a case gives."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict


class Check(BaseModel):
    """One set of inputs on which the outputs are compared."""

    model_config = ConfigDict(frozen=True)

    name: str
    kind: Literal["timed", "values", "padding", "size"]
    inputs: Path
    # Equal for checks that hold the same tensors.
    digest: str
    # Checks of one group stand in for each other: the first that the reference takes is used.
    group: str
    # The same inputs with other values in the padding, which shows the outputs that belong to the padding.
    repadded: Path | None = None
    # Its values lie on the graph's thresholds on purpose, so no rounding may move them.
    is_exact: bool = False
    # It comes from the new side's graph, and the old side is to run it too.
    is_new: bool = False


class Prepared(BaseModel):
    # The untouched graph, or the recipe of a PyTorch model.
    source: Path
    # Of the kernels that a model from `fusewatch fuse` needs.
    library: Path | None = None
    inputs: Path
    # The timed inputs come first.
    checks: list[Check]
    stored_outputs: Path | None
    digest: str
    # A PyTorch model's digest is its code's. These are its weights' checksum, and their maker's release.
    weights: str = ""
    made_by: str = ""
    # The digests of all that was imported or read to make and call it.
    files_used: dict[str, str] = {}
    size_mb: float
    # The case's own word if it has one, and else the graph's.
    precision: str
    graph_precision: str
    # The outputs that no coarse precision reaches, and the number of weights that are stored in one.
    fine_outputs: list[str]
    coarse_weights: int
    draws_at_random: bool
    # Whether threads may write to the same place in one of its ops.
    scatters: bool
    batch: int
    shapes: dict[str, list[int]]
    free_dims: list[str]
    generated_inputs: list[str]
    notes: list[str]

    def is_same_model(self, other: "Prepared") -> bool:
        return (self.digest, self.weights) == (other.digest, other.weights)


class Outline(BaseModel):
    """What a plan must know of a model's inputs to choose its rows."""

    # Each free dimension, with the size that it gets by default.
    sizes: dict[str, int] = {}
    batch_dims: list[str] = []
    has_phases: bool = False


class Census(BaseModel):
    """What a compiled graph holds."""

    ops: dict[str, int]
    graph_id: str
    # For each op type, a hash of its nodes that no change further away in the graph moves.
    op_ids: dict[str, str] = {}
    # The graph itself, without its larger weights, for as long as its probe lives.
    graph: Path | None = None
