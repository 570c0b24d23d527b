"""The mark and the word for each verdict. They always stand together."""

from typing import Literal, NamedTuple

from fusewatch.db.document import Accuracy, Comparison, Doubt, Speed, Verdict
from fusewatch.db.document.comparison import NO_BUILD

Tone = Literal["good", "gain", "doubt", "bad", "plain"]


class Status(NamedTuple):
    mark: str
    word: str
    tone: Tone

    def __str__(self) -> str:
        return f"{self.mark} {self.word}"


SPEED: dict[Speed, Status] = {
    "slower": Status("🔴", "slower", "bad"),
    "error": Status("❌", "error", "bad"),
    "unsure": Status("🟡", "unsure", "doubt"),
    "removed": Status("❌", "removed", "doubt"),
    "faster": Status("🔆", "faster", "gain"),
    "same": Status("✅", "same", "good"),
    "added": Status("🆕", "added", "plain"),
    "skipped": Status("❌", "skipped", "plain"),
}

ACCEPTED = Status("🟡", "slower but accepted", "doubt")
NOT_MEASURED = Status("➖", "not measured", "plain")  # noqa: RUF001

ACCURACY: dict[Accuracy, Status] = {
    "failed": Status("🔴", "FAILED", "bad"),
    "error": Status("❌", "ERROR", "bad"),
    "unstable": Status("🟡", "UNSTABLE", "doubt"),
    "changed": Status("🟡", "CHANGED", "doubt"),
    "known": Status("📌", "KNOWN", "plain"),
    "fixed": Status("🔆", "FIXED", "gain"),
    "passed": Status("✅", "PASSED", "good"),
    "skipped": Status("➖", "SKIPPED", "plain"),  # noqa: RUF001
}

DOUBT: dict[Doubt, Status] = {
    "unchecked": Status("🟡", "unchecked", "doubt"),
    "unstable": Status("🟡", "unstable", "doubt"),
    "changed": Status("🟡", "outputs changed", "doubt"),
    "wrong": Status("🟡", "wrong on both sides", "doubt"),
}

VERDICT: dict[Verdict, Status] = {
    "regressed": Status("🔴", "regressed", "bad"),
    "check": Status("🟡", "check", "doubt"),
    "ok": Status("✅", "ok", "good"),
}


def speed_status(row: Comparison) -> Status:
    if row.unmeasured == "absent":
        return NOT_MEASURED
    if row.speed == "skipped" and row.old.build == NO_BUILD:
        # Nothing failed: there was never an old side.
        return SPEED["skipped"]._replace(mark=ACCURACY["skipped"].mark)
    return ACCEPTED if row.accepted and row.speed == "slower" else SPEED[row.speed]


def compare_status(row: Comparison) -> Status:
    """The Compare cell. A wrong result outranks its speed, or a fast wrong row would read as a pass."""
    if row.accuracy == "error":
        return SPEED["error"]
    if row.accuracy == "failed" and row.speed != "error":
        return ACCURACY["failed"]._replace(word="slower, failed" if row.speed == "slower" else "failed")
    speed = speed_status(row)
    if row.doubt is None:
        return speed
    doubt = DOUBT[row.doubt]
    if row.speed in ("same", "skipped", "added"):
        return doubt
    return (speed if speed.tone == "bad" else doubt)._replace(word=f"{speed.word}, {doubt.word}")


def tolerance_status(row: Comparison) -> Status:
    status = ACCURACY[row.accuracy]
    return status._replace(mark=DOUBT[row.doubt].mark, tone="doubt") if row.doubt else status
