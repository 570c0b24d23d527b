"""The mark and the word for each verdict. They always stand together."""

from typing import Literal, NamedTuple

from fusewatch.app.tables.text import inert
from fusewatch.db.document import Accuracy, Comparison, Doubt, Speed, Verdict
from fusewatch.db.document.comparison import NO_BUILD
from fusewatch.db.document.metrics import RATE, metric_named

Tone = Literal["good", "gain", "doubt", "bad", "plain"]

COSTS_NAMED = 2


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
UNGATED = Status("🟡", "slower but not gated", "doubt")
NOT_DOWNLOADED = Status("🟡", "not downloaded", "doubt")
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
    if row.unmeasured in ("absent", "undownloaded"):
        return NOT_MEASURED
    is_passed_over = row.accuracy == "skipped" and not (row.old.failure or row.new.failure or row.rate_new)
    if row.speed == "skipped" and (row.old.build == NO_BUILD or is_passed_over):
        # Nothing failed: there was never an old side, or the row was passed over.
        return SPEED["skipped"]._replace(mark=ACCURACY["skipped"].mark)
    if row.main_metric != RATE.name and row.metrics[row.main_metric].verdict == "better":
        return SPEED["faster"]._replace(word="better")
    if row.speed == "slower" and row.accepted:
        return ACCEPTED
    return UNGATED if row.speed == "slower" and "rate" not in row.gate else SPEED[row.speed]


def cost_status(row: Comparison) -> Status | None:
    """What the gating metrics other than the rate hold against the row."""
    if not (names := row.worse_costs or row.unsure_costs):
        return None
    labels = " and ".join(metric_named(name).label for name in names[:COSTS_NAMED]) + " and more" * bool(
        names[COSTS_NAMED:]
    )
    if not row.worse_costs:
        return SPEED["unsure"]._replace(word=f"unsure of {inert(labels)}")
    word = f"worse {inert(labels)}"
    return (
        ACCEPTED._replace(word=f"{word} but accepted")
        if row.accepted
        else SPEED["slower"]._replace(word=word)
    )


def compare_status(row: Comparison) -> Status:
    """The Compare cell. A wrong result outranks its speed, or a fast wrong row would read as a pass."""
    if row.accuracy == "error":
        return SPEED["error"]
    if row.accuracy == "failed" and row.speed != "error":
        return ACCURACY["failed"]._replace(word="slower, failed" if row.speed == "slower" else "failed")
    if row.unmeasured == "undownloaded" and row.speed == "skipped":
        return NOT_DOWNLOADED
    speed = speed_status(row)
    # A row that is flagged for its rate needs no second doubt beside that.
    cost = None if row.speed in ("slower", "unsure") and not row.worse_costs else cost_status(row)
    flags = [each for each in (cost, DOUBT[row.doubt] if row.doubt else None) if each]
    if not flags:
        return speed
    parts = flags if row.speed in ("same", "skipped", "added") else [speed, *flags]
    gravest = next((each for each in parts if each.tone == "bad"), flags[0])
    return gravest._replace(word=", ".join(each.word for each in parts))


def tolerance_status(row: Comparison) -> Status:
    status = ACCURACY[row.accuracy]
    return status._replace(mark=DOUBT[row.doubt].mark, tone="doubt") if row.doubt else status
