"""What a row's tolerance line says."""

from fusewatch.app.tables import text
from fusewatch.db.document import Accuracy, Comparison, Loss, OutputCheck
from fusewatch.db.document.comparison import TIMED

OUTPUTS_NAMED = 3

_MEANING: dict[Accuracy, str] = {
    "passed": "within tolerance",
    "failed": "out of tolerance",
    "error": "no result to check",
    "known": "a known failure, not a regression",
    "fixed": "only the old side is out of tolerance or does not run",
    "unstable": "out of tolerance, but so is the reference against itself",
    "changed": "not the old side's outputs",
    "skipped": "unchecked",
}

_FAULT = {
    "values": "has other values",
    "nan": "has NaN or infinity in other places",
    "shape": "has another shape",
    "type": "has another type",
    "missing": "is missing",
}


def tolerance_sentence(row: Comparison) -> str:
    checks = row.outputs_old if row.accuracy == "fixed" else row.outputs
    missed = [check for check in checks if not check.passed]
    message = text.one_line(row.message or row.new.failure or row.old.failure or "")
    if message and row.accuracy == "error":
        return message
    parts = ["out of tolerance on both sides" if row.doubt == "wrong" else _MEANING[row.accuracy]]
    if row.accuracy == "passed" and len(row.checks) > 1:
        parts[0] += f" in {len(row.checks)} checks"
    parts += [_miss(check) for check in missed[:OUTPUTS_NAMED]]
    if len(missed) > OUTPUTS_NAMED:
        parts.append(f"and {text.count(len(missed) - OUTPUTS_NAMED, 'more output')}")
    if row.loss:
        parts.append(_loss(row.loss))
    sentence = text.one_line("; ".join(parts))
    # The message comes last, since it may be a whole sentence, a user's phrase or a runtime's error.
    return sentence + (". " if message[0].isupper() else "; ") + message if message else sentence


def _miss(check: OutputCheck) -> str:
    fault = check.fault or "values"
    where = "" if check.check in (None, TIMED) else f"with {check.check}, "
    if fault == "error":
        return f"{where}it does not run ({check.detail})"
    figures = _figures(check) if fault == "values" else []
    if check.detail:
        figures.append(check.detail)
    off = fault == "values" and check.max_abs_error is not None
    how = f"is off by up to {check.max_abs_error:.3g}" if off else _FAULT[fault]
    return f"{where}output {check.name} {how}" + (f" ({', '.join(figures)})" if figures else "")


def _loss(loss: Loss) -> str:
    other = "the unconverted model" if loss.against == "source" else "the old side"
    if loss.relative_error is None:
        return f"output {loss.output} has NaN or infinity, or {other} has only zeros there"
    cosine = "" if loss.cosine is None else f", at a cosine of {loss.cosine:.4f}"
    return f"output {loss.output} lies {100 * loss.relative_error:.3g}% from that of {other}{cosine}"


def _figures(check: OutputCheck) -> list[str]:
    figures = []
    if check.element_error is not None:
        times = f"{check.element_error:,.0f}" if check.element_error >= 100 else f"{check.element_error:.3g}"
        figures.append(f"worst element at {times} times its limit")
    if (limit := check.relative_limit) and (check.relative_error or 0) > limit:
        figures.append(f"relative error {check.relative_error:.3g} against a limit of {limit:.3g}")
    elif check.rms_error is not None and check.rms_limit is not None:
        figures.append(f"RMS error {check.rms_error:.3g} against a limit of {check.rms_limit:g}")
    return figures
