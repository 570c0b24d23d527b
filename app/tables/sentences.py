"""The sentences around a table: its setting, its cautions, and each row's tolerance line."""

import re
from collections import Counter
from itertools import pairwise
from statistics import geometric_mean

from fusewatch.app.tables import text
from fusewatch.app.tables.marks import (
    ACCEPTED,
    ACCURACY,
    NOT_DOWNLOADED,
    NOT_MEASURED,
    SPEED,
    UNGATED,
    compare_status,
    speed_status,
)
from fusewatch.db.document import Accuracy, Comparison, Loss, OutputCheck, Result, Run
from fusewatch.db.document.comparison import NO_BUILD, TIMED
from fusewatch.db.document.metrics import RATE, TAIL_LATENCY, MetricChange, metric_named
from fusewatch.runner.reasons import duration

NAMES_SHOWN = 8
CASES_NAMED = 2
_PLAIN_NAME = re.compile(r"[\w.-]{1,40}", re.ASCII)

OUTPUTS_NAMED = 3
NO_RATE = "with no rate"
# From here on, a factor is easier to read than a percentage.
TENFOLD_PCT = 900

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


def setting(run: Run) -> list[str]:
    """What was measured, where and when."""
    what = [
        run.zoo and f"zoo {run.zoo}",
        run.filter and f"cases matching {run.filter}",
        run.pull_request and run.pull_request.number and f"pull request {run.pull_request.number}",
        run.commit and f"commit {text.short_commit(run.commit)}",
        run.commit_title and f'"{run.commit_title}"',
        run.started_at and f"started {text.moment(run.started_at)}",
    ]
    counts = sorted({count for count in (run.threads, *(row.threads for row in run.rows)) if count})
    threads = " and ".join([*map(str, counts[:-1]), text.count(counts[-1], "thread")]) if counts else None
    where = [threads, _machines(run)]
    lines = [", ".join(part for part in parts if part) for parts in (what, where)]
    return [text.one_line(text.capitalised(line)) for line in lines if line]


def _machines(run: Run) -> str:
    """Those that measured the rows: shards and the workers of a cluster may differ."""
    machines = [machine for _, machine in run.rows_with_machines()] or [run.machine]
    names = dict.fromkeys(", ".join(filter(None, (each.cpu, each.device))) for each in machines)
    return text.first_few([name for name in names if name], NAMES_SHOWN, "; ")


def cautions(run: Run) -> list[str]:
    lines = []
    # A comparison of two stored runs names the cases that one of them lacks.
    is_explained = any(row.unmeasured == "absent" for row in run.rows)
    if (not run.complete or run.state != "finished") and not is_explained:
        opening = {"running": "Still running", "interrupted": "Interrupted", "finished": "Incomplete"}
        lines.append(f"{opening[run.state]}: {_progress(run)}.")
    if not run.paired and run.kind != "import":
        lines.append("Not paired: the sides were not timed in turns, so a diff may be the machine's drift.")
    return lines + [text.one_line(note) for note in run.notes]


def _progress(run: Run) -> str:
    planned = sum(shard.planned_rows for shard in run.shards)
    rows = text.count(len(run.rows), "row")
    if planned > len(run.rows):
        rows = f"{len(run.rows):,} of {text.count(planned, 'row')}"
    shards = f", from {len(run.shards)} of {run.shard_count} shards" if run.shard_count > 1 else ""
    return f"the table holds {rows}{shards}{_absent_shards(run)}"


def _absent_shards(run: Run) -> str:
    if run.shard_count == 1:
        return ""
    # As ranges, which are few however many shards an uploaded run claims to have.
    edges = [0, *sorted(shard.index for shard in run.shards), run.shard_count + 1]
    gaps = [(before + 1, after - 1) for before, after in pairwise(edges) if after - before > 1]
    named = {
        "Missing": [str(first) if first == last else f"{first}–{last}" for first, last in gaps],
        "Interrupted": [str(shard.index) for shard in run.shards if shard.state == "interrupted"],
    }
    return "".join(
        f". {word} shards: {text.first_few(names, NAMES_SHOWN)}" for word, names in named.items() if names
    )


def pair_title(row: Comparison) -> str:
    if row.between == "models":
        return "new model against old model"
    if row.old.build == NO_BUILD:
        return text.inert(f"{_short_build(row.new)} alone, {row.new.variant}")
    if row.new.variant != row.old.variant:
        return text.inert(f"{row.new.variant} against {row.old.variant}")
    return text.inert(f"{_short_build(row.new)} against {_short_build(row.old)}, {row.new.variant}")


def _short_build(result: Result) -> str:
    kind, _, name = result.build.partition(":")
    return f"git:{text.short_commit(name)}" if kind == "git" and name == result.commit else result.build


def side(results: list[Result]) -> str:
    """One side of a table. A row that never started does not know its runtime, so all are asked."""
    runtimes = dict.fromkeys(result.runtime for result in results if result.runtime)
    hashes = dict.fromkeys(result.commit for result in results if result.commit)
    commits = dict.fromkeys(f"commit {text.short_commit(commit)}" for commit in hashes)
    return text.inert(", ".join([results[0].variant, *runtimes, f"build {results[0].build}", *commits]))


def units(rows: list[Comparison]) -> str:
    low, high = min(row.threshold_pct for row in rows), max(row.threshold_pct for row in rows)
    threshold = f"{low:g}%" if low == high else f"{low:g}% to {high:g}%, by case"
    return f"Rates are samples per second. The threshold is {threshold}."


