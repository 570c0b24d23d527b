"""One side's errors on every check, with those excused that the reference's own movement covers."""

from collections.abc import Collection, Mapping
from pathlib import Path

from fusewatch.db.document import OutputCheck
from fusewatch.runner.accuracy.noise import Excess, excess_over_noise, excused
from fusewatch.runner.accuracy.tolerance import Limits, check_outputs
from fusewatch.runner.measure.probing import Probe
from fusewatch.runner.measure.reference import Reference, Rerun, fed_as
from fusewatch.runner.measure.workbench import Workbench
from fusewatch.runner.prepare.nudging import ROUNDING
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.worker.onnx_runtime_internals import plain_cause
from fusewatch.runner.worker.tensors import Tensors, load_tensors

# The seeds and the boost of each stage of reruns. A later stage runs only for outputs that it may yet excuse.
STAGES = ((range(2), False), (range(2, 5), False), (range(5, 9), True))
# A draw among few values, such as a sampled token, may well come out the same twice.
RANDOM_STAGES = ((range(2), False), (range(2, 12), False))
FINE_BOOST, COARSE_BOOST = 16, 3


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

    def allow_for_noise(self, bench: Workbench, settling: Collection[tuple[str, str]] = ()) -> "Findings":
        """It stops early once one of `settling` is beyond excuse, since the verdict is then certain."""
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
            reruns[is_boosted] += [reference.rerun(checks, precision, seed, boost, bench) for seed in seeds]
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
        """Returns those that are still out."""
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
        """On values far from its usual ones a sound model may be chaotic, and then has no answer to give."""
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
