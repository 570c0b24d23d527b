"""What a row's verdict must add where its sides' models differ: in nodes, in weights or in precision."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from fusewatch.db.document import Loss, OutputCheck
from fusewatch.db.document.comparison import TIMED, tolerance_used
from fusewatch.runner.accuracy.tolerance import QUANTISED, coarsest
from fusewatch.runner.accuracy.verdict import loss_of, size_of
from fusewatch.runner.measure.checking import Checker
from fusewatch.runner.measure.findings import Findings, Judgement, judge_findings
from fusewatch.runner.measure.probing import Order, Probe
from fusewatch.runner.measure.reference import untouched
from fusewatch.runner.measure.sides import attempt
from fusewatch.runner.prepare.check_inputs import POSITIVE_VALUES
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
    """Checks a changed model as written, since this compiler's rewrites may hide its fault."""
    old, new, workspace = checker.old, checker.new, checker.workspace
    reference = checker.reference_for(new)
    if compiled.accuracy != "passed" or old.model.is_same_model(new.model) or reference.is_a_side:
        return compiled
    probe = workspace.probe(untouched(new, workspace), Order(checker.order(new).checks))
    if isinstance(probe, ChildError):
        return compiled
    findings = Findings(probe, reference, checker.limits_for(new), {})
    if not findings.allow_for_noise(workspace, findings.missed).missed:
        return compiled
    message = "That is the new model with optimisation off. As compiled here, it gives the old outputs."
    judgement = judge_findings(None, findings, checker.row.case.settings.known_failure, is_a_change=True)
    return replace(judgement, message=judgement.message or message)


def _against_old(checker: Checker, own: Judgement) -> Judgement:
    """Judges how the sides differ from each other, once each is right by its own reference."""
    old, new = checker.old, checker.new
    is_same_model = old.model.is_same_model(new.model)
    if not (is_same_model or checker.changes_precision or checker.row.reports_changed_outputs):
        return own
    precision = coarsest(*(checker.limits_for(side).precision for side in (old, new)))
    if [each.digest for each in old.model.checks] != [
        each.digest for each in new.model.checks if not each.is_new
    ]:
        new = attempt("new", new.side, checker.workspace, old.prepared)
    held = Checker(checker.row, replace(old), replace(new), checker.workspace, precision)
    between = held.judge()
    if checker.changes_precision:
        return _change_of_precision(checker, own, held, between)
    if between.accuracy not in ("failed", "error"):
        return between if own.accuracy == "skipped" else own
    if is_same_model:
        return between
    message = "The model is not the old side's, and gives other outputs."
    return replace(own, accuracy="changed", message=message, doubt="changed", loss=_loss_against_old(held))


def _change_of_precision(checker: Checker, own: Judgement, held: Checker, between: Judgement) -> Judgement:
    """Judges a row whose sides differ in precision.

    `held` holds the new side to the old one's reference at the coarser precision, and gave `between`.
    """
    old, new, settings = checker.old, checker.new, checker.row.case.settings
    precision, loss = held.limits_for(held.new).precision, _loss_against_old(held)
    before, after = old.model.graph_precision, new.model.graph_precision
    change = f"from {before} to {after}" + " in more places" * (before == after)
    is_converted = old.side.variant.settings.convert != new.side.variant.settings.convert
    if between.accuracy == "passed" and settings.precision == precision and not is_converted:
        return replace(own, loss=loss)
    out = [each for each in between.new if not (each.passed or each.unstable or _is_only_cast(each))]
    if (out or between.accuracy == "error") and settings.reference != "own":
        is_excused = is_converted or (precision in QUANTISED and _is_plausibly_quantised(held))
        varying = _of_varying_shape(held)
        if not (
            out
            and is_excused
            and all(each.fault == "values" or (each.fault, each.name) in varying for each in out)
        ):
            unexplained = f"Going {change} does not explain that."
            if precision in QUANTISED and new.model.generated_inputs:
                unexplained += " If the model was calibrated on other values, set `ranges` or `inputs`."
            return replace(between, message=between.message or unexplained, loss=loss)
    return replace(
        own, accuracy="changed", message=f"The precision goes {change}.", doubt="changed", loss=loss
    )


def _is_only_cast(check: OutputCheck) -> bool:
    """Says whether an output has another type of float, and the right values."""
    return check.fault == "type" and check.relative_limit is not None and (tolerance_used([check]) or 0) <= 1


def _is_plausibly_quantised(held: Checker) -> bool:
    """Says whether the loss is small enough for quantisation, on the usual inputs or on positive ones.

    Many models are calibrated on pixels between 0 and 1, and saturate on other values.
    """
    losses = (_loss_against_old(held), _loss_against_old(held, [POSITIVE_VALUES]))
    return any(loss and size_of(loss) <= MOST_QUANTISATION_LOSS for loss in losses)


def _of_varying_shape(held: Checker) -> set[tuple[str | None, str]]:
    """Returns the faults of shape that other values alone can cause, as in a list of detections."""
    reference = held.reference_for(held.new)
    if not reference.exists:
        return set()
    shapes = {name: tensor.shape for name, tensor in reference.outputs().items()}
    others = (reference.outputs(check.name) for check in reference.checks if check.kind == "values")
    return {
        ("shape", name) for outputs in others for name in outputs if outputs[name].shape != shapes.get(name)
    }


def _loss_against_old(held: Checker, checks: Sequence[str] = ()) -> Loss | None:
    """Returns the largest loss on `checks`: by default the timed inputs, and other sizes or padding."""
    if held.new.ready is None or not (reference := held.reference_for(held.new)).exists:
        return None
    probe = held.new.ready.probe
    usual = [TIMED, *(each.name for each in reference.checks if each.kind != "values" and not each.repadded)]
    ran = filter(probe.ran, checks or usual)
    losses = (loss_of(probe.outputs(name), reference.outputs(name), "old") for name in ran)
    return max(filter(None, losses), key=size_of, default=None)


def _loss_by_conversion(checker: Checker) -> Loss | None:
    new, workspace = checker.new, checker.workspace
    assert new.ready is not None and new.side.case is not None
    if new.side.case.settings.convert or new.side.variant.settings.convert:
        with contextlib.suppress(ChildError):
            source = workspace.prepare_unconverted(new.side.case, new.model)
            probe = workspace.probe(workspace.reference_launch(new.side.build, new.side.variant, source))
            if isinstance(probe, Probe):
                return loss_of(new.ready.probe.outputs(), probe.outputs(), "source")
    return None