def cost_change(name: str, change: MetricChange) -> str:
    metric = metric_named(name)
    if change.new is None:
        return f"{text.one_line(metric.label)} is no longer reported"
    old, new = (metric.spell(value or 0) for value in (change.old, change.new))
    sentence = f"{text.one_line(metric.label)} went from {old} to {new} {text.inert(change.unit)}".rstrip()
    # A percentage of next to nothing says nothing.
    if change.diff_pct is None or (change.old or 0) < metric.floor:
        return sentence
    diff = text.diff(change.diff_pct)
    interval = text.interval(change.low_pct, change.high_pct, change.threshold_pct)
    if change.diff_pct >= TENFOLD_PCT:
        diff = f"{_factor(change.diff_pct)} times as much"
        interval = f"{_factor(change.low_pct)} to {_factor(change.high_pct)}"
    figures = [f"95% interval {interval}"] * (change.low_pct != change.high_pct)
    figures.append(f"threshold {change.threshold_pct or 0:g}%")
    return f"{sentence}, {diff} ({', '.join(figures)})"


def _factor(percent: float | None) -> str:
    if percent is None:
        return text.UNKNOWN
    factor = 1 + percent / 100
    return f"{factor:,.{0 if factor >= 100 else 1}f}"


def latency(row: Comparison) -> str | None:
    """The median call and the tail, where both sides have them."""
    tail = row.metrics.get(TAIL_LATENCY.name)
    if not (tail and tail.old and tail.new and row.old.p50_ms and row.new.p50_ms):
        return None
    return (
        f"The median call (p50) went from {duration(row.old.p50_ms)} to {duration(row.new.p50_ms)}, "
        f"and the tail (p99) from {duration(tail.old)} to {duration(tail.new)}."
    )


def untimed(rows: list[Comparison]) -> list[str]:
    if not (number := sum(row.identical for row in rows)):
        return []
    which = "every row" if number == len(rows) else f"{number:,} of {len(rows):,} rows"
    return [f"Not timed: in {which}, the model, runtime and settings are the same bytes on both sides"]


def counts(rows: list[Comparison]) -> list[str]:
    if not rows:
        return []
    speeds = Counter(speed_status(row).word if row.main_metric == RATE.name else NO_RATE for row in rows)
    words = [
        SPEED["slower"].word,
        ACCEPTED.word,
        UNGATED.word,
        *(word for word in SPEED if word != "slower"),
        NOT_MEASURED.word,
        NO_RATE,
    ]
    accuracies = Counter(row.accuracy for row in rows)
    return [
        "Speed: " + ", ".join(f"{speeds[word]:,} {word}" for word in words if speeds[word]),
        "Tolerance: " + ", ".join(f"{accuracies[word]:,} {word}" for word in ACCURACY if accuracies[word]),
        *untimed(rows),
    ]


def mean_ratio(title: str, rows: list[Comparison]) -> str:
    ratios = [row.rate_new / row.rate_old for row in rows if row.rate_new and row.rate_old]
    # The quotient of two absurd rates may be no float.
    ratios = [ratio for ratio in ratios if 1e-300 < ratio < 1e300]
    if not ratios:
        why = "needed timing" if all(row.identical for row in rows) else "has both rates"
        return f"Geometric mean, {title}: none, since no row {why}"
    mean = geometric_mean(ratios)
    return (
        f"Geometric mean, {title}: {text.rate(mean)} times the rate ({text.diff(100 * (mean - 1))}) "
        f"over {len(ratios):,} of {text.count(len(rows), 'row')}"
    )


def nothing_measured(run: Run) -> str | None:
    reasons = {row.unmeasured for row in run.rows}
    if None in reasons or reasons <= {"undownloaded"}:
        return None
    if "unchanged" in reasons:
        return "nothing of the change was measured, since both sides ran the same code on the same models"
    return (
        "no row has an earlier point to be compared with" if run.kind == "import" else "no row could be timed"
    )


def undownloaded(rows: list[Comparison]) -> str | None:
    """Says which cases lack their model. A name that would act in Markdown or a status is not given."""
    lacking = [row for row in rows if compare_status(row) is NOT_DOWNLOADED]
    if not lacking:
        return None
    names = list(dict.fromkeys(row.case for row in lacking))
    are_plain = all(_PLAIN_NAME.fullmatch(name) and text.prose(name) == name for name in names[:CASES_NAMED])
    which = f" ({text.first_few(names, CASES_NAMED)})" if are_plain else ""
    return f"{len(lacking):,} of {text.count(len(rows), 'row')} not measured{which}, since a download failed"


def verdict_reason(run: Run) -> str:
    statuses = (compare_status(row) for row in run.rows if row.verdict != "ok")
    flagged = Counter(status.word for status in statuses if status is not NOT_DOWNLOADED)
    parts = [part for part in (undownloaded(run.rows), nothing_measured(run)) if part]
    if flagged:
        words = ", ".join(f"{number:,} {word.replace(', ', ' and ')}" for word, number in flagged.items())
        parts.append(f"{flagged.total():,} of {text.count(len(run.rows), 'row')} flagged ({words})")
    if not run.complete:
        parts.append("the run is incomplete")
    reason = ", and ".join(parts) or ("no row is flagged" if run.rows else "the run has no rows")
    if speed_only := sum(row.is_speed_only and not row.unmeasured for row in run.rows):
        return f"{reason}; only speed was judged in {speed_only:,} of {text.count(len(run.rows), 'row')}"
    return reason


def tolerance_sentence(row: Comparison) -> str:
    checks = row.outputs_old if row.accuracy == "fixed" else row.outputs
    missed = [check for check in checks if not check.passed]
    message = text.one_line(row.message or row.new.failure or row.old.failure or "")
    if row.is_speed_only and not message:
        return "Only speed was judged."
    if message and (row.accuracy == "error" or row.is_speed_only):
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
