"""A row's ops: how many of each type, and how long they take."""

from collections.abc import Mapping
from typing import NamedTuple

from fusewatch.app.tables.text import inert
from fusewatch.db.document import Comparison
from fusewatch.runner.explain.op_figures import changes_by_op, duration

TIMES_SHOWN = 8


class OpTime(NamedTuple):
    op: str
    old: str
    new: str
    change: str
    # In percent of the longest.
    old_bar: float
    new_bar: float


class OpCounts(NamedTuple):
    # The op, and its old and new count.
    changed: list[tuple[str, int, int]]
    unchanged: str
    totals: tuple[int, int]


def op_times(row: Comparison) -> list[OpTime]:
    """The op that moved most comes first. A side without a profile is unknown, not zero."""
    old, new = row.old.op_times_ms, row.new.op_times_ms
    times = _most_moved_first(old, new)
    if len(times) > TIMES_SHOWN + 1:
        _, olds, news = zip(*times[TIMES_SHOWN:], strict=True)
        times[TIMES_SHOWN:] = [(f"{len(olds):,} other types", sum(olds), sum(news))]
    longest = max((time for _, *both in times for time in both), default=0) or 1
    return [
        OpTime(
            op=op,
            old=duration(before if old else None),
            new=duration(after if new else None),
            change="+" * (after > before) + duration(after - before) if old and new else "-",
            old_bar=round(100 * before / longest, 1),
            new_bar=round(100 * after / longest, 1),
        )
        for op, before, after in times
    ]


def op_counts(row: Comparison) -> OpCounts | None:
    """Where only one side's are known, they all stand as unchanged."""
    known = [ops for ops in (row.ops_old, row.ops_new) if ops is not None]
    if not known:
        return None
    old, new = known[0], known[-1]
    counts = [(op, int(before), int(after)) for op, before, after in _most_moved_first(old, new)]
    same = sorted((each for each in counts if each[1] == each[2]), key=lambda each: -each[1])
    return OpCounts(
        changed=[each for each in counts if each[1] != each[2]],
        unchanged=", ".join(f"{op}\N{NO-BREAK SPACE}{count:,}" for op, count, _ in same),
        totals=(sum(old.values()), sum(new.values())),
    )


def _most_moved_first(old: Mapping[str, float], new: Mapping[str, float]) -> list[tuple[str, float, float]]:
    return [(inert(op), old.get(op, 0), new.get(op, 0)) for op in changes_by_op(old, new)]
