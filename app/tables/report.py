"""A run in cells, marks and sentences. The terminal, Markdown and the dashboard only lay these out.

No string in a report holds a control character. Escaping markup is left to whoever lays it out.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from fusewatch.app.tables import sentences, text
from fusewatch.app.tables.marks import (
    VERDICT,
    Status,
    compare_status,
    tolerance_status,
)
from fusewatch.app.tables.regions import region_lines, top_region
from fusewatch.app.tables.sentences import tolerance_sentence
from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.comparison import is_failure
from fusewatch.db.document.metrics import RATE, TAIL_LATENCY, metric_named
from fusewatch.runner.history.commands import next_commands

FIGURE_COLUMNS = ("Batch", "Rate new", "Rate old", "Diff", "95% interval")
CASES_NAMED = 4
# Above the changes in metrics that flag no row.
COSTS_TITLE = "Other metrics"
# A name is repeated before each of its row's notes, so an absurd one is cut.
NAME_LENGTH = 300
_PURPOSES = {"explain": "Find the cause", "reduce": "Make a bug report"}


class Log(NamedTuple):
    side: str
    content: str


@dataclass(frozen=True)
class Row:
    comparison: Comparison
    test: str
    # Tells the row from the others of its table where no Batch column stands beside it.
    label: str
    # Tells it from the rows of other tables: "fused against unfused", or nothing if there are none.
    pair: str
    figures: tuple[str, ...]
    compare: Status
    tolerance: Status

    @property
    def tolerance_sentence(self) -> str:
        return tolerance_sentence(self.comparison)

    def with_pair(self, name: str) -> str:
        return f"{name} ({self.pair})" if self.pair else name


@dataclass(frozen=True)
class Table:
    """The rows of one pair of sides."""

    title: str
    new: str
    old: str
    units: str
    rows: list[Row]


@dataclass(frozen=True)
class Finding:
    """Why a row is flagged, and how to see it again."""

    row_id: str
    label: str
    status: Status
    reasons: list[str]
    reproduce: str | None
    workaround: list[str]
    logs: list[Log]
    # The rewritten region that it is flagged for, as a diff.
    region: list[str]
    # What each is for, and the command.
    next_steps: dict[str, str]


@dataclass(frozen=True)
class Report:
    title: str
    setting: list[str]
    cautions: list[str]
    tables: list[Table]
    findings: list[Finding]
    costs: list[str]
    notes: list[str]
    counts: list[str]
    means: list[str]
    verdict: Status
    verdict_reason: str

    @property
    def summary(self) -> list[str]:
        return self.counts + self.means


def build_report(run: Run) -> Report:
    pairs: dict[tuple[str, ...], list[Comparison]] = defaultdict(list)
    for row in run.rows:
        pairs[row.old.build, row.old.variant, row.new.build, row.new.variant].append(row)
    names = _pair_names([rows[0] for rows in pairs.values()])
    tables = [_table(rows, name) for rows, name in zip(pairs.values(), names, strict=True)]
    labelled = [(row.with_pair(row.label), row.comparison) for table in tables for row in table.rows]
    means = [sentences.mean_ratio(t.title, [row.comparison for row in t.rows]) for t in tables]
    return Report(
        title=f"Run {text.inert(run.run)}",
        setting=sentences.setting(run),
        cautions=sentences.cautions(run),
        tables=tables,
        findings=[
            _finding(label, row, run)
            for label, row in sorted(labelled, key=lambda entry: severity(entry[1]))
            if row.verdict != "ok" or row.culprits or run.kind == "explain"
        ],
        costs=[
            f"{label}: {sentences.cost_change(name, change)}"
            for label, row in labelled
            for name, change in row.changed_costs.items()
            if name not in row.worse_costs
        ],
        notes=_notes(tables),
        counts=sentences.counts(run.rows),
        means=means,
        verdict=VERDICT[run.verdict],
        verdict_reason=sentences.verdict_reason(run),
    )


def tolerance_lines(table: Table) -> list[tuple[str, Status, str]]:
    """Gives each row's label, status and sentence. Rows with nothing of their own to tell share a line."""
    shared: dict[str, list[Row]] = defaultdict(list)
    lines = []
    for row in table.rows:
        own = row.comparison
        if own.is_speed_only:
            shared[row.tolerance_sentence].append(row)
        elif own.accuracy == "passed" and not (own.loss or own.message or own.doubt):
            shared[sentences.tolerance_sentence(own.model_copy(update={"checks": []}))].append(row)
        else:
            lines.append((row.label, row.tolerance, row.tolerance_sentence))
    for sentence, (first, *others) in shared.items():
        which = f"{'All ' * (1 + len(others) == len(table.rows))}{1 + len(others):,} rows"
        lines.append(
            (which, first.tolerance, sentence)
            if others
            else (first.label, first.tolerance, first.tolerance_sentence)
        )
    return lines


