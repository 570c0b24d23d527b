"""The commands that measure."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING

from fusewatch.app.cli import options
from fusewatch.app.cli.messages import say
from fusewatch.app.cli.uploading import upload_run

if TYPE_CHECKING:
    from fusewatch.db.document import Run
    from fusewatch.runner.measure.execution import Station
    from fusewatch.runner.measure.plan import Plan


class VerdictError(Exception):
    """The verdict reached --fail-on. Nothing else ends with status 1."""


def run(
    models: options.Models = None,
    zoo: options.Zoo = None,
    variants: options.Variants = None,
    build: options.BuildName = "current",
    config: options.ConfigFile = None,
    pattern: options.Pattern = None,
    dim: options.Dims = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    threads: options.Threads = None,
    shard: options.Shard = None,
    cluster: options.Cluster = None,
    db: options.Db = options.DEFAULT_DB,
    upload: options.Upload = None,
    format: options.Format = "table",
    fail_on: options.FailOn = "regressed",
) -> None:
    """Measure each variant against the first: by default, fused against unfused."""
    from fusewatch.app.tables.formats import print_run
    from fusewatch.runner.measure.request import Request, parse_dims
    from fusewatch.runner.measure.variants_plan import plan_variants
    from fusewatch.runner.zoo.selection import Selection

    request = Request(
        Selection(models or (), zoo, config, pattern), threshold, budget, threads, parse_dims(dim)
    )
    result = measure(plan_variants(request, options.split_names(variants), build), db, shard, cluster)
    print_run(result, format)
    upload_run(result, db, upload)
    exit_by_verdict(result, fail_on)


def compare(
    old: options.Old,
    new: options.New,
    models: options.Models = None,
    zoo: options.Zoo = None,
    variant: options.Variant = "fused",
    build: options.BuildName = "current",
    config: options.ConfigFile = None,
    pattern: options.Pattern = None,
    dim: options.Dims = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    threads: options.Threads = None,
    shard: options.Shard = None,
    cluster: options.Cluster = None,
    db: options.Db = options.DEFAULT_DB,
    upload: options.Upload = None,
    format: options.Format = "table",
    fail_on: options.FailOn = "regressed",
) -> None:
    """Measure two builds, or two model files, in turns."""
    from fusewatch.app.tables.formats import print_run
    from fusewatch.runner.measure.compare_plan import plan_comparison
    from fusewatch.runner.measure.request import Request, parse_dims
    from fusewatch.runner.zoo.selection import Selection

    request = Request(
        Selection(models or (), zoo, config, pattern), threshold, budget, threads, parse_dims(dim)
    )
    result = measure(plan_comparison(request, old, new, variant, build), db, shard, cluster)
    print_run(result, format)
    upload_run(result, db, upload)
    exit_by_verdict(result, fail_on)


def explain(
    models: options.Models = None,
    zoo: options.Zoo = None,
    variants: options.Variants = None,
    build: options.BuildName = "current",
    old: options.OptionalOld = None,
    new: options.OptionalNew = None,
    variant: options.Variant = "fused",
    config: options.ConfigFile = None,
    pattern: options.Pattern = None,
    dim: options.Dims = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    threads: options.Threads = None,
    db: options.Db = options.DEFAULT_DB,
    format: options.Format = "table",
) -> None:
    """Name the optimizer that makes a model slower, wrong or unable to load."""
    from fusewatch.app.tables.formats import print_run
    from fusewatch.runner.explain.plan import plan_explanation
    from fusewatch.runner.measure.request import Request, parse_dims
    from fusewatch.runner.zoo.selection import Selection

    request = Request(
        Selection(models or (), zoo, config, pattern), threshold, budget, threads, parse_dims(dim)
    )
    print_run(
        measure(plan_explanation(request, options.split_names(variants), build, old, new, variant), db),
        format,
    )


def measure(
    planning: AbstractContextManager["Plan"], db: str, shard: str | None = None, cluster: str | None = None
) -> "Run":
    with station(db, shard, cluster) as here, planning as plan:
        return here.execute(plan)


@contextmanager
def station(db: str, shard: str | None = None, cluster: str | None = None) -> Iterator["Station"]:
    from fusewatch.runner.measure.shards import parse_shard
    from fusewatch.runner.prepare.client import Preparer

    part = parse_shard(shard)
    # It starts first, so that its imports and ours overlap.
    with Preparer() as preparer:
        from fusewatch.app.cli.progress import TerminalProgress
        from fusewatch.db import Database
        from fusewatch.runner.measure.execution import Station

        with Database(db) as database, closing(TerminalProgress()) as progress:
            try:
                yield Station(preparer, database, progress, part, cluster)
            except KeyboardInterrupt:
                if progress.run_id:
                    say(f"Interrupted. The rows that finished are in `fusewatch report {progress.run_id}`.")
                raise


def exit_by_verdict(result: "Run", fail_on: options.FailOn) -> None:
    failing = {"regressed": ["regressed"], "check": ["regressed", "check"], "never": []}[fail_on]
    if result.verdict in failing:
        raise VerdictError
