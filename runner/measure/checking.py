"""Runs both sides of a row through the checks, and gives the accuracy verdict."""

import contextlib
import dataclasses
from dataclasses import dataclass, field

import numpy as np

from fusewatch.db.document import Accuracy, Doubt, Loss, OutputCheck
from fusewatch.db.document.comparison import TIMED, tolerance_used
from fusewatch.runner.accuracy.loss import loss_of, size_of
from fusewatch.runner.accuracy.tolerance import (
    QUANTISED,
    Limits,
    check_outputs,
    coarsest,
    outputs_with_new_nans,
)
from fusewatch.runner.accuracy.verdict import judge_outputs
from fusewatch.runner.measure.findings import Findings
from fusewatch.runner.measure.plan import PlannedRow
from fusewatch.runner.measure.probing import AFTER_TIMING, LATER, REPEATS, Order, Probe
from fusewatch.runner.measure.reference import Reference, find_reference, untouched
from fusewatch.runner.measure.sides import Attempt, Ready, attempt
from fusewatch.runner.measure.workbench import Workbench
from fusewatch.runner.prepare.prepared import Prepared
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.worker.onnx_runtime_internals import plain_cause

# Fresh processes in which a side must pass again before it counts as mended, or as free of the other's race.
CONFIRMATIONS = 2
# No quantisation that anybody means leaves an output further than this from the old one, as a relative error.
MOST_QUANTISATION_LOSS = 0.7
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


