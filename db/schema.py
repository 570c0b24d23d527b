"""The tables. A `document` column holds JSON and is the truth; other columns copy from it for queries."""

from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

from fusewatch.db.columns import Label, Moment, Name, Number, Packed

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

METRIC_KEYS = ("old", "new", "low_pct", "high_pct", "threshold_pct")


def _numbers(*names: str) -> list[Column[Any]]:
    return [Column(name, Double) for name in names]


runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", Name, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    # When it started, or else when it was stored.
    Column("dated_at", Moment, nullable=False, index=True),
    Column("zoo", Label),
    Column("commit", Label),
    Column("pull_request", Number, index=True),
    # It arrived whole and no shard has changed since, so the document's own state stands.
    Column("as_given", Boolean, nullable=False),
    # The run without its rows.
    Column("document", Packed, nullable=False),
    Index(None, "kind", "dated_at"),
    # PostgreSQL's ordinary index refuses long text.
    Index(None, "commit", postgresql_using="hash"),
)

shards = Table(
    "shards",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("shard", Number, primary_key=True, autoincrement=False),
    Column("state", Text, nullable=False),
    Column("finished_at", Moment),
    Column("heartbeat_at", Moment, nullable=False),
    # Who records it. These are null for a shard that arrived in a document.
    Column("recorder", Text),
    Column("host", Text),
    Column("pid", Integer),
    Column("process_started", Double),
    Column("document", Text, nullable=False),
)

series = Table(
    "series",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("fingerprint", Text, nullable=False, unique=True),
    Column("case", Label, nullable=False),
    Column("batch", Number),
    Column("precision", Label),
    Column("shapes", Text, nullable=False),
    Column("model_id", Label),
    Column("variant", Label, nullable=False),
    Column("variant_id", Label),
    Column("threads", Number),
    Column("machine_kind", Text, nullable=False),
    # To name the kind of machine. They are part of `machine_kind` already.
    Column("cpu", Label),
    Column("device", Label),
)

builds = Table(
    "builds",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("fingerprint", Text, nullable=False, unique=True),
    Column("build", Label, nullable=False),
    Column("runtime", Label),
    Column("commit", Label),
)

# What history scans, so it holds only numbers and short words. In a nightly the old side is the yardstick.
comparisons = Table(
    "comparisons",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    # Of the row's id, which may be long.
    Column("fingerprint", Text, nullable=False),
    Column("position", Number, nullable=False),
    Column("shard", Number, nullable=False),
    # These two repeat the run's, so that a series is read without a join.
    Column("kind", Text, nullable=False),
    Column("dated_at", Moment, nullable=False),
    Column("series_old_id", ForeignKey("series.id"), nullable=False),
    Column("series_new_id", ForeignKey("series.id"), nullable=False),
    Column("build_old_id", ForeignKey("builds.id"), nullable=False),
    Column("build_new_id", ForeignKey("builds.id"), nullable=False),
    Column("speed", Text, nullable=False),
    Column("accuracy", Text, nullable=False),
    # The row's standing, which is its verdict unless it measured nothing.
    Column("verdict", Text, nullable=False),
    *_numbers("rate_old", "rate_new", "diff_pct", "low_pct", "high_pct", "threshold_pct"),
    # The other metrics, as JSON: for each name, the first few or all of the values that METRIC_KEYS names.
    Column("metrics", Text),
    # The new side's worst error over its limit. Past 1 it is out of tolerance.
    Column("tolerance_used", Double),
    UniqueConstraint("run_id", "fingerprint"),
    Index(None, "run_id", "verdict"),
    Index(None, "series_old_id", "dated_at"),
    Index(None, "series_new_id", "dated_at"),
)

# The whole row, with its samples, op counts, outputs and logs.
details = Table(
    "details",
    metadata,
    Column("comparison_id", ForeignKey("comparisons.id"), primary_key=True, autoincrement=False),
    Column("document", Packed, nullable=False),
)

# Repairs of history, which change how it is read and leave what is stored as it is.
edits = Table(
    "edits",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("document", Text, nullable=False),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", Integer, primary_key=True),
    # The alert's own id.
    Column("fingerprint", Name, nullable=False, unique=True),
    Column("group", Name, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("series_id", ForeignKey("series.id"), nullable=False, index=True),
    Column("state", Text, nullable=False),
    # Of the first bad night.
    Column("dated_at", Moment, nullable=False),
    # When a process set out to announce its group.
    Column("claimed_at", Moment),
    Column("document", Text, nullable=False),
    Index(None, "state", "dated_at"),
)

# At most one line. Its revision tells an update whether another came between its reading and its writing.
alert_progress = Table(
    "alert_progress",
    metadata,
    Column("revision", Integer, primary_key=True, autoincrement=False),
    # The alerts account for all comparisons up to this id. Writers take turns, so ids arrive in order.
    Column("judged_up_to", Integer, nullable=False),
)
