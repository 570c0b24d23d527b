"""From both sides' findings on every check to the row's one verdict on outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fusewatch.db.document import Accuracy, Doubt, Loss, OutputCheck
from fusewatch.db.document.comparison import TIMED, tolerance_used
from fusewatch.runner.accuracy.tolerance import check_outputs, outputs_with_new_nans
from fusewatch.runner.accuracy.verdict import judge_outputs
from fusewatch.runner.measure.findings import Findings
from fusewatch.runner.measure.probing import AFTER_TIMING, LATER, REPEATS

# A fault of later calls shows on other checks too, and these name it best.
_TELLING = (TIMED, LATER, AFTER_TIMING)
_GRAVEST_FIRST: tuple[Accuracy, ...] = ("failed", "unstable", "known", "fixed", "passed")


@dataclass(frozen=True)
class Judgement:
    accuracy: Accuracy
    message: str | None = None
    # For each output, its errors on the check that tells most.
    old: list[OutputCheck] = field(default_factory=list)
    new: list[OutputCheck] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    doubt: Doubt | None = None
    loss: Loss | None = None


def judge_findings(
    old: Findings | None, new: Findings, known_failure: str | None, is_a_change: bool
) -> Judgement:
    """`is_a_change`: the new side is a later form of the old one, and answers only for what it made worse."""
    verdicts = verdicts_by_check(old, new, known_failure)
    checks = sorted(
        verdicts, key=lambda name: (_GRAVEST_FIRST.index(verdicts[name][0]), name not in _TELLING)
    )
    accuracy, message = verdicts[checks[0]]
    doubt: Doubt | None = None
    if accuracy == "unstable" or (accuracy == "known" and known_failure is None):
        if not (is_a_change and old and _is_out_as_before(old, new)):
            doubt = "unstable" if accuracy == "unstable" else "wrong"
        elif accuracy == "unstable":
            accuracy, message = "known", f"Both sides give the same outputs. {message}"
    before = _worst(old, checks) if old else []
    return Judgement(accuracy, message, before, _worst(new, checks), list(verdicts), doubt)


def verdicts_by_check(
    old: Findings | None, new: Findings, known_failure: str | None
) -> dict[str, tuple[Accuracy, str | None]]:
    verdicts, racing = {}, _racing(old) if old else set()
    for check, found in new.by_check.items():
        before = old.by_check.get(check, []) if old else []
        if check in REPEATS:
            # When such a fault shows, and how far it goes, is a matter of chance.
            before = [*before, *(each for each in found if each.name in racing and each.fault == "values")]
        new_nans: set[str] = set()
        if _has_other_values(found):
            outputs = old.outputs(check) if old else {}
            new_nans = outputs_with_new_nans(new.outputs(check), outputs, new.reference.outputs(check))
        verdicts[check] = judge_outputs(before, found, known_failure, new_nans)
    return verdicts


def _racing(findings: Findings) -> set[str]:
    """The outputs that are right in the first call, and wrong in some repeat of it."""
    wrong = {name for check, name in findings.missed if check in REPEATS}
    return wrong - {name for check, name in findings.missed if check == TIMED}


def _is_out_as_before(old: Findings, new: Findings) -> bool:
    """Whether the new side gives the old one's values wherever it is out."""
    return new.missed <= old.missed and all(
        check in old.by_check and _pass(check_outputs(new.outputs(check), old.outputs(check), new.limits))
        for check, found in new.by_check.items()
        if _has_other_values(found)
    )


def _has_other_values(found: Sequence[OutputCheck]) -> bool:
    return not _pass([each for each in found if each.fault != "error"])


def _pass(found: Sequence[OutputCheck]) -> bool:
    return all(each.passed for each in found)


def _worst(findings: Findings, checks: Sequence[str]) -> list[OutputCheck]:
    """For each output, the first of `checks` on which it is out, or else the one nearest its limit."""
    worst: dict[str, OutputCheck] = {}
    for each in (each for check in checks for each in findings.by_check.get(check, [])):
        known = worst.setdefault(each.name, each)
        if known.passed and (
            not each.passed or (tolerance_used([each]) or 0) > (tolerance_used([known]) or 0)
        ):
            worst[each.name] = each
    return list(worst.values())
