"""What a row opens to: its calls, its ops, and its outputs' errors against their limits."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from fusewatch.app.dashboard.markup.comparison import Line
from fusewatch.app.dashboard.markup.regions import render_regions
from fusewatch.app.dashboard.markup.rendering import render
from fusewatch.app.tables import sentences, text
from fusewatch.app.tables.marks import SPEED, VERDICT, Status
from fusewatch.app.tables.report import next_steps, reasons_of
from fusewatch.app.tables.text import inert, one_line
from fusewatch.db.document import Comparison, OutputCheck
from fusewatch.db.document.comparison import TIMED, tolerance_used
from fusewatch.db.document.metrics import RATE, TAIL_LATENCY, MetricChange, metric_named
from fusewatch.runner.reasons import changes_by_op, duration

BINS = 48
HEIGHT = 40
# A few stalled calls would squeeze the rest into one bin, so they are counted in the last.
PERCENTILE_DRAWN = 97

TIMES_SHOWN = 8

OUTPUTS_SHOWN = 12
# The meter is logarithmic, with the limit in its middle and this many powers of ten to either side.
DECADES = 4

_FAULTS = {
    "nan": "NaN or infinity",
    "shape": "other shape",
    "type": "other type",
    "missing": "missing",
    "error": "does not run",
}

LOG_LINES = 200


class Histogram(NamedTuple):
    side: str
    calls: int
    # An SVG path, BINS wide and HEIGHT high.
    outline: str
    median_at: float


class Calls(NamedTuple):
    histograms: list[Histogram]
    ticks: list[str]


def calls_of(row: Comparison) -> Calls | None:
    """The axis is logarithmic, so that equal spreads look equal however far apart the sides are."""
    stored = {"old": row.old.samples_ms, "new": row.new.samples_ms}
    usable = {
        side: sorted(each for each in samples if 1e-9 < each < 1e12) for side, samples in stored.items()
    }
    sides = {side: samples for side, samples in usable.items() if samples}
    if not sides:
        return None
    least = math.log(min(samples[0] for samples in sides.values()))
    most = math.log(max(samples[len(samples) * PERCENTILE_DRAWN // 100 - 1] for samples in sides.values()))
    margin = max(0.04 * (most - least), 0.01)
    left, width = least - margin, most - least + 2 * margin
    histograms = []
    for side, samples in sides.items():
        places = (np.log(samples) - left) * (BINS / width)
        counts = np.bincount(np.minimum(places, BINS - 1).astype(int), minlength=BINS)
        heights = (HEIGHT * (counts.max() - counts) // counts.max()).tolist()
        outline = f"M0 {HEIGHT}V{'h1V'.join(map(str, heights))}h1V{HEIGHT}z"
        median_at = float(places[len(places) // 2] + places[(len(places) - 1) // 2]) / 2
        histograms.append(Histogram(side, len(samples), outline, round(median_at, 1)))
    return Calls(histograms, [duration(math.exp(left + width * share)) for share in (0, 0.5, 1)])


class OpTime(NamedTuple):
    op: str
    old: str
    new: str
    change: str
    # In percent of the longest.
    old_bar: float
    new_bar: float


class OpCounts(NamedTuple):
    # The op, and its old and new count.
    changed: list[tuple[str, int, int]]
    unchanged: str
    totals: tuple[int, int]


def op_times(row: Comparison) -> list[OpTime]:
    """The op that moved most comes first. A side without a profile is unknown, not zero."""
    old, new = row.old.op_times_ms, row.new.op_times_ms
    times = _most_moved_first(old, new)
    if len(times) > TIMES_SHOWN + 1:
        _, olds, news = zip(*times[TIMES_SHOWN:], strict=True)
        times[TIMES_SHOWN:] = [(f"{len(olds):,} other types", sum(olds), sum(news))]
    longest = max((time for _, *both in times for time in both), default=0) or 1
    return [
        OpTime(
            op=op,
            old=duration(before if old else None),
            new=duration(after if new else None),
            change="+" * (after > before) + duration(after - before) if old and new else "-",
            old_bar=round(100 * before / longest, 1),
            new_bar=round(100 * after / longest, 1),
        )
        for op, before, after in times
    ]


def op_counts(row: Comparison) -> OpCounts | None:
    """Where only one side's are known, they all stand as unchanged."""
    known = [ops for ops in (row.ops_old, row.ops_new) if ops is not None]
    if not known:
        return None
    old, new = known[0], known[-1]
    counts = [(op, int(before), int(after)) for op, before, after in _most_moved_first(old, new)]
    same = sorted((each for each in counts if each[1] == each[2]), key=lambda each: -each[1])
    return OpCounts(
        changed=[each for each in counts if each[1] != each[2]],
        unchanged=", ".join(f"{op}\N{NO-BREAK SPACE}{count:,}" for op, count, _ in same),
        totals=(sum(old.values()), sum(new.values())),
    )


def _most_moved_first(old: Mapping[str, float], new: Mapping[str, float]) -> list[tuple[str, float, float]]:
    return [(inert(op), old.get(op, 0), new.get(op, 0)) for op in changes_by_op(old, new)]


class OutputLine(NamedTuple):
    name: str
    side: str
    passed: bool
    fault: str
    largest: str
    element: str
    rms: str
    # In percent of the meter, where the limit is at 50.
    meter: float | None


