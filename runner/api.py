"""The commands that measure, for Python programs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fusewatch.db import Database, InputError, Run
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import Dims, Request, parse_dims
from fusewatch.runner.measure.planners import plan_comparison, plan_variants
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.zoo.selection import Selection


def run(
    *models: str | Path,
    database: Database,
    zoo: str | Path | None = None,
    config: str | Path | None = None,
    variants: Sequence[str] | None = None,
    build: str = "current",
    threshold: float | None = None,
    budget: float | None = None,
    threads: int | str | Sequence[int | str] | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
) -> Run:
    """Measure each variant against the first and store the run, as `fusewatch run` does."""
    if isinstance(variants, str):
        raise InputError(f"`variants` is a list of names, not the text {variants!r}.")
    request = Request(_selection(models, zoo, config), threshold, budget, threads, _dims(dims))
    with Preparer() as preparer, plan_variants(request, variants, build) as plan:
        return Executor(preparer, database).execute(plan)


def compare(
    *models: str | Path,
    old: str | Path,
    new: str | Path,
    database: Database,
    zoo: str | Path | None = None,
    config: str | Path | None = None,
    variant: str = "fused",
    threshold: float | None = None,
    budget: float | None = None,
    threads: int | str | Sequence[int | str] | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
) -> Run:
    """Measure two builds or two model files in turns and store the run, as `fusewatch compare` does."""
    request = Request(_selection(models, zoo, config), threshold, budget, threads, _dims(dims))
    with Preparer() as preparer, plan_comparison(request, str(old), str(new), variant, "current") as plan:
        return Executor(preparer, database).execute(plan)


def _selection(models: Sequence[str | Path], zoo: str | Path | None, config: str | Path | None) -> Selection:
    return Selection([*map(str, models)], None if zoo is None else str(zoo), Path(config) if config else None)


def _dims(dims: Mapping[str, int | Sequence[int]] | None) -> Dims:
    listed = {dim: [sizes] if isinstance(sizes, int) else sizes for dim, sizes in (dims or {}).items()}
    return parse_dims([f"{dim}={size}" for dim, sizes in listed.items() for size in sizes])
