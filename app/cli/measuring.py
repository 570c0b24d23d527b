"""The commands that measure, and their `--upload`."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fusewatch.app.cli import options
from fusewatch.app.cli.messages import say
from fusewatch.app.tables.text import count
from fusewatch.db.errors import JobError

if TYPE_CHECKING:
    from fusewatch.app.server.protocol import Receipt
    from fusewatch.db.document import Run
    from fusewatch.runner.measure.execution import Executor
    from fusewatch.runner.measure.plan import Plan, Request

_HOW_TO_KEEP_APART = (
    "The run is stored locally. Shards that are measured again, or are another job's, "
    "need a FUSEWATCH_PIPELINE of their own to become a run of their own."
)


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
    from fusewatch.runner.measure.planners import plan_variants

    request = request_from(models, zoo, config, pattern, dim, threshold, budget, threads)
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
    from fusewatch.runner.measure.planners import plan_comparison

    request = request_from(models, zoo, config, pattern, dim, threshold, budget, threads)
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
    metric: options.Metric = None,
    save_graphs: Annotated[
        Path | None,
        Option(
            "--save-graphs", metavar="DIR", file_okay=False, help="Save both compiled graphs, as for Netron."
        ),
    ] = None,
    config: options.ConfigFile = None,
    pattern: options.Pattern = None,
    dim: options.Dims = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    threads: options.Threads = None,
    db: options.Db = options.DEFAULT_DB,
    format: options.Format = "table",
) -> None:
    """Name the optimizer that makes a model slower, costlier, wrong or unable to load."""
    from fusewatch.app.tables.formats import print_run
    from fusewatch.runner.explain.culprits import plan_explanation

    request = request_from(models, zoo, config, pattern, dim, threshold, budget, threads, metric)
    planning = plan_explanation(request, options.split_names(variants), build, old, new, variant, save_graphs)
    print_run(measure(planning, db), format)


def request_from(
    models: options.Models,
    zoo: options.Zoo,
    config: options.ConfigFile,
    pattern: options.Pattern,
    dim: options.Dims,
    threshold: options.Threshold,
    budget: options.Budget,
    threads: options.Threads,
    metric: options.Metric = None,
) -> "Request":
    from fusewatch.runner.measure.plan import Request, parse_dims
    from fusewatch.runner.zoo.selection import Selection

    selection = Selection(models or (), zoo, config, pattern)
    return Request(selection, threshold, budget, threads, parse_dims(dim), metric)


def measure(
    planning: AbstractContextManager["Plan"], db: str, shard: str | None = None, cluster: str | None = None
) -> "Run":
    with open_executor(db, shard, cluster) as here, planning as plan:
        return here.execute(plan)


@contextmanager
def open_executor(db: str, shard: str | None = None, cluster: str | None = None) -> Iterator["Executor"]:
    from fusewatch.runner.measure.shards import parse_shard
    from fusewatch.runner.prepare.client import Preparer

    shard_spec = parse_shard(shard)
    # It starts first, so that its imports and ours overlap.
    with Preparer() as preparer:
        from fusewatch.app.cli.progress import TerminalProgress
        from fusewatch.db import Database
        from fusewatch.runner.cluster import cluster_at
        from fusewatch.runner.measure.execution import Executor, open_local_pool

        open_pool = open_local_pool if cluster is None else cluster_at(cluster)
        with Database(db) as database, closing(TerminalProgress()) as progress:
            try:
                yield Executor(preparer, database, progress, shard_spec, open_pool)
            except KeyboardInterrupt:
                if progress.run_id:
                    say(f"Interrupted. The rows that finished are in `fusewatch report {progress.run_id}`.")
                raise


def exit_by_verdict(result: "Run", fail_on: options.FailOn) -> None:
    failing = {"regressed": ["regressed"], "check": ["regressed", "check"], "never": []}[fail_on]
    if result.verdict in failing:
        raise VerdictError


def upload_run(run: "Run", db: str, address: str | None) -> bool:
    """Does nothing without an address. Returns whether the server raised a new alert."""
    if address is None:
        return False
    from fusewatch.app.upload import ConflictError, Server, related_runs
    from fusewatch.db import Database

    server, raised = Server(address), False
    with Database(db, create=False) as database:
        for run_id in [*related_runs(database, run), run.run]:
            stored = database.run(run_id)
            try:
                receipt = server.upload(stored)
            except ConflictError as error:
                raise JobError(f"The upload failed: {error}\n{_HOW_TO_KEEP_APART}") from None
            except JobError as error:
                raise JobError(f"The upload failed: {error}\n{_how_to_retry(run, db, address)}") from None
            say(_summary(run_id, receipt))
            raised |= bool(receipt.new_alerts)
        if receipt.lacks_yardstick and len(database.latest_of_kind("nightly", 2)) == 1:
            raise JobError(
                "The night is uploaded, but it can show no change: this machine has no earlier night, so it "
                "was measured against its own build, as the server's night before it was. "
                "Keep the database from night to night, or give every night the same --yardstick."
            )
    return raised


def _summary(run_id: str, receipt: "Receipt") -> str:
    sentences = [f"Uploaded {run_id}: {count(receipt.new_rows, 'new row')}."]
    if receipt.new_alerts:
        sentences.append(f"The server raised {count(len(receipt.new_alerts), 'new alert')}.")
    return " ".join(sentences)


def _how_to_retry(run: "Run", db: str, address: str) -> str:
    command = ["fusewatch", "report", run.run, "--upload", address]
    # A database's URL may hold a password.
    if "://" in db:
        return f"The run is stored. To send it later, with the same database: {shlex.join(command)}"
    where = [] if db == options.DEFAULT_DB else ["--db", db]
    return f"The run is stored. To send it later: {shlex.join(command + where)}"
