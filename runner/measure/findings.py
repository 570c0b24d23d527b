"""Each side's errors on every check, less those that noise excuses, and the row's one verdict from them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fusewatch.db.document import Accuracy, Doubt, Loss, OutputCheck
from fusewatch.db.document.comparison import TIMED, tolerance_used
from fusewatch.runner.accuracy.noise import Excess, excess_over_noise, excused
from fusewatch.runner.accuracy.tolerance import Limits, check_outputs, outputs_with_new_nans
from fusewatch.runner.accuracy.verdict import judge_outputs
from fusewatch.runner.measure.probing import AFTER_TIMING, LATER, REPEATS, Probe
from fusewatch.runner.measure.reference import Reference, Rerun, fed_as
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.nudging import ROUNDING
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.worker.onnx_runtime_internals import plain_cause
from fusewatch.runner.worker.tensors import Tensors, load_tensors

# The seeds and the boost of each stage of reruns. A later stage runs only for outputs that it may yet excuse.
STAGES = ((range(2), False), (range(2, 5), False), (range(5, 9), True))
# A draw among few values, such as a sampled token, may well come out the same twice.
RANDOM_STAGES = ((range(2), False), (range(2, 12), False))
FINE_BOOST, COARSE_BOOST = 16, 3

# A fault of later calls shows on other checks too, and these name it best.
_TELLING = (TIMED, LATER, AFTER_TIMING)
_GRAVEST_FIRST: tuple[Accuracy, ...] = ("failed", "unstable", "known", "fixed", "passed")


class Findings:
    def __init__(self, probe: Probe, reference: Reference, limits: Limits, later: Mapping[str, Path]) -> None:
        """`later` are outputs that the side gave outside its probe, by the name of the check."""
        self._probe, self.reference, self.limits = probe, reference, limits
        self._outcomes = {**probe.outcomes, **later}
        self._of_other_values = {check.name for check in reference.checks if check.kind == "values"}
        self.by_check = {name: self._compare(name) for name in self._outcomes}

    def outputs(self, check: str) -> Tensors:
        return self._pair(check)[0] if isinstance(self._outcomes.get(check), Path) else {}

    @property
    def missed(self) -> set[tuple[str, str]]:
        """Each check and output that is out of tolerance with no excuse."""
        return {(each.check or "", each.name) for each in self.all if not each.passed and not each.unstable}

    def allow_for_noise(self, workspace: Workspace, settling: Collection[tuple[str, str]] = ()) -> "Findings":
        """Excuses the outputs that are out by no more than the reference moves when it is nudged.

        It stops early once one of `settling` is beyond excuse, since the verdict is then certain.
        """
        reference, precision = self.reference, self.limits.precision
        pending = [each for each in self.all if each.fault in ("values", "shape")]
        is_random = reference.prepared.draws_at_random
        reruns: dict[bool, list[Rerun]] = {False: [], True: []}
        for seeds, is_boosted in RANDOM_STAGES if is_random else STAGES:
            if not pending or isinstance(reference.probe, ChildError):
                break
            boost = (
                (COARSE_BOOST if precision in ROUNDING else FINE_BOOST) if is_boosted else self.limits.share
            )
            checks = {fed_as(each.check or "") for each in pending}
            reruns[is_boosted] += [
                reference.rerun(checks, precision, seed, boost, workspace) for seed in seeds
            ]
            left = self._excuse(pending, reruns[False], reruns[True])
            hopeless = [each for each, excess in left if excess.is_hopeless and not is_random]
            if any((each.check, each.name) in settling for each in hopeless):
                break
            is_last_plain = seeds is STAGES[1][0]
            pending = [
                each
                for each, excess in left
                if each not in hopeless and (excess.is_sparse or not is_last_plain)
            ]
        self._drop_unstable_values()
        return self

    def _excuse(
        self, pending: list[OutputCheck], reruns: list[Rerun], boosted: list[Rerun]
    ) -> list[tuple[OutputCheck, Excess]]:
        """Excuses what the reruns' noise accounts for, and returns the outputs that are still out."""
        left = []
        for check in dict.fromkeys(each.check or "" for each in pending):
            outputs, wanted = self._pair(check)
            again = [[rerun.outputs(check) for rerun in group] for group in (reruns, boosted)]
            found = self.by_check[check]
            for index, each in enumerate(found):
                if each in pending and each.name in wanted:
                    limits = self.limits.of(each.name)
                    plain, larger = ([one[each.name] for one in group if each.name in one] for group in again)
                    excess = excess_over_noise(outputs[each.name], wanted[each.name], plain, larger, limits)
                    # A rare draw may be one that no rerun repeats.
                    is_draw = excess.is_sparse and self.reference.prepared.draws_at_random
                    if check in self._of_other_values:
                        is_chance = is_draw or excess.is_chaotic
                    else:
                        is_chance = is_draw and wanted[each.name].dtype.kind != "f"
                    if excess.is_excused or is_chance:
                        found[index] = excused(each, excess, limits)
                    else:
                        left.append((each, excess))
        return left

    def _drop_unstable_values(self) -> None:
        """Forgets outputs that are unstable on unusual values, where even a sound model may be chaotic."""
        for check in self._of_other_values & self.by_check.keys():
            self.by_check[check] = [each for each in self.by_check[check] if not each.unstable]

    @property
    def all(self) -> list[OutputCheck]:
        return [each for found in self.by_check.values() for each in found]

    def _compare(self, check: str) -> list[OutputCheck]:
        if isinstance(outcome := self._outcomes[check], ChildError):
            return [
                OutputCheck(name="", passed=False, fault="error", detail=plain_cause(outcome), check=check)
            ]
        found = check_outputs(*self._pair(check), self.limits)
        return [each.model_copy(update={"check": check}) for each in found]

    def _pair(self, check: str) -> tuple[Tensors, Tensors]:
        outcome, wanted = self._outcomes[check], self.reference.outputs(check)
        assert isinstance(outcome, Path)
        return self.reference.comparable(check, load_tensors(outcome), wanted, self.limits.precision), wanted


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
    """Gives the accuracy verdict for what was found on the two sides.

    With `is_a_change` the new side is a later form of the old one, and answers only for what it made worse.
    """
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
    """Returns the outputs that are right in the first call, and wrong in some repeat of it."""
    wrong = {name for check, name in findings.missed if check in REPEATS}
    return wrong - {name for check, name in findings.missed if check == TIMED}


def _is_out_as_before(old: Findings, new: Findings) -> bool:
    """Says whether the new side gives the old one's values wherever it is out."""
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
    """Returns for each output the first of `checks` on which it is out, or else the nearest to its limit."""
    worst: dict[str, OutputCheck] = {}
    for each in (each for check in checks for each in findings.by_check.get(check, [])):
        known = worst.setdefault(each.name, each)
        if known.passed and (
            not each.passed or (tolerance_used([each]) or 0) > (tolerance_used([known]) or 0)
        ):
            worst[each.name] = each
    return list(worst.values())
