"""What a row opens to."""

from markupsafe import Markup

from fusewatch.app.dashboard.markup import calls, ops
from fusewatch.app.dashboard.markup.comparison import Line
from fusewatch.app.dashboard.markup.outputs import output_lines
from fusewatch.app.dashboard.markup.rendering import render
from fusewatch.app.tables import sentences, text
from fusewatch.db.document import Comparison
from fusewatch.runner.explain.op_figures import duration
from fusewatch.runner.measure.stored_row import YARDSTICK_PROFILE

LOG_LINES = 200


def render_detail(line: Line, case_link: str | None = None) -> Markup:
    row = line.row.comparison
    reasons = line.finding.reasons if line.finding else [text.one_line(reason) for reason in row.reasons]
    costs = [sentences.cost_change(cost) for cost in row.costs]
    outputs, more_outputs = output_lines(row)
    logs = {side: text.log_lines(result.log or "") for side, result in (("new", row.new), ("old", row.old))}
    html = render(
        "detail",
        row=line.row,
        comparison=row,
        reasons=[*reasons, *(f"{text.capitalised(cost)}." for cost in costs)],
        calls=calls.calls_of(row),
        size=(calls.BINS, calls.HEIGHT),
        figures=_figures(row),
        times=ops.op_times(row),
        old_profile="yardstick" if YARDSTICK_PROFILE in row.notes else "old",
        counts=ops.op_counts(row),
        outputs=outputs,
        more_outputs=more_outputs,
        logs={side: lines for side, lines in logs.items() if lines},
        log_lines=LOG_LINES,
        case_link=case_link,
    )
    return Markup(html)


def _figures(row: Comparison) -> list[tuple[str, ...]]:
    """A name, and the old and the new side's figure."""
    columns = [
        (
            text.rate(rate),
            duration(result.p50_ms),
            duration(result.p95_ms),
            duration(result.compile_s and 1e3 * result.compile_s),
            text.UNKNOWN if result.peak_memory_mb is None else f"{result.peak_memory_mb:,.1f} MB",
            str(len(result.round_rates) or text.UNKNOWN),
        )
        for rate, result in ((row.rate_old, row.old), (row.rate_new, row.new))
    ]
    names = ("Rate", "Median call", "95th percentile", "Compile time", "Peak memory", "Rounds")
    return [each for each in zip(names, *columns, strict=True) if each[1:] != (text.UNKNOWN, text.UNKNOWN)]