def severity(row: Comparison) -> int:
    """A sort key that puts regressed rows first, then those to check."""
    return list(VERDICT).index(row.verdict)


def _pair_names(firsts: list[Comparison]) -> list[str]:
    """Given each table's first row. Between the same two builds, the variant says enough."""
    if len(firsts) == 1:
        return [""]
    same_builds = len({(row.old.build, row.new.build) for row in firsts}) == 1
    names = (
        text.inert(row.new.variant)
        if same_builds and row.new.variant == row.old.variant
        else sentences.pair_title(row)
        for row in firsts
    )
    return [text.clipped(name, NAME_LENGTH) for name in names]


def _table(rows: list[Comparison], pair: str) -> Table:
    tests = _test_names(rows)
    uses = Counter(tests)
    return Table(
        title=sentences.pair_title(rows[0]),
        new=sentences.side([row.new for row in rows]),
        old=sentences.side([row.old for row in rows]),
        units=sentences.units(rows),
        rows=[_row(row, test, uses[test] > 1, pair) for row, test in zip(rows, tests, strict=True)],
    )


def _test_names(rows: list[Comparison]) -> list[str]:
    """The case, with its precision or shapes where name and batch do not tell two rows apart."""
    namesakes = Counter((row.case, row.batch) for row in rows)
    twins = Counter((row.case, row.batch, row.precision) for row in rows)
    names = []
    for row in rows:
        # The prefill row has the model's own name, and the decode row says what it is.
        parts = [f"{row.case} (prefill)" if row.phase == "prefill" else row.case]
        parts += ["(pinned)"] if row.new.pinned_dims or row.old.pinned_dims else []
        alike = twins[row.case, row.batch, row.precision]
        if row.precision and namesakes[row.case, row.batch] > alike:
            parts.append(row.precision)
        if alike > 1:
            parts += [f"{name}={'x'.join(map(str, shape))}" for name, shape in row.shapes.items()]
        names.append(text.clipped(text.inert(" ".join(parts)), NAME_LENGTH))
    return names


def _row(row: Comparison, test: str, name_is_shared: bool, pair: str) -> Row:
    return Row(
        comparison=row,
        test=test,
        label=f"{test} at batch {row.batch}" if name_is_shared and row.batch is not None else test,
        pair=pair,
        figures=(text.UNKNOWN if row.batch is None else str(row.batch), *_figures(row)),
        compare=compare_status(row),
        tolerance=tolerance_status(row),
    )


def _figures(row: Comparison) -> list[str]:
    """A row whose values are no speed shows them with their unit, where the others have their rates."""
    if row.main_metric == RATE.name:
        values = [text.rate(row.rate_new), text.rate(row.rate_old)]
        return [*values, text.diff(row.diff_pct), text.interval(row.low_pct, row.high_pct, row.threshold_pct)]
    metric, change = metric_named(row.main_metric), row.metrics[row.main_metric]
    values = [
        text.UNKNOWN if value is None else text.inert(f"{metric.spell(value)} {metric.unit}".strip())
        for value in (change.new, change.old)
    ]
    if (change.old or 0) < metric.floor:
        return [*values, text.UNKNOWN, text.UNKNOWN]
    return [
        *values,
        text.diff(change.diff_pct),
        text.interval(change.low_pct, change.high_pct, change.threshold_pct),
    ]