def output_lines(row: Comparison) -> tuple[list[OutputLine], int]:
    """Those that are out come first. Also says how many outputs are left out."""
    sides = {
        "old": {check.name: check for check in row.outputs_old},
        "new": {check.name: check for check in row.outputs},
    }
    out = {check.name for check in row.outputs + row.outputs_old if not check.passed}
    names = sorted(sides["new"] | sides["old"], key=lambda name: name not in out)
    lines = [
        _line(side, checks[name])
        for name in names[:OUTPUTS_SHOWN]
        for side, checks in sides.items()
        if name in checks
    ]
    return lines, len(names[OUTPUTS_SHOWN:])


def _line(side: str, check: OutputCheck) -> OutputLine:
    rms = _figure(check.rms_error)
    if check.rms_error is not None and check.rms_limit:
        rms += f" of {check.rms_limit:g}"
    used = tolerance_used([check])
    where = None if check.passed or check.check in (None, TIMED) else f"with {check.check}"
    return OutputLine(
        name=inert(check.name),
        side=side,
        passed=check.passed,
        fault=one_line(": ".join(filter(None, (where, _FAULTS.get(check.fault or ""), check.detail)))),
        largest=_figure(check.max_abs_error),
        element=_figure(check.element_error) + " of 1" * (check.element_error is not None),
        rms=rms,
        meter=None if used is None else _meter(used),
    )


def _meter(share_of_limit: float) -> float:
    decades = math.log10(min(max(share_of_limit, 10**-DECADES), 10**DECADES))
    return round(50 + 50 * decades / DECADES, 1)


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.2g}"


def render_detail(line: Line, commands: dict[str, str], case_link: str | None = None) -> Markup:
    row = line.row.comparison
    reasons = line.finding.reasons if line.finding else reasons_of(row)
    costs = [
        sentences.cost_change(name, change)
        for name, change in row.changed_costs.items()
        if name not in row.worse_costs
    ]
    statuses = _metric_statuses(row)
    outputs, more_outputs = output_lines(row)
    logs = {side: text.log_lines(result.log or "") for side, result in (("new", row.new), ("old", row.old))}
    html = render(
        "detail",
        row=line.row,
        comparison=row,
        reasons=[*reasons, *(f"{text.capitalised(cost)}." for cost in costs)],
        calls=calls_of(row),
        size=(BINS, HEIGHT),
        figures=_figures(row),
        metrics=[
            _metric_line(name, change, statuses.get(name))
            for name, change in row.metrics.items()
            if name != RATE.name
        ],
        times=op_times(row),
        old_profile="yardstick" if row.yardstick_profile else "old",
        counts=op_counts(row),
        outputs=outputs,
        more_outputs=more_outputs,
        logs={side: lines for side, lines in logs.items() if lines},
        log_lines=LOG_LINES,
        next_steps=next_steps(commands),
        regions=render_regions(row),
        case_link=case_link,
    )
    return Markup(html)


def _figures(row: Comparison) -> list[tuple[str, ...]]:
    """A name, and the old and the new side's figure."""
    sides = (row.old, row.new)
    lines = [
        ("Rate", text.rate(row.rate_old), text.rate(row.rate_new)),
        ("Median call (p50)", *(duration(side.p50_ms) for side in sides)),
        ("95th percentile", *(duration(side.p95_ms) for side in sides)),
        ("Rounds", *(str(len(side.round_rates) or text.UNKNOWN) for side in sides)),
    ]
    return [line for line in lines if line[1:] != (text.UNKNOWN, text.UNKNOWN)]


class MetricLine(NamedTuple):
    name: str
    old: str
    new: str
    diff: str
    interval: str
    # What a change must exceed.
    limit: str
    status: Status | None


def _metric_line(name: str, change: MetricChange, status: Status | None) -> MetricLine:
    metric, unit = metric_named(name), inert(change.unit)
    old, new = (
        text.UNKNOWN if value is None else f"{metric.spell(value)} {unit}"
        for value in (change.old, change.new)
    )
    has_ratio = (change.old or 0) >= metric.floor
    is_judged = change.threshold_pct is not None
    return MetricLine(
        name=text.capitalised(inert(metric.label)) + " (p99)" * (metric is TAIL_LATENCY),
        old=old,
        new=new,
        diff=text.diff(change.diff_pct if has_ratio else None),
        interval=text.interval(change.low_pct, change.high_pct, change.threshold_pct)
        if has_ratio and change.low_pct != change.high_pct
        else text.UNKNOWN,
        limit=f"{change.threshold_pct:g}% and {metric.least_change:g} {unit}" if is_judged else text.UNKNOWN,
        status=(status or _plain_status(change)) if is_judged else None,
    )


def _metric_statuses(row: Comparison) -> dict[str, Status]:
    """Covers the metrics that stand out. Only what moves the row's verdict has that verdict's colour."""
    worse = VERDICT["check" if row.accepted else "regressed"]._replace(word="worse")
    return {
        **{name: Status("", change.verdict, "plain") for name, change in row.changed_costs.items()},
        **{name: SPEED["unsure"] for name in row.unsure_costs if row.verdict != "regressed"},
        **dict.fromkeys(row.worse_costs, worse),
    }


def _plain_status(change: MetricChange) -> Status:
    if change.verdict == "same":
        return SPEED["same"]
    return Status("", change.verdict + ", with the rate" * (change.verdict != "unsure"), "plain")
