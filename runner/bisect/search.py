"""The search over a line of builds, what counts as bad in it, and what it found. Pure functions."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal, get_args

from fusewatch.db.document import Comparison
from fusewatch.db.document.base import Record
from fusewatch.db.document.metrics import RATE, Metric, MetricChange, metric_named

Mark = Literal["good", "bad", "skipped"]

# Where nothing builds, trying all of a thousand commits would take days and tell nothing.
MOST_SKIPS_IN_A_ROW = 16

# The gravest comes first.
Symptom = Literal["error", "accuracy", "speed", "cost", "gain"]


def search(count: int, judge: Callable[[int], Mark]) -> tuple[int, int]:
    """Finds the last good place and the first bad one, given that 0 is good and `count - 1` is bad.

    They are neighbours unless the places between them could not be judged. No place is judged twice.
    """
    good, bad = 0, count - 1
    skipped: list[int] = []
    skips_in_a_row = 0
    while skips_in_a_row < MOST_SKIPS_IN_A_ROW and (place := _next_place(good, bad, skipped)) is not None:
        mark = judge(place)
        skips_in_a_row = skips_in_a_row + 1 if mark == "skipped" else 0
        if mark == "good":
            good = place
        elif mark == "bad":
            bad = place
        else:
            skipped.append(place)
    return good, bad


def _next_place(good: int, bad: int, skipped: list[int]) -> int | None:
    """Returns the middle of the widest untried gap: a broken build's neighbours are often broken too."""
    tried = [good, *sorted(place for place in skipped if good < place < bad), bad]
    low, high = max(itertools.pairwise(tried), key=lambda gap: gap[1] - gap[0])
    return (low + high) // 2 if high - low > 1 else None


def symptoms_of(row: Comparison, faster: bool = False, metric: Metric | None = None) -> list[Symptom]:
    """Lists what is bad about a row. With `faster` a gain is the only symptom, and otherwise it is none.

    With a `metric`, only that one counts.
    """
    if faster or metric:
        change = row.metrics.get((metric or RATE).name, MetricChange())
        symptom: Symptom = "gain" if faster else "speed" if metric is RATE else "cost"
        return [symptom] if change.verdict == ("better" if faster else "worse") else []
    shown: dict[Symptom, bool] = {
        "error": "error" in (row.speed, row.accuracy),
        "accuracy": row.accuracy in ("failed", "changed"),
        "speed": row.speed == "slower",
        "cost": bool(row.worse_costs),
    }
    return [symptom for symptom, is_shown in shown.items() if is_shown]


def row_to_follow(
    rows: Sequence[Comparison], faster: bool = False, metric: Metric | None = None
) -> Comparison:
    """Returns, of one model's rows, the one that has changed most."""

    def rank(row: Comparison) -> tuple[list[bool], float]:
        shown = [symptom in symptoms_of(row, faster, metric) for symptom in get_args(Symptom)]
        diff_pct = row.metrics.get((metric or RATE).name, MetricChange()).diff_pct or 0
        return shown, diff_pct * _sought_sign(metric or RATE, faster)

    return max(rows, key=rank)


def may_show_with_more_time(row: Comparison, faster: bool, metric: Metric | None = None) -> bool:
    change, sign = (
        row.metrics.get((metric or RATE).name, MetricChange()),
        _sought_sign(metric or RATE, faster),
    )
    reach = max(sign * (end or 0) for end in (change.low_pct, change.high_pct))
    is_open = change.verdict == "unsure" and reach > (change.threshold_pct or 0)
    return is_open or (not faster and metric is None and bool(row.unsure_costs))


def _sought_sign(metric: Metric, faster: bool) -> int:
    return 1 if faster == metric.higher_is_better else -1


def mark_of(
    rows: Sequence[Comparison], symptom: Symptom, bad_end: Comparison, metric: str = RATE.name
) -> Mark | None:
    """Marks a build by its comparisons with the good end. Returns None to ask for another comparison."""
    row = rows[-1]
    if row.speed in ("added", "removed", "skipped"):
        return "skipped"
    fails = "error" in symptoms_of(row)
    if symptom == "error":
        return "bad" if fails else "good"
    if fails:
        return "skipped"
    if symptom != "accuracy":
        changes = [each.metrics.get(metric, MetricChange()) for each in (bad_end, *rows)]
        return _mark_by_metric(metric_named(metric), changes[0], changes[1:])
    if row.accuracy in ("unstable", "skipped"):
        return "skipped"
    return "bad" if row.accuracy in ("failed", "changed") else "good"


def _mark_by_metric(metric: Metric, bad_end: MetricChange, changes: Sequence[MetricChange]) -> Mark | None:
    """Marks a build against half of the bad end's diff, lest a small change on the way mislead."""
    halfway_pct, total, weights = (bad_end.diff_pct or 0) / 2, 0.0, 0.0
    if not halfway_pct:
        return "skipped"
    for change in changes:
        if change.diff_pct is None or change.low_pct is None or change.high_pct is None:
            # The good end's very transform is not timed against itself.
            return "good" if change.verdict == "same" and metric is not RATE else "skipped"
        weight = max((change.high_pct - change.low_pct) / 2, 1e-6) ** -2
        total, weights = total + weight * change.diff_pct, weights + weight
    diff_pct, margin_pct = total / weights, 1 / math.sqrt(weights)
    if abs(diff_pct - halfway_pct) <= margin_pct:
        return None
    return "bad" if diff_pct / halfway_pct > 1 else "good"


def words_for(faster: bool, metric: str) -> dict[str, str]:
    """What a good and a bad build are called."""
    good, bad = (
        (("slow", "fast") if metric == RATE.name else ("costly", "cheap")) if faster else ("good", "bad")
    )
    return {"good": good, "bad": bad}


class Candidate(Record):
    """A build on the line from the good end to the bad one."""

    build: str
    commit: str | None = None
    title: str | None = None


class Step(Candidate):
    mark: Mark
    diff_pct: float | None = None
    # Why it was skipped.
    message: str | None = None
    runs: list[str] = []


class Outcome(Record):
    over: Literal["commits", "releases"]
    good: Candidate
    bad: Candidate
    # Of the bad end against the good one. With no symptom there is no search, and what follows stays empty.
    diff_pct: float | None = None
    symptom: Symptom | None = None
    # The one that `diff_pct` is of, here and in the steps.
    metric: str = RATE.name
    last_good: Candidate | None = None
    first_bad: Candidate | None = None
    # Builds between those two that were not judged. Any of them may be the first bad one instead.
    undecided: list[Candidate] = []
    # Whether the comparison of just those two shows the symptom.
    confirmed: bool = False
    steps: list[Step] = []
    explain: str | None = None
    # Where the first bad commit is a merge: the command that searches the merged branch.
    bisect_branch: str | None = None
