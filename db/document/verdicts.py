"""The verdicts, and how those of rows add up to that of a run."""

from collections.abc import Iterable
from typing import Literal

Speed = Literal["slower", "faster", "same", "unsure", "error", "added", "removed", "skipped"]
Accuracy = Literal["passed", "failed", "error", "known", "fixed", "unstable", "skipped"]
Verdict = Literal["ok", "check", "regressed"]
# What differs between a row's two sides.
Between = Literal["variants", "builds", "models"]

BEST_TO_WORST: tuple[Verdict, ...] = ("ok", "check", "regressed")


def is_failure(speed: Speed, accuracy: Accuracy) -> bool:
    """Whether the new side is out of tolerance or does not run, with no excuse."""
    return speed == "error" or accuracy in ("failed", "error")


def row_verdict(speed: Speed, accuracy: Accuracy, between: Between, accepted: bool = False) -> Verdict:
    if is_failure(speed, accuracy):
        return "regressed"
    if speed == "slower":
        return "check" if accepted else "regressed"
    # Fusion is meant to be faster. A build that is suddenly faster may have skipped some work.
    if speed in ("unsure", "removed") or (speed == "faster" and between == "builds"):
        return "check"
    return "ok"


def run_verdict(rows: Iterable[Verdict], complete: bool) -> Verdict:
    floor: Verdict = "ok" if complete else "check"
    return max([floor, *rows], key=BEST_TO_WORST.index)
