"""Lists runs, without reading their rows."""

from collections import Counter

import pandas as pd
from sqlalchemy import Connection, literal, select

from fusewatch.db.columns import Number, in_batches
from fusewatch.db.document import Run, Standing, run_verdict
from fusewatch.db.errors import InputError
from fusewatch.db.queries.runs import NEWEST_FIRST, row_verdicts, runs_without_rows
from fusewatch.db.schema import runs

# Text is `object`, so that what is unknown is None, never NaN.
COLUMNS = {
    "run": "object",
    "kind": "object",
    "state": "object",
    "verdict": "object",
    "complete": "bool",
    "started_at": "datetime64[us, UTC]",
    "zoo": "object",
    "commit": "object",
    "commit_title": "object",
    "pull_request": "Int64",
    "cpu": "object",
    "threads": "Int64",
    "rows": "int64",
    "planned_rows": "int64",
    "regressed": "int64",
    "check": "int64",
}


def list_runs(connection: Connection, limit: int, offset: int) -> pd.DataFrame:
    if limit < 0 or offset < 0:
        raise InputError(f"The limit and offset cannot be negative, but they are {limit} and {offset}.")
    page = select(runs.c.id).order_by(*NEWEST_FIRST).limit(literal(limit, Number))
    run_ids = connection.scalars(page.offset(literal(offset, Number))).all()
    summaries = []
    for some in in_batches(run_ids):
        found, verdicts = runs_without_rows(connection, some), row_verdicts(connection, some)
        summaries += [_summary(found[run_id], verdicts[run_id]) for run_id in some]
    return pd.DataFrame(summaries, columns=list(COLUMNS), dtype=object).astype(COLUMNS)


def _summary(run: Run, verdicts: Counter[Standing]) -> dict[str, object]:
    return {
        "run": run.run,
        "kind": run.kind,
        "state": run.state,
        "verdict": run_verdict(verdicts, run.complete),
        "complete": run.complete,
        "started_at": run.started_at,
        "zoo": run.zoo,
        "commit": run.commit,
        "commit_title": run.commit_title,
        "pull_request": run.pull_request.number if run.pull_request else None,
        "cpu": run.machine.cpu,
        "threads": run.threads,
        "rows": verdicts.total(),
        "planned_rows": sum(shard.planned_rows for shard in run.shards) if run.shards else verdicts.total(),
        "regressed": verdicts["regressed"],
        "check": verdicts["check"],
    }