class Checker:
    """Making one probes the sides, which leaves each `ready` or failed."""

    def __init__(
        self, row: PlannedRow, old: Attempt, new: Attempt, bench: Workbench, held_to_old: str | None = None
    ) -> None:
        """With `held_to_old`, a precision, the new side is always held to the old one's reference."""
        self._row, self._old, self._new, self._bench = row, old, new, bench
        self._settings, self._held_to_old = row.case.settings, held_to_old
        self._are_apart = not held_to_old and (self._settings.reference == "own" or self._changes_precision)
        self._references: dict[str, Reference] = {}
        # The old side's errors, where the new side is a later form of the same compiler.
        self._earlier: list[OutputCheck] = []
        for side in (old, new):
            if side.launch:
                self._probe(side)
        if new.ready and old.launch and old.failure and old.failure.kind not in ("timeout", "cannot_start"):
            self._retry_old()

    def judge(self) -> Judgement:
        old, new = self._old, self._new
        if new.side.case is None:
            return Judgement("skipped", "The new side has no such case.")
        if new.ready is None:
            return self._judge_failure()
        if old.failure and old.failure.kind == "cannot_start":
            return Judgement("error", f"The old side {old.cause}")
        judgement = self._judge_outputs()
        if self._are_apart and old.prepared and judgement.accuracy != "failed":
            judgement = self._judge_against_old(judgement)
        elif judgement.accuracy == "passed":
            judgement = self._judge_new_graph() or judgement
        if judgement.loss is None and not self._held_to_old:
            judgement = dataclasses.replace(judgement, loss=self._loss_by_conversion())
        return judgement

    def reference_for(self, side: Attempt) -> Reference:
        if side.name not in self._references:
            old, new = self._old, self._new
            owner = side if self._are_apart or old.prepared is None else old
            heirs = [] if self._are_apart or owner is not old else [old, new]
            if self._are_apart and side is old:
                heirs = [old]
            self._references[side.name] = find_reference(owner, heirs, self.limits_for(owner), self._bench)
        return self._references[side.name]

    def limits_for(self, side: Attempt) -> Limits:
        """Those of the old side's precision, so that no change loosens its own."""
        owner = side if self._are_apart or self._old.prepared is None else self._old
        assert owner.prepared is not None
        precision = owner.prepared.precision
        if self._changes_precision:
            precision = coarsest(precision, owner.prepared.graph_precision)
        limits = Limits(self._held_to_old or precision, self._settings.tolerance)
        return limits.after(self._earlier) if side is self._new else limits

    def examine(self, launch: Launch, check: str | None) -> tuple[Probe | ChildError, bool]:
        """Runs another form of the new side on the timed inputs and `check`, and says if it is right."""
        order = self._order(self._new)
        checks = [each for each in order.checks if each.name == check or check in REPEATS]
        probe = self._bench.probe_again(
            launch, Order(checks, repeats="long" if check in REPEATS else "none", census=True)
        )
        if isinstance(probe, ChildError) or not (reference := self.reference_for(self._new)).exists:
            return probe, isinstance(probe, Probe)
        findings = Findings(probe, reference, self.limits_for(self._new), {})
        return probe, not findings.allow_for_noise(self._bench, findings.missed).missed

    @property
    def _changes_precision(self) -> bool:
        precisions = {side.prepared.graph_precision for side in (self._old, self._new) if side.prepared}
        return len(precisions) > 1 and precisions != {"fp32", "fp64"}

    def _order(self, side: Attempt) -> Order:
        assert side.prepared is not None
        order = Order(census=True, files_used=self._row.must_differ)
        if self._new.launch is None:
            return order
        answered = {check.name for check in self.reference_for(side).checks}
        checks = [each for each in side.prepared.checks if each.name in answered]
        return dataclasses.replace(
            order,
            checks=[each for each in checks if each.kind != "size" or not side.is_pinned],
            repeats="none"
            if side.prepared.draws_at_random
            else "long"
            if side.prepared.scatters
            else "short",
        )

    def _probe(self, side: Attempt, again: bool = False) -> None:
        assert side.launch is not None
        probe = (self._bench.probe_again if again else self._bench.probe)(side.launch, self._order(side))
        if isinstance(probe, ChildError):
            side.fail(probe)
        else:
            side.ready, side.failure = Ready(side.launch, probe), None

    def _retry_old(self) -> None:
        """A failure that comes and goes has not been mended by the new side."""
        cause = self._old.cause
        self._probe(self._old, again=True)
        if self._old.ready:
            self._bench.notes.append(f"The old side ran at the second try. At the first it {cause}")

    def _judge_outputs(self) -> Judgement:
        old, new = self._old, self._new
        reference = self.reference_for(new)
        old_failure = f"The old side {old.cause}" if old.failure else None
        if isinstance(reference.probe, ChildError) and not reference.exists:
            unchecked = "The outputs are unchecked, as the model does not run with optimisation off"
            if old_failure:
                return Judgement("fixed", f"{unchecked}. {old_failure}", doubt="unchecked")
            return Judgement("skipped", f"{unchecked}: {plain_cause(reference.probe)}", doubt="unchecked")
        judgement = self._judge_findings()
        if judgement.accuracy in ("passed", "fixed") and (blank := _blank_outputs(reference)):
            return dataclasses.replace(judgement, accuracy="skipped", message=blank, doubt="unchecked")
        if judgement.accuracy == "passed" and old_failure:
            return dataclasses.replace(judgement, accuracy="fixed", message=old_failure)
        stand_in = "The runtime cannot run the untouched graph, so the old side is the reference."
        message = judgement.message or old_failure or (stand_in if reference.is_a_side else None)
        return dataclasses.replace(judgement, message=message)

    def _judge_findings(self) -> Judgement:
        has_old = self._old.ready is not None and self.reference_for(self._old).exists
        old = self._findings(self._old).allow_for_noise(self._bench) if has_old else None
        if old and self._row.between != "variants" and not self._changes_precision:
            self._earlier = old.all
        new = self._findings(self._new)
        new.allow_for_noise(self._bench, new.missed - (old.missed if old else set()))
        verdicts = self._verdicts(old, new)
        failed = {check for check, (accuracy, _) in verdicts.items() if accuracy == "failed"}
        if old and failed and failed <= set(REPEATS):
            old = self._confirmed(self._old, old)
        elif not failed and any(accuracy == "fixed" for accuracy, _ in verdicts.values()):
            new = self._confirmed(self._new, new)
        verdicts = self._verdicts(old, new)
        checks = sorted(
            verdicts, key=lambda name: (_GRAVEST_FIRST.index(verdicts[name][0]), name not in _TELLING)
        )
        accuracy, message = verdicts[checks[0]]
        if accuracy == "unstable" and self._is_out_as_before(old, new):
            accuracy, message = "known", f"Both sides give the same outputs. {message}"
        doubt: Doubt | None = "unstable" if accuracy == "unstable" else None
        if (
            accuracy == "known"
            and self._settings.known_failure is None
            and not self._is_out_as_before(old, new)
        ):
            doubt = "wrong"
        return Judgement(accuracy, message, _worst(old, checks), _worst(new, checks), list(verdicts), doubt)

    def _findings(self, side: Attempt, probe: Probe | None = None) -> Findings:
        assert side.ready is not None and side.prepared is not None
        timed = side.rounds[0].outputs if side.rounds and not side.prepared.draws_at_random else None
        later = {AFTER_TIMING: timed} if timed else {}
        return Findings(probe or side.ready.probe, self.reference_for(side), self.limits_for(side), later)

    def _confirmed(self, side: Attempt, findings: Findings) -> Findings:
        """The findings of the first fresh process in which the side does worse, if there is one."""
        assert side.launch is not None
        order = self._order(side)
        order = Order(order.checks, repeats="none" if order.repeats == "none" else "long")
        for _ in range(CONFIRMATIONS):
            if isinstance(probe := self._bench.probe_again(side.launch, order), Probe):
                again = self._findings(side, probe).allow_for_noise(self._bench)
                if again.missed - findings.missed:
                    return again
        return findings

    def _verdicts(self, old: Findings | None, new: Findings) -> dict[str, tuple[Accuracy, str | None]]:
        verdicts = {}
        # A fault that comes and goes need not show on the same check for both sides.
        racing = [
            each
            for check in REPEATS
            for each in (old.by_check.get(check, []) if old else [])
            if not each.passed
        ]
        for check, found in new.by_check.items():
            before = old.by_check.get(check, []) if old else []
            new_nans: set[str] = set()
            if any(not each.passed and each.fault != "error" for each in found):
                outputs = old.outputs(check) if old else {}
                new_nans = outputs_with_new_nans(new.outputs(check), outputs, new.reference.outputs(check))
            if check in REPEATS and old and not any(missed[0] == TIMED for missed in old.missed):
                # How far such a fault goes is a matter of chance too.
                names = {each.name for each in racing if each.fault == "values"}
                before = [*before, *(each for each in found if each.name in names and each.fault == "values")]
            verdicts[check] = judge_outputs(before, found, self._settings.known_failure, new_nans)
        return verdicts

    def _is_out_as_before(self, old: Findings | None, new: Findings) -> bool:
        """Whether a change left what is out as it was. Two variants are no change to clear."""
        return (
            old is not None
            and self._row.between != "variants"
            and new.by_check.keys() <= old.by_check.keys()
            and all(
                each.passed
                for check, found in new.by_check.items()
                if any(not each.passed and each.fault != "error" for each in found)
                for each in check_outputs(new.outputs(check), old.outputs(check), new.limits)
            )
            and new.missed <= old.missed
        )

    def _judge_new_graph(self) -> Judgement | None:
        """A changed model must be right as written, even where this compiler's rewrites hide its fault."""
        old, new, reference = self._old, self._new, self.reference_for(self._new)
        if old.prepared is None or old.prepared.digest == _of(new).digest or reference.is_a_side:
            return None
        probe = self._bench.probe(untouched(new, self._bench), Order(self._order(new).checks))
        if isinstance(probe, ChildError):
            return None
        findings = Findings(probe, reference, self.limits_for(new), {})
        if not (missed := findings.allow_for_noise(self._bench, findings.missed).missed):
            return None
        checks = sorted(findings.by_check, key=lambda name: name not in dict(missed))
        message = "That is the new model with optimisation off. As compiled here, it gives the old outputs."
        return Judgement("failed", message, new=_worst(findings, checks), checks=checks)

    def _judge_against_old(self, own: Judgement) -> Judgement:
        """Each side is right by its own reference. What remains is how the two differ."""
        old, new, settings = self._old, self._new, self._settings
        assert old.prepared is not None and new.prepared is not None
        is_same_model = old.prepared.digest == new.prepared.digest
        if not (is_same_model or self._changes_precision or self._row.reports_changed_outputs):
            return own
        if [each.digest for each in old.prepared.checks] != [each.digest for each in new.prepared.checks]:
            new = attempt("new", new.side, self._bench, old.prepared)
        precision = coarsest(self.limits_for(old).precision, self.limits_for(self._new).precision)
        held = Checker(self._row, dataclasses.replace(old), dataclasses.replace(new), self._bench, precision)
        between = held.judge()
        differs = between.accuracy in ("failed", "error")
        if is_same_model:
            return between if differs or (own.doubt == "unchecked" and own.accuracy == "skipped") else own
        if not self._changes_precision and not differs:
            return own
        loss = held._loss_against_old()
        if not self._changes_precision:
            changed = "The model is not the old side's, and gives other outputs."
            return dataclasses.replace(own, accuracy="changed", message=changed, doubt="changed", loss=loss)
        before, after = (_of(side).graph_precision for side in (old, self._new))
        is_converted = old.side.variant.settings.convert != new.side.variant.settings.convert
        if between.accuracy == "passed" and settings.precision == precision and not is_converted:
            return dataclasses.replace(own, loss=loss)
        is_plausible = precision in QUANTISED and loss is not None and size_of(loss) <= MOST_QUANTISATION_LOSS
        only_values = all(each.passed or each.unstable or each.fault == "values" for each in between.new)
        if differs and settings.reference != "own" and not (only_values and (is_converted or is_plausible)):
            message = f"Going from {before} to {after} does not explain that."
            return dataclasses.replace(between, message=between.message or message, loss=loss)
        message = f"The precision goes from {before} to {after}."
        return dataclasses.replace(own, accuracy="changed", message=message, doubt="changed", loss=loss)

    def _loss_against_old(self) -> Loss | None:
        """The largest on the inputs that are like the timed ones, and on those of another size."""
        if self._new.ready is None or not (reference := self.reference_for(self._new)).exists:
            return None
        probe = self._new.ready.probe
        usual = [each.name for each in reference.checks if each.kind != "values" and not each.repadded]
        losses = (
            loss_of(probe.outputs(name), reference.outputs(name), "old")
            for name in (TIMED, *usual)
            if probe.ran(name)
        )
        return max(filter(None, losses), key=size_of, default=None)

    def _loss_by_conversion(self) -> Loss | None:
        new = self._new
        assert new.ready is not None and new.side.case is not None
        if not (new.side.case.settings.convert or new.side.variant.settings.convert):
            return None
        with contextlib.suppress(ChildError):
            source = self._bench.prepare_unconverted(new.side.case, _of(new))
            probe = self._bench.probe(self._bench.reference_launch(new.side.build, new.side.variant, source))
            if isinstance(probe, Probe):
                return loss_of(new.ready.probe.outputs(), probe.outputs(), "source")
        return None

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
        probe = self._bench.probe(untouched(new, self._bench))
        return isinstance(probe, ChildError) and (probe.kind, probe.command) == ("error", "run")


