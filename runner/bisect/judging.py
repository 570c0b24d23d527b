"""What has changed at the bad end, and whether another build has it too. Pure functions."""

import math
from collections.abc import Sequence
from typing import Literal, get_args

from fusewatch.db.document import Comparison
from fusewatch.runner.bisect.search import Mark

# The gravest comes first.
Symptom = Literal["error", "accuracy", "speed", "gain"]


def symptoms_of(row: Comparison, faster: bool = False) -> list[Symptom]:
    """With `faster` a gain is the only symptom, and otherwise it is none."""
    if faster:
        return ["gain"] if row.speed == "faster" else []
    shown: dict[Symptom, bool] = {
        "error": "error" in (row.speed, row.accuracy),
        "accuracy": row.accuracy in ("failed", "changed"),
        "speed": row.speed == "slower",
    }
    return [symptom for symptom, is_shown in shown.items() if is_shown]


def row_to_follow(rows: Sequence[Comparison], faster: bool = False) -> Comparison:
    """Of one model's batch sizes, the one that has changed most."""

    def rank(row: Comparison) -> tuple[list[bool], float]:
        shown = [symptom in symptoms_of(row, faster) for symptom in get_args(Symptom)]
        return shown, (row.diff_pct or 0) * (1 if faster else -1)

    return max(rows, key=rank)


def may_show_with_more_time(row: Comparison, faster: bool) -> bool:
    reach = (row.high_pct or 0) if faster else -(row.low_pct or 0)
    return row.speed == "unsure" and reach > row.threshold_pct


def mark_of(rows: Sequence[Comparison], symptom: Symptom, bad_end: Comparison) -> Mark | None:
    """`rows` compare one build with the good end, once or more. None asks for another comparison."""
    row = rows[-1]
    if row.speed in ("added", "removed", "skipped"):
        return "skipped"
    fails = "error" in symptoms_of(row)
    if symptom == "error":
        return "bad" if fails else "good"
    if fails:
        return "skipped"
    if symptom in ("speed", "gain"):
        return _mark_by_speed(rows, (bad_end.diff_pct or 0) / 2)
    if row.accuracy in ("unstable", "skipped"):
        return "skipped"
    return "bad" if row.accuracy in ("failed", "changed") else "good"


def _mark_by_speed(rows: Sequence[Comparison], halfway_pct: float) -> Mark | None:
    """Against half of the bad end's diff, so that a small change on the way does not mislead."""
    total = weights = 0.0
    for row in rows:
        if row.diff_pct is None or row.low_pct is None or row.high_pct is None:
            return "skipped"
        weight = max((row.high_pct - row.low_pct) / 2, 1e-6) ** -2
        total, weights = total + weight * row.diff_pct, weights + weight
    diff_pct, margin_pct = total / weights, 1 / math.sqrt(weights)
    if abs(diff_pct - halfway_pct) <= margin_pct:
        return None
    return "bad" if diff_pct / halfway_pct > 1 else "good"
