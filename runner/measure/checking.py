"""Runs both sides of a row through the checks, and holds each to its reference."""

import dataclasses

from fusewatch.db.document import OutputCheck
from fusewatch.runner.accuracy.tolerance import Limits, coarsest
from fusewatch.runner.measure.findings import Findings, Judgement, judge_findings, verdicts_by_check
from fusewatch.runner.measure.identical import are_identical, may_be_identical
from fusewatch.runner.measure.plan import PlannedRow
from fusewatch.runner.measure.probing import AFTER_TIMING, REPEATS, Order, Probe, Repeats
from fusewatch.runner.measure.reference import Reference, find_reference, untouched
from fusewatch.runner.measure.sides import Attempt, Ready
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.worker.onnx_runtime_internals import plain_cause

# Fresh processes in which a side must pass again before it counts as mended, or as free of the other's race.
CONFIRMATIONS = 2
# A model with this many times the coarse weights has had further layers converted.
MORE_COARSE = 1.01


class Checker:
    """Checks the outputs of a row's sides. Making one probes them, which leaves each `ready` or failed."""

    def __init__(
        self,
        row: PlannedRow,
        old: Attempt,
        new: Attempt,
        workspace: Workspace,
        held_to_old: str | None = None,
    ) -> None:
        """With `held_to_old`, a precision, the new side is always held to the old one's reference."""
        self.row, self.old, self.new, self.workspace = row, old, new, workspace
        self._settings, self._held_to_old = row.case.settings, held_to_old
        # Whether each side has a reference of its own.
        self.are_apart = not held_to_old and (
            self._settings.reference == "own" or self.changes_precision or self._draw_other_weights
        )
        if self._draw_other_weights:
            workspace.notes.append(
                "The two releases of torch make other weights, so each side is held to its own eager outputs."
            )
        self._references: dict[str, Reference] = {}
        # The old side's errors, where the new side is a later form of the same compiler.
        self._earlier: list[OutputCheck] = []
        if old.prepared and new.prepared and not self.are_apart:
            # The old side's reference says what is right where only the new graph branches.
            added = [each for each in new.prepared.checks if each.is_new and each not in old.prepared.checks]
            old.prepared = old.prepared.model_copy(update={"checks": [*old.prepared.checks, *added]})
        if held_to_old or not self._probe_as_one():
            for side in (old, new):
                if side.launch:
                    self._probe(side)
        if new.ready and old.launch and old.failure and old.failure.kind not in ("timeout", "cannot_start"):
            self._retry_old()

    def judge(self) -> Judgement:
        old, new = self.old, self.new
        if new.side.case is None:
            return Judgement("skipped", "The new side has no such case.")
        if new.ready is None:
            return self._judge_failure()
        if old.failure and old.failure.kind == "cannot_start":
            return Judgement("error", f"The old side {old.cause}")
        return self._judge_outputs()

    def reference_for(self, side: Attempt) -> Reference:
        if side.name not in self._references:
            old, new = self.old, self.new
            owner = side if self.are_apart or old.prepared is None else old
            heirs = [] if owner is not old else [old] if self.are_apart else [old, new]
            self._references[side.name] = find_reference(owner, heirs, self.limits_for(owner), self.workspace)
        return self._references[side.name]

    def limits_for(self, side: Attempt) -> Limits:
        """Returns a side's tolerances. They follow the old side's precision, so no change loosens its own."""
        owner = side if self.are_apart or self.old.prepared is None else self.old
        precision = owner.model.precision
        if self.changes_precision:
            precision = coarsest(precision, owner.model.graph_precision)
        fine = [] if self._held_to_old or self._settings.precision else owner.model.fine_outputs
        limits = Limits(
            self._held_to_old or precision, self._settings.tolerance, fine_outputs=frozenset(fine)
        )
        if side.side.variant.settings.allows_tf32:
            limits = limits.with_tf32()
        return limits.after(self._earlier) if side is self.new else limits

    def examine(self, launch: Launch, check: str | None) -> tuple[Probe | ChildError, bool]:
        """Runs another form of the new side on the timed inputs and `check`, and says if it is right."""
        order = self.order(self.new)
        checks = [each for each in order.checks if each.name == check or check in REPEATS]
        probe = self.workspace.probe_again(
            launch, Order(checks, repeats="long" if check in REPEATS else "none", census=True)
        )
        if isinstance(probe, ChildError) or not (reference := self.reference_for(self.new)).exists:
            return probe, isinstance(probe, Probe)
        findings = Findings(probe, reference, self.limits_for(self.new), {})
        return probe, not findings.allow_for_noise(self.workspace, findings.missed).missed

    @property
    def changes_precision(self) -> bool:
        old, new = self.old.prepared, self.new.prepared
        if old is None or new is None or {old.graph_precision, new.graph_precision} <= {"fp32", "fp64"}:
            return False
        rounds_more = new.coarse_weights > MORE_COARSE * old.coarse_weights + 1
        reaches_more = not set(old.fine_outputs) <= set(new.fine_outputs)
        return old.graph_precision != new.graph_precision or rounds_more or reaches_more

    @property
    def _draw_other_weights(self) -> bool:
        """Whether the same code gave other weights from the same seed, which is no fault of a release."""
        old, new = self.old.prepared, self.new.prepared
        if old is None or new is None:
            return False
        return old.digest == new.digest and old.made_by != new.made_by and old.weights != new.weights

    def order(self, side: Attempt) -> Order:
        row = self.row
        is_compared = row.must_differ or row.skips_identical or side.side.variant.settings.own_passes
        order = Order(census=True, files_used=is_compared)
        if self.new.launch is None:
            return order
        answered = {check.name for check in self.reference_for(side).checks}
        checks = [each for each in side.model.checks if each.name in answered]
        repeats: Repeats = "long" if side.model.scatters else "short"
        # A model may come with its dimensions pinned already.
        has_one_size = side.is_pinned or not (side.side.case and side.side.case.settings.dynamic)
        return dataclasses.replace(
            order,
            checks=[each for each in checks if each.kind != "size" or not has_one_size],
            repeats="none" if side.model.draws_at_random else repeats,
        )

    def _probe(self, side: Attempt, again: bool = False) -> None:
        assert side.launch is not None
        probe = (self.workspace.probe_again if again else self.workspace.probe)(side.launch, self.order(side))
        if isinstance(probe, ChildError):
            side.fail(probe)
        else:
            side.ready, side.failure = Ready(side.launch, probe), None

    def _probe_as_one(self) -> bool:
        """Checks only the new side, if one call shows that the old side is the same bytes."""
        old, new = self.old, self.new
        if not (old.launch and may_be_identical(self.row, old, new)):
            return False
        self._probe(new)
        if new.ready and isinstance(probe := self.workspace.probe(old.launch, Order(files_used=True)), Probe):
            old.ready = Ready(old.launch, probe)
            if are_identical(self.row, old, new):
                old.ready = Ready(old.launch, new.ready.probe)
                return True
        return False

    def _retry_old(self) -> None:
        """Probes the old side again, lest a failure that comes and goes pass for mended by the new side."""
        cause = self.old.cause
        self._probe(self.old, again=True)
        if self.old.ready:
            self.workspace.notes.append(f"The old side ran at the second try. At the first it {cause}")

    def _judge_outputs(self) -> Judgement:
        old, new = self.old, self.new
        reference = self.reference_for(new)
        old_failure = f"The old side {old.cause}" if old.failure else None
        if isinstance(reference.probe, ChildError) and not reference.exists:
            unchecked = "The outputs are unchecked, as the model does not run with optimisation off"
            if old_failure:
                return Judgement("fixed", f"{unchecked}. {old_failure}", doubt="unchecked")
            return Judgement("skipped", f"{unchecked}: {plain_cause(reference.probe)}", doubt="unchecked")
        judgement = self._judge_findings()
        if judgement.accuracy in ("passed", "fixed") and (blank := reference.blank_outputs()):
            return dataclasses.replace(judgement, accuracy="skipped", message=blank, doubt="unchecked")
        if judgement.accuracy == "passed" and old_failure:
            return dataclasses.replace(judgement, accuracy="fixed", message=old_failure)
        stand_in = "The runtime cannot run the untouched graph, so the old side is the reference."
        message = judgement.message or old_failure or (stand_in if reference.is_a_side else None)
        return dataclasses.replace(judgement, message=message)

    def _judge_findings(self) -> Judgement:
        has_old = self.old.ready is not None and self.reference_for(self.old).exists
        old = self._findings(self.old).allow_for_noise(self.workspace) if has_old else None
        is_a_change = self.row.between != "variants"
        if old and is_a_change and not self.changes_precision:
            self._earlier = old.all
        new = self._findings(self.new)
        new.allow_for_noise(self.workspace, new.missed - (old.missed if old else set()))
        verdicts = verdicts_by_check(old, new, self._settings.known_failure)
        failed = {check for check, (accuracy, _) in verdicts.items() if accuracy == "failed"}
        if old and failed and failed <= set(REPEATS):
            old = self._confirmed(self.old, old)
        elif not failed and any(accuracy == "fixed" for accuracy, _ in verdicts.values()):
            new = self._confirmed(self.new, new)
        is_comparable = is_a_change and not self.new.model.draws_at_random
        return judge_findings(old, new, self._settings.known_failure, is_comparable)

    def _findings(self, side: Attempt, probe: Probe | None = None) -> Findings:
        assert side.ready is not None
        timed = None if side.model.draws_at_random else side.outputs_after_timing
        later = {AFTER_TIMING: timed} if timed else {}
        return Findings(probe or side.ready.probe, self.reference_for(side), self.limits_for(side), later)

    def _confirmed(self, side: Attempt, findings: Findings) -> Findings:
        """Returns the findings of the first fresh process in which the side does worse, if there is one."""
        assert side.launch is not None
        order = self.order(side)
        order = Order(order.checks, repeats="none" if order.repeats == "none" else "long")
        for _ in range(CONFIRMATIONS):
            if isinstance(probe := self.workspace.probe_again(side.launch, order), Probe):
                again = self._findings(side, probe).allow_for_noise(self.workspace)
                if again.missed - findings.missed:
                    return again
        return findings

    def _judge_failure(self) -> Judgement:
        old, new = self.old, self.new
        assert new.failure is not None
        if new.prepared is None:
            return Judgement(
                "error", f"The {'new side' if old.prepared or new.cannot_start else 'model'} {new.cause}"
            )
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
        # A provider that takes no node is the variant's fault, and no bug that both builds have.
        is_misnamed = new.cannot_start or new.failure.command == "placement"
        if alike and self.row.between == "builds" and not is_misnamed:
            return Judgement("known", f"Both builds fail alike. The new one {new.cause}")
        return Judgement("error", f"Neither side runs. The new side {new.cause}")

    def _inputs_are_to_blame(self) -> bool:
        """Says whether even the untouched graph compiles, and then refuses the inputs that we made up."""
        new = self.new
        assert new.prepared is not None and new.failure is not None
        if not new.prepared.generated_inputs or (new.failure.kind, new.failure.command) != ("error", "run"):
            return False
        probe = self.workspace.probe(untouched(new, self.workspace))
        return isinstance(probe, ChildError) and (probe.kind, probe.command) == ("error", "run")
