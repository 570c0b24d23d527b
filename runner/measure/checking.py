"""Finds a row's reference, and judges both sides by it."""

from dataclasses import dataclass, field

from fusewatch.db.document import Accuracy, OutputCheck
from fusewatch.runner.accuracy.tolerance import check_outputs, coarsest, outputs_with_new_nans
from fusewatch.runner.accuracy.verdict import judge_outputs, unstable_among
from fusewatch.runner.measure.plan import PlannedRow
from fusewatch.runner.measure.sides import Attempt
from fusewatch.runner.measure.workbench import Probe, Workbench
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.worker.onnx_runtime_internals import plain_cause
from fusewatch.runner.worker.tensors import Tensors, load_tensors

# A draw among few values, such as a sampled token, may well come out the same twice.
RANDOM_RERUNS = 10


@dataclass(frozen=True)
class Judgement:
    accuracy: Accuracy
    message: str | None = None
    old: list[OutputCheck] = field(default_factory=list)
    new: list[OutputCheck] = field(default_factory=list)


class Checker:
    def __init__(self, row: PlannedRow, old: Attempt, new: Attempt, bench: Workbench) -> None:
        self._row, self._old, self._new, self._bench = row, old, new, bench
        self._settings = row.case.settings

    def judge(self) -> Judgement:
        old, new = self._old, self._new
        if new.side.case is None:
            return Judgement("skipped", "The new side has no such case.")
        if new.ready is None:
            return self._judge_failure()
        reference = self.reference_for(new)
        old_failure = f"The old side {old.cause}" if old.failure else None
        if isinstance(reference, ChildError):
            unchecked = "The outputs are unchecked, as the model does not run with optimisation off"
            if old_failure:
                return Judgement("fixed", f"{unchecked}. {old_failure}")
            return Judgement("skipped", f"{unchecked}: {plain_cause(reference)}")
        if not reference:
            return Judgement("skipped", "The reference gives no tensor: its outputs are empty or absent.")
        new_outputs = new.ready.probe.outputs
        new_checks = self.check(new_outputs, reference)
        old_outputs, old_checks = {}, []
        if old.ready and not isinstance(old_reference := self.reference_for(old), ChildError):
            old_outputs = old.ready.probe.outputs
            old_checks = self.check(old_outputs, old_reference)
        new_nans = outputs_with_new_nans(new_outputs, old_outputs, reference)
        accuracy, message = judge_outputs(
            old_checks, new_checks, self._settings.known_failure, self._unstable, new_nans
        )
        if accuracy == "passed" and old_failure:
            accuracy = "fixed"
        return Judgement(accuracy, message or old_failure, old_checks, new_checks)

    def check(self, outputs: Tensors, reference: Tensors) -> list[OutputCheck]:
        precisions = [side.prepared.precision for side in (self._old, self._new) if side.prepared]
        precision = self._settings.precision or coarsest(*precisions)
        return check_outputs(outputs, reference, precision, self._settings.tolerance)

    def reference_for(self, side: Attempt) -> Tensors | ChildError:
        """Stored outputs where there are any, and the untouched graph's for the rest."""
        owner = self._owner_of_reference(side)
        assert owner.prepared is not None
        stored = load_tensors(owner.prepared.stored_outputs) if owner.prepared.stored_outputs else {}
        if stored and side.ready and side.ready.probe.outputs.keys() <= stored.keys():
            return stored
        probe = self._bench.probe(self.reference_launch(side))
        if isinstance(probe, ChildError):
            return stored or probe
        return probe.outputs | stored

    def reference_launch(self, side: Attempt) -> Launch:
        owner = self._owner_of_reference(side)
        launch = self._untouched(owner)
        if owner.failure and isinstance(self._bench.probe(launch), ChildError):
            # The old side runs in no form. The new side can still be held to its own graph.
            return self._untouched(side)
        return launch

    def _owner_of_reference(self, side: Attempt) -> Attempt:
        return side if self._settings.reference == "own" or self._old.prepared is None else self._old

    def _untouched(self, side: Attempt) -> Launch:
        assert side.prepared is not None
        return self._bench.reference_launch(side.side.build, side.side.variant, side.prepared)

    def _unstable(self, out: list[OutputCheck]) -> set[str]:
        launch = self.reference_launch(self._new)
        first = self._bench.probe(launch)
        if isinstance(first, ChildError):
            return set()
        prepared = self._owner_of_reference(self._new).prepared
        more = RANDOM_RERUNS if prepared and prepared.draws_at_random else 0
        reruns: list[OutputCheck] = []
        for again in (launch, self._bench.nudged(launch), *[launch] * more):
            if isinstance(probe := self._bench.probe_again(again), Probe):
                reruns += self.check(probe.outputs, first.outputs)
            if len(unstable := unstable_among(out, reruns)) == len(out):
                break
        return unstable

    def _judge_failure(self) -> Judgement:
        old, new = self._old, self._new
        assert new.failure is not None
        if new.prepared is None:
            return Judgement("error", f"The {'new side' if old.prepared else 'model'} {new.cause}")
        if old.ready:
            return Judgement("error", f"The new side {new.cause}")
        if self._inputs_are_to_blame():
            inputs = ", ".join(
                f"{name} {new.prepared.shapes[name]}" for name in new.prepared.generated_inputs
            )
            return Judgement(
                "error",
                f"The model does not run on the generated inputs ({inputs}). "
                f"Set `dims`, `shapes`, `ranges`, `values` or `inputs` for it. It {new.cause}",
            )
        if old.failure is None:
            return Judgement("error", f"The new side {new.cause}")
        # The wording of an error changes between releases, so it is not compared.
        alike = (old.failure.kind, old.failure.command) == (new.failure.kind, new.failure.command)
        if alike and self._row.between == "builds" and not new.cannot_start:
            return Judgement("known", f"Both builds fail alike. The new one {new.cause}")
        return Judgement("error", f"Neither side runs. The new side {new.cause}")

    def _inputs_are_to_blame(self) -> bool:
        """Whether even the untouched graph compiles, and then refuses the inputs that we made up."""
        new = self._new
        assert new.prepared is not None and new.failure is not None
        if not new.prepared.generated_inputs or (new.failure.kind, new.failure.command) != ("error", "run"):
            return False
        probe = self._bench.probe(self._untouched(new))
        return isinstance(probe, ChildError) and (probe.kind, probe.command) == ("error", "run")
