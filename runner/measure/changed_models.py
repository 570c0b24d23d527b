"""What a row's verdict must add where its sides' models differ: in nodes, in weights or in precision."""

import contextlib
from dataclasses import replace

from fusewatch.db.document import Loss
from fusewatch.db.document.comparison import TIMED
from fusewatch.runner.accuracy.loss import loss_of, size_of
from fusewatch.runner.accuracy.tolerance import QUANTISED, coarsest
from fusewatch.runner.measure.checking import Checker
from fusewatch.runner.measure.findings import Findings
from fusewatch.runner.measure.judgement import Judgement, judge_findings
from fusewatch.runner.measure.probing import Order, Probe
from fusewatch.runner.measure.reference import untouched
from fusewatch.runner.measure.sides import attempt
from fusewatch.runner.processes.child import ChildError

# No quantisation that anybody means leaves an output further than this from the old one, as a relative error.
MOST_QUANTISATION_LOSS = 0.7


def judge_row(checker: Checker) -> Judgement:
    judgement = checker.judge()
    if checker.new.ready is None or judgement.accuracy == "error":
        return judgement
    if checker.old.prepared and judgement.accuracy != "failed":
        judgement = (_against_old if checker.are_apart else _as_written)(checker, judgement)
    return replace(judgement, loss=judgement.loss or _loss_by_conversion(checker))


def _as_written(checker: Checker, compiled: Judgement) -> Judgement:
    """A changed model must be right as written, even where this compiler's rewrites hide its fault."""
    old, new, bench, reference = checker.old, checker.new, checker.bench, checker.reference_for(checker.new)
    if compiled.accuracy != "passed" or old.model.digest == new.model.digest or reference.is_a_side:
        return compiled
    probe = bench.probe(untouched(new, bench), Order(checker.order(new).checks))
    if isinstance(probe, ChildError):
        return compiled
    findings = Findings(probe, reference, checker.limits_for(new), {})
    if not findings.allow_for_noise(bench, findings.missed).missed:
        return compiled
    message = "That is the new model with optimisation off. As compiled here, it gives the old outputs."
    judgement = judge_findings(None, findings, checker.row.case.settings.known_failure, is_a_change=True)
    return replace(judgement, message=judgement.message or message)


def _against_old(checker: Checker, own: Judgement) -> Judgement:
    """Each side is right by its own reference. What remains is how the two differ."""
    old, new = checker.old, checker.new
    is_same_model = old.model.digest == new.model.digest
    if not (is_same_model or checker.changes_precision or checker.row.reports_changed_outputs):
        return own
    precision = coarsest(*(checker.limits_for(side).precision for side in (old, new)))
    if [each.digest for each in old.model.checks] != [each.digest for each in new.model.checks]:
        new = attempt("new", new.side, checker.bench, old.prepared)
    held = Checker(checker.row, replace(old), replace(new), checker.bench, precision)
    between = held.judge()
    if checker.changes_precision:
        return _change_of_precision(checker, own, replace(between, loss=_loss_against_old(held)), precision)
    if between.accuracy not in ("failed", "error"):
        return between if own.accuracy == "skipped" else own
    if is_same_model:
        return between
    message = "The model is not the old side's, and gives other outputs."
    return replace(own, accuracy="changed", message=message, doubt="changed", loss=_loss_against_old(held))


def _change_of_precision(checker: Checker, own: Judgement, between: Judgement, precision: str) -> Judgement:
    """`between` holds the new side to the old one's reference, within the limits of `precision`."""
    old, new, settings, loss = checker.old, checker.new, checker.row.case.settings, between.loss
    change = f"from {old.model.graph_precision} to {new.model.graph_precision}"
    is_converted = old.side.variant.settings.convert != new.side.variant.settings.convert
    if between.accuracy == "passed" and settings.precision == precision and not is_converted:
        return replace(own, loss=loss)
    if between.accuracy in ("failed", "error") and settings.reference != "own":
        is_plausible = precision in QUANTISED and loss is not None and size_of(loss) <= MOST_QUANTISATION_LOSS
        only_values = all(each.passed or each.unstable or each.fault == "values" for each in between.new)
        if not (only_values and (is_converted or is_plausible)):
            return replace(between, message=between.message or f"Going {change} does not explain that.")
    return replace(
        own, accuracy="changed", message=f"The precision goes {change}.", doubt="changed", loss=loss
    )


def _loss_against_old(held: Checker) -> Loss | None:
    """The largest on the inputs that are like the timed ones, and on those of another size."""
    if held.new.ready is None or not (reference := held.reference_for(held.new)).exists:
        return None
    probe = held.new.ready.probe
    usual = [TIMED, *(each.name for each in reference.checks if each.kind != "values" and not each.repadded)]
    losses = (
        loss_of(probe.outputs(name), reference.outputs(name), "old") for name in usual if probe.ran(name)
    )
    return max(filter(None, losses), key=size_of, default=None)


def _loss_by_conversion(checker: Checker) -> Loss | None:
    new, bench = checker.new, checker.bench
    assert new.ready is not None and new.side.case is not None
    if new.side.case.settings.convert or new.side.variant.settings.convert:
        with contextlib.suppress(ChildError):
            source = bench.prepare_unconverted(new.side.case, new.model)
            probe = bench.probe(bench.reference_launch(new.side.build, new.side.variant, source))
            if isinstance(probe, Probe):
                return loss_of(new.ready.probe.outputs(), probe.outputs(), "source")
    return None
