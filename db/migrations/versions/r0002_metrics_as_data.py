"""Metrics in one column, compressed documents, keys for what only sentences held, and edits of history."""

import json
import logging
from collections.abc import Callable
from typing import Any

from alembic import op
from sqlalchemy import Column, Integer, LargeBinary, Text, bindparam, column, func, select, table, update

from fusewatch.db.document import upgrades
from fusewatch.db.packing import pack

revision = "0002"
down_revision = "0001"

log = logging.getLogger(__name__)

BATCH = 2000
ROWS_WORTH_A_WORD = 50_000
_COSTS = {"compile_time": "compile_s", "peak_memory": "peak_memory_mb"}
_COST_COLUMNS = [f"{key}_{side}" for key in _COSTS.values() for side in ("old", "new")]
# A row with none of these has nothing to recover, and need not be parsed.
_SENTENCES = ('"reproduce":"', '"failure":"', '"accuracy":"known"')


def upgrade() -> None:
    rows = op.get_bind().scalar(select(func.count()).select_from(table("comparisons"))) or 0
    if rows >= ROWS_WORTH_A_WORD:
        log.warning("Upgrading the database's %s results. If it is stopped, nothing changes.", f"{rows:,}")
    op.create_table(
        "edits", Column("id", Integer, primary_key=True), Column("document", Text, nullable=False)
    )
    _rewrite("alerts", "id", ["document"], ["document"], lambda text: [_with_filter(text)])
    op.add_column("comparisons", Column("metrics", Text))
    _rewrite("comparisons", "id", _COST_COLUMNS, ["metrics"], _metrics)
    for name in _COST_COLUMNS:
        op.drop_column("comparisons", name)
    _rewrite("runs", "id", ["document", "zoo"], ["document", "zoo"], _run)
    _pack("runs", "id", str)
    _pack("details", "comparison_id", _row)


def _pack(name: str, key: str, upgraded: Callable[[str], str]) -> None:
    # SQLite adds a column that cannot be null only if it has a default.
    op.add_column(name, Column("packed", LargeBinary, nullable=False, server_default=""))
    _rewrite(name, key, ["document"], ["packed", "document"], lambda text: [pack(upgraded(text)), ""])
    op.drop_column(name, "document")
    op.execute(f"ALTER TABLE {name} RENAME COLUMN packed TO document")


def _rewrite(
    name: str, key: str, read: list[str], written: list[str], change: Callable[..., list[Any]]
) -> None:
    connection, of = op.get_bind(), table(name, *map(column, {key, *read, *written}))
    query = select(of.c[key], *(of.c[each] for each in read)).order_by(of.c[key]).limit(BATCH)
    statement, last = update(of).where(of.c[key] == bindparam("key")), 0
    while rows := connection.execute(query.where(of.c[key] > last)).all():
        values = [dict(zip(written, change(*rest), strict=True), key=id_) for id_, *rest in rows]
        connection.execute(statement, values)
        last = rows[-1][0]


def _metrics(*values: float | None) -> list[str | None]:
    pairs = zip(_COSTS, values[::2], values[1::2], strict=True)
    found = {name: [old, new] for name, old, new in pairs if (old, new) != (None, None)}
    return [_dumped(found) if found else None]


def _run(text: str, zoo: str | None) -> list[str | None]:
    if zoo and json.loads(text)["kind"] in ("nightly", "yardstick", "confirm"):
        return [_with_filter(text), upgrades.zoo_and_filter(zoo)[0]]
    return [_dumped(json.loads(text) | {"filter": None}), zoo]


def _with_filter(text: str) -> str:
    document = json.loads(text)
    zoo, pattern = upgrades.zoo_and_filter(document["zoo"]) if document["zoo"] else (document["zoo"], None)
    return _dumped(document | {"zoo": zoo, "filter": pattern})


def _row(text: str) -> str:
    if not any(sentence in text for sentence in _SENTENCES):
        return text
    row = json.loads(text)
    row["arguments"] = upgrades.arguments(row["reproduce"] or "", row["between"])
    row["excused"] = upgrades.is_excused(row["accuracy"], row["message"])
    for side in (row["old"], row["new"]):
        side["failed_step"] = upgrades.failed_step(side["failure"] or "")
    return _dumped(row)


def _dumped(document: object) -> str:
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False)