def _open_costs(row: Comparison) -> list[str]:
    """A row that is red spends no rounds on proving its other metrics fine, so that is no news."""
    return [] if row.verdict == "regressed" else row.unsure_costs


def reasons_of(row: Comparison) -> list[str]:
    """Returns the row's own reasons, after its flagged metrics."""
    metrics = row.metrics if row.worse_costs or row.unsure_costs else {}
    flagged = [
        *(f"{text.capitalised(sentences.cost_change(name, metrics[name]))}." for name in row.worse_costs),
        *(f"Not settled: {sentences.cost_change(name, metrics[name])}." for name in _open_costs(row)),
    ]
    return [*flagged, *map(text.one_line, row.reasons)]


def _finding(label: str, row: Comparison, run: Run) -> Finding:
    reasons = reasons_of(row)
    if is_failure(row.speed, row.accuracy) or row.doubt:
        reasons.insert(0, text.capitalised(tolerance_sentence(row)))
    if (row.speed != "same" or TAIL_LATENCY.name in row.worse_costs) and (latency := sentences.latency(row)):
        reasons.append(latency)
    if row.accepted and row.is_worse:
        what = "slowdown" if row.speed == "slower" else "cost"
        reasons.append(f"A maintainer has accepted this {what}, for this commit only.")
    if (row.speed == "unsure" and row.rate_new) or any(
        row.metrics[name].new is not None for name in _open_costs(row)
    ):
        reasons.append(
            "The budget ran out before the row was settled. A larger --budget narrows its interval."
            if run.paired
            else "The two runs differ too much by chance to tell. Timing the sides in turns settles it."
        )
    if row.speed == "faster" and row.between == "builds":
        reasons.append("Check that the new build is not faster because it skips some work.")
    if row.culprits:
        reasons.append(text.one_line(f"Optimizers at fault: {', '.join(row.culprits)}"))
    # With no change established, a long diff of the graph would explain nothing.
    is_only_unsure = row.speed == "unsure" and row.accuracy == "passed" and not row.worse_costs
    errored = "error" in (row.speed, row.accuracy)
    failing = [("new", row.new)] if row.new.failure or (errored and not row.old.failure) else []
    failing += [("old", row.old)] if row.old.failure else []
    return Finding(
        row_id=row.id,
        label=label,
        status=compare_status(row),
        reasons=reasons,
        reproduce=text.inert(row.reproduce) if row.reproduce else None,
        workaround=text.log_lines(row.workaround or ""),
        logs=[Log(side, result.log) for side, result in failing if result.log and result.log.strip()],
        region=region_lines(region) if not is_only_unsure and (region := top_region(row)) else [],
        next_steps=next_steps(next_commands(row, run))
        if row.verdict == "regressed" or run.kind == "explain"
        else {},
    )


def next_steps(commands: dict[str, str]) -> dict[str, str]:
    return {_PURPOSES[name]: text.inert(command) for name, command in commands.items()}


def _notes(tables: list[Table]) -> list[str]:
    """Each note once, after the rows that it is about."""
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for table in tables:
        for row in table.rows:
            for note in row.comparison.notes:
                labels[text.one_line(note)][row.label] = None
    total = len({row.label for table in tables for row in table.rows})
    return [f"{_subjects(list(about), total)}: {note}" for note, about in labels.items()]


def _subjects(labels: list[str], total: int) -> str:
    return "Every case" if len(labels) == total > 1 else text.first_few(labels, CASES_NAMED)