def _of(side: Attempt) -> Prepared:
    assert side.prepared is not None
    return side.prepared


def _worst(findings: Findings | None, checks: list[str]) -> list[OutputCheck]:
    """For each output, the first of `checks` on which it is out, or else the one nearest its limit."""
    worst: dict[str, OutputCheck] = {}
    for each in (each for check in checks for each in (findings.by_check.get(check, []) if findings else [])):
        known = worst.setdefault(each.name, each)
        if known.passed and (
            not each.passed or (tolerance_used([each]) or 0) > (tolerance_used([known]) or 0)
        ):
            worst[each.name] = each
    return list(worst.values())


def _blank_outputs(reference: Reference) -> str | None:
    """Says why agreeing with this reference shows nothing, if it does not."""
    finite: dict[str, bool] = {}
    for check in (TIMED, *(each.name for each in reference.checks)):
        for name, tensor in reference.outputs(check).items():
            if tensor.size:
                finite[name] = finite.get(name) or tensor.dtype.kind != "f" or bool(np.isfinite(tensor).any())
        if finite and all(finite.values()):
            return None
    if not finite:
        return "The reference gives no value: its outputs are empty or absent on every input."
    name = next(name for name in finite if not finite[name])
    return (
        f"Output {name} is unchecked: the reference has only NaN or infinity there. Set `ranges` or `inputs`."
    )
