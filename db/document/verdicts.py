"""The verdicts, and how those of rows add up to that of a run."""

from collections.abc import Iterable
from typing import Literal

Speed = Literal["slower", "faster", "same", "unsure", "error", "added", "removed", "skipped"]
Accuracy = Literal["passed", "failed", "error", "known", "fixed", "unstable", "changed", "skipped"]
Verdict = Literal["ok", "check", "regressed"]
# Why outputs that did not fail are not known to be right either.
Doubt = Literal["unchecked", "unstable", "changed", "wrong"]
# Why a row tells nothing about a change: it has no rate, or both sides ran the very same code and model.
Unmeasured = Literal["untimed", "unchanged"]
# A row's part in its run's verdict. An `ok` row that measured nothing cannot make a run `ok` by itself.
Standing = Verdict | Literal["unmeasured"]
# What differs between a row's two sides.
Between = Literal["variants", "builds", "models"]

BEST_TO_WORST: tuple[Verdict, ...] = ("ok", "check", "regressed")


def is_failure(speed: Speed, accuracy: Accuracy) -> bool:
    """Whether the new side is out of tolerance or does not run, with no excuse."""
    return speed == "error" or accuracy in ("failed", "error")


def row_verdict(
    speed: Speed, accuracy: Accuracy, between: Between, accepted: bool = False, doubt: Doubt | None = None
) -> Verdict:
    if is_failure(speed, accuracy):
        return "regressed"
    if speed == "slower":
        return "check" if accepted else "regressed"
    # Fusion is meant to be faster. A build that is suddenly faster may have skipped some work.
    if doubt or speed in ("unsure", "removed") or (speed == "faster" and between == "builds"):
        return "check"
    return "ok"


def run_verdict(rows: Iterable[Standing], complete: bool) -> Verdict:
    measured: list[Verdict] = [standing for standing in rows if standing != "unmeasured"]
    floor: Verdict = "ok" if complete and measured else "check"
    return max([floor, *measured], key=BEST_TO_WORST.index)
