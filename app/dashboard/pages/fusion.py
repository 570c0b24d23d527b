"""What fusion buys, where it does harm, and how that moved."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from dash import html
from dash.development.base_component import Component

from fusewatch.app.dashboard.addresses import Query, address, case_address, compare_address, run_address
from fusewatch.app.dashboard.charts import sparkline, trend
from fusewatch.app.dashboard.elements import (
    DiffBars,
    Node,
    Tree,
    case_name,
    choices,
    command,
    link,
    muted,
    node,
    status,
    steps,
)
from fusewatch.app.tables import sentences, text
from fusewatch.app.tables.marks import SPEED, Status, Tone, compare_status
from fusewatch.app.tables.sentences import tolerance_sentence
from fusewatch.db import Database
from fusewatch.db.document import Comparison, OutputCheck, Run
from fusewatch.db.document.comparison import is_failure
from fusewatch.db.errors import InputError
from fusewatch.db.queries.history import DatedRun, HistoryReader
from fusewatch.runner.history.compare import RUNS_READ, Comparer
from fusewatch.runner.history.frame import UNFUSED, History, points_of
from fusewatch.runner.history.stored import build_flag, command_for, variants_of
from fusewatch.runner.history.tracks import lines_of, mean_levels, percent, power
from fusewatch.runner.reasons import reasons_for

CARDS_OPEN = 4
CARDS_SHOWN = 100
_WRONG = Status("🔴", "wrong", "bad")
_LOOKS_SLOWER = SPEED["unsure"]._replace(word="looks slower")

OPS_IN_ROW = 3
OPS_IN_TOTAL = 8

# How far back to look for a run that measured `unfused`, so that a history without one is not read whole.
RUNS_SEARCHED = 60
_NOT_IN_TURNS = (
    "A nightly times each variant in turns with the yardstick, but not with the other variants. So a gain is "
    "that of their ratios to the yardstick, times the yardstick's own gain over the last nights."
)

# The logarithm of a variant's rate over that of `unfused`, by case and batch, in each run that has both.
Gains = dict[tuple[str, int | None], dict[DatedRun, float]]


@dataclass(frozen=True)
class Fusion:
    run: Run
    # The latest `run` and the latest nightly that could be shown, the newer first.
    sources: list[Run]
    # Each variant against `unfused`, as Compare has them.
    rows: dict[str, list[Comparison]]
    variant: str
    # The runs of the same kind and zoo up to this one, and in them the gains of `variant` and their mean.
    past: list[DatedRun]
    gains: Gains
    means: list[float | None]
    # The last run of the window before, and of the one after.
    earlier: DatedRun | None
    later: DatedRun | None


def read_fusion(database: Database, run_id: str | None, variant: str | None) -> Fusion | None:
    """None if no recent run has `unfused` and another variant."""
    with database.reading_history() as reader:
        latest = (_latest_with_unfused(reader, kind) for kind in ("run", "nightly"))
        sources = sorted(filter(None, latest), key=lambda each: each.at, reverse=True)
        source = reader.find(run_id) if run_id else next(iter(sources), None)
        if source is None:
            return None
        run, history = reader.with_rows(source), History(reader)
        comparer = Comparer(history, run, run)
        rows = _rows_against_unfused(run, comparer)
        if not rows and not run_id:
            return None
        variant = variant or next(iter(rows), None)
        if variant is None or variant not in rows:
            wanted = repr(variant) if variant else "another variant"
            raise InputError(f"The run {run.run!r} did not measure {wanted} against {UNFUSED}.")
        read = reader.up_to([run.kind], run.zoo, source, RUNS_READ + 1)
        past = read[-RUNS_READ:]
        frame = comparer.frame if run.kind == "nightly" else history.frame(past, [variant])
        moves = _moves(frame, variant, past)
        gains = {}
        for row in filter(_has_gain, rows[variant]):
            own = moves.get((reader.repairs.name_of(row.case), row.batch), {})
            # It ends at the gain of the table, so that the trend ends at the headline's mean.
            shift = _gain(row) - own.get(source, 0)
            gains[row.case, row.batch] = {each: own[each] + shift for each in own if source in own} | {
                source: _gain(row)
            }
        following = reader.after([run.kind], source, RUNS_READ)
    return Fusion(
        run=run,
        sources=[each.document for each in sources],
        rows=rows,
        variant=variant,
        past=past,
        gains=gains,
        means=mean_levels(list(gains.values()), past),
        earlier=read[0] if len(read) > RUNS_READ else None,
        later=following[-1] if following else None,
    )


def is_wrong(row: Comparison) -> bool:
    """The variant is out of tolerance or does not run, and `unfused` is well. Knowing it is no cure."""
    excused = row.accuracy == "known" and _passes(row.outputs_old) and not _passes(row.outputs)
    return row.rate_old is not None and (excused or is_failure(row.speed, row.accuracy))


def _passes(checks: list[OutputCheck]) -> bool:
    return all(check.passed for check in checks)


def _has_gain(row: Comparison) -> bool:
    """A wrong answer gains nothing, however soon it comes."""
    return bool(row.rate_new and row.rate_old) and not is_wrong(row)


def _gain(row: Comparison) -> float:
    assert row.rate_new and row.rate_old
    return math.log(row.rate_new) - math.log(row.rate_old)


def _latest_with_unfused(reader: HistoryReader, kind: str) -> DatedRun | None:
    """A `run` needs it as the old side, and a nightly needs it beside another variant."""
    for run in reader.latest(kind, RUNS_SEARCHED):
        pairs = reader.variants([run])
        if any(old == UNFUSED for old, _ in pairs) and any(new != UNFUSED for _, new in pairs):
            return run
    return None


def _rows_against_unfused(run: Run, comparer: Comparer) -> dict[str, list[Comparison]]:
    if run.kind == "nightly":
        variants = variants_of(run) if UNFUSED in variants_of(run) else []
    else:
        variants = list(dict.fromkeys(row.new.variant for row in run.rows if row.old.variant == UNFUSED))
    compared = {
        variant: comparer.compare((UNFUSED, variant)).rows for variant in variants if variant != UNFUSED
    }
    # An interrupted night may have a case in one of the two variants alone.
    found = {
        variant: [row for row in rows if row.unmeasured != "absent" and row.speed not in ("added", "removed")]
        for variant, rows in compared.items()
    }
    return {variant: rows for variant, rows in found.items() if rows}


def _moves(frame: pd.DataFrame, variant: str, past: Sequence[DatedRun]) -> Gains:
    """The gains but for a constant. A night's follows two ratios to the yardstick, which do not drift."""

    is_nightly = bool(past) and past[-1].document.kind == "nightly"
    levels: defaultdict[str, Gains] = defaultdict(dict)
    codes, all_series = pd.factorize(frame["series"].to_numpy())
    is_either = np.array([each.variant in (variant, UNFUSED) for each in all_series], dtype=bool)[codes]
    wanted = is_either if is_nightly else frame["yardstick"] == UNFUSED
    for line in lines_of(points_of(frame[wanted])):
        series = line.series
        levels[series.variant][series.case, series.batch] = line.levels
    fused, unfused = levels[variant], levels[UNFUSED]
    if not is_nightly:
        return fused
    return {
        case: {run: level - unfused[case][run] for run, level in own.items() if run in unfused[case]}
        for case, own in fused.items()
        if case in unfused
    }


def fusion_status(row: Comparison) -> Status:
    if is_wrong(row):
        return _WRONG if row.rate_new else SPEED["error"]
    return _LOOKS_SLOWER if _looks_slower(row) else compare_status(row)


def _looks_slower(row: Comparison) -> bool:
    return row.speed == "unsure" and (row.diff_pct or 0) < -row.threshold_pct


def harmed(rows: Sequence[Comparison]) -> list[Comparison]:
    """The wrong first, then the slowest."""
    found = (row for row in rows if is_wrong(row) or row.speed == "slower" or _looks_slower(row))
    return sorted(found, key=lambda row: (not is_wrong(row), row.speed != "slower", row.diff_pct or 0))


def harm_sentence(rows: Sequence[Comparison]) -> tuple[Tone, Node]:
    if not rows:
        return "good", node("p", "No case was found to be wrong or slower for it.")
    counts = Counter(
        "is wrong or does not run" if is_wrong(row) else "looks slower" if _looks_slower(row) else "is slower"
        for row in rows
    )
    parts = [f"{what} in {text.count(number, 'row')}" for what, number in counts.items()]
    return fusion_status(rows[0]).tone, node("p", f"Fusion {', and '.join(parts)}.")


def _row_address(row: Comparison, run: Run) -> str:
    """Of the row that sets its variant against `unfused`, which a nightly's own table does not have."""
    if run.kind != "nightly":
        return run_address(run.run, row=row.id)
    return compare_address(run.run, run.run, old_variant=UNFUSED, new_variant=row.new.variant, row=row.id)


def harm_cards(rows: Sequence[Comparison], run: Run) -> list[Node]:
    if not rows:
        return []
    cards = [_card(row, run) for row in rows[:CARDS_SHOWN]]
    content = [node("h2", "Where it does harm"), *cards[:CARDS_OPEN]]
    if len(rows) > CARDS_SHOWN:
        cards.append(muted(f"The table below marks the other {len(rows) - CARDS_SHOWN:,}."))
    if len(rows) > CARDS_OPEN:
        summary = node("summary", text.count(len(rows) - CARDS_OPEN, "more row"))
        content.append(node("details", summary, *cards[CARDS_OPEN:]))
    return content


def _card(row: Comparison, run: Run) -> Node:
    verdict = fusion_status(row)
    if is_wrong(row):
        what = text.capitalised(tolerance_sentence(row))
    else:
        rates = f"{text.rate(row.rate_new)} samples per second against {text.rate(row.rate_old)} unfused"
        what = f"{text.diff(row.diff_pct)}: {rates}."
    name = link(f"{case_name(row)}, {text.inert(row.new.variant)}", _row_address(row, run))
    return node(
        "article",
        node("h3", status(verdict), " ", name),
        *(node("p", text.one_line(line)) for line in (what, *(row.reasons or reasons_for(row)))),
        command(
            text.inert(
                command_for(
                    row, "explain", "--variants", f"{UNFUSED},{row.new.variant}", *build_flag(run, row.new)
                )
            )
        ),
        className=f"card {verdict.tone}",
    )


def graph_totals(rows: Sequence[Comparison]) -> list[Node]:
    old, new = Counter[str](), Counter[str]()
    for row in rows:
        if row.ops_old is not None and row.ops_new is not None:
            old.update(row.ops_old)
            new.update(row.ops_new)
    if not old:
        return []
    total = node("p", f"In all, the graphs go from {text.count(old.total(), 'op')} to {new.total():,}.")
    return [total, *_op_changes(old, new, OPS_IN_TOTAL)]


def gain_table(fusion: Fusion, rows: Sequence[Comparison]) -> Node:
    bars = DiffBars(row.diff_pct for row in rows)
    has_past = any(len(gains) > 1 for gains in fusion.gains.values())
    head = node(
        "tr",
        node("th", "Case", scope="col"),
        node("th", "Gain", scope="col", className="amount"),
        node("td"),
        node("th", "Compare", scope="col"),
        node("th", "Ops", scope="col", className="amount"),
        node("th", "In the graph", scope="col"),
        node("th", "Over time", scope="col") if has_past else None,
    )
    ordered = sorted(rows, key=lambda row: (is_wrong(row) or row.diff_pct is None, -(row.diff_pct or 0)))
    lines = (
        node("tr", *_cells(row, fusion, bars), _past(row, fusion) if has_past else None) for row in ordered
    )
    return node("table", node("thead", head), node("tbody", *lines), className="diffs gains")


def _cells(row: Comparison, fusion: Fusion, bars: DiffBars) -> list[Node]:
    verdict = fusion_status(row)
    interval = None if row.low_pct is None else node("small", text.interval(row.low_pct, row.high_pct))
    counts, changes = "", []
    if row.ops_old is not None and row.ops_new is not None:
        old, new = Counter(row.ops_old), Counter(row.ops_new)
        counts = f"{old.total():,} → {new.total():,}"
        changes = _op_changes(old, new, OPS_IN_ROW) or [node("p", "The same ops", className="muted")]
    return [
        node("th", link(case_name(row), _row_address(row, fusion.run)), scope="row"),
        node("td", text.diff(row.diff_pct), interval, className="amount"),
        bars.cell(row.diff_pct, verdict.tone),
        node("td", status(verdict)),
        node("td", counts, className="amount op-count"),
        node("td", *changes, className="op-changes"),
    ]


def _past(row: Comparison, fusion: Fusion) -> Node:
    gains = fusion.gains.get((row.case, row.batch), {})
    if len(gains) < 2:
        return node("td")
    first, *_, last = gains.values()
    moved: Node | str = f"{percent(last - first):+z,.1f}%"
    if fusion.run.kind == "nightly":
        moved = link(moved, case_address(row.case, row.batch, variant=row.new.variant, at=fusion.run.run))
    return node("td", sparkline([gains.get(run) for run in fusion.past]), moved, className="gain-past")


def _op_changes(old: Counter[str], new: Counter[str], named: int) -> list[Node]:
    lines = []
    for word, ops in (("Removed", old - new), ("Added", new - old)):
        listed = [f"{count:,}\N{NO-BREAK SPACE}{text.inert(op)}" for op, count in ops.most_common()]
        if listed:
            more = f" and {text.count(len(listed) - named, 'more kind')}" if len(listed) > named else ""
            label = node("span", f"{word} ", className="muted")
            lines.append(node("p", label, ", ".join(listed[:named]) + more, title=", ".join(listed)))
    return lines


def page(database: Database, query: Query) -> list[Component]:
    fusion = read_fusion(database, query.get("run"), query.get("variant"))
    if fusion is None:
        advice = "No recent run has measured a variant against unfused. Do so, then reload this page:"
        return [html.H1("Fusion"), Tree(node("p", advice), command("fusewatch run --variants unfused,fused"))]
    run, variant, by_variant = fusion.run, fusion.variant, fusion.rows
    sources = {f"latest {each.kind}": each.run for each in fusion.sources}
    harm = harmed([row for rows in by_variant.values() for row in rows])
    cautions = sentences.cautions(run) + ([_NOT_IN_TURNS] if run.kind == "nightly" else [])
    tone, headline = harm_sentence(harm)
    card = node(
        "div",
        *(node("p", _buys(name, rows), className="headline") for name, rows in by_variant.items()),
        headline,
        muted("From ", link(f"{run.kind} {text.inert(run.run)}", run_address(run.run)), "."),
        *map(muted, sentences.setting(run)),
        className=f"card verdict {tone}",
    )
    return [
        html.H1("Fusion"),
        Tree(
            choices(
                "From",
                {label: address("/fusion", run=each) for label, each in sources.items()},
                next((label for label, each in sources.items() if each == run.run), None),
            )
            if sources
            else None,
            card,
            *(node("p", caution, className="caution") for caution in cautions),
            *harm_cards(harm, run),
            node("h2", f"What {text.inert(variant)} buys"),
            choices(
                "Variant",
                {
                    text.inert(name): address("/fusion", run=query.get("run"), variant=name)
                    for name in by_variant
                },
                text.inert(variant),
            ),
            *graph_totals(by_variant[variant]),
            *_over_time(fusion, query.get("variant")),
            node("h3", "Cases, the largest gain first"),
            gain_table(fusion, by_variant[variant]),
        ),
    ]


def _buys(variant: str, rows: list[Comparison]) -> str:
    logs = [_gain(row) for row in rows if _has_gain(row)]
    if not logs:
        return f"No case runs rightly both as {text.inert(variant)} and unfused."
    cases = text.count(len(rows), "case")
    return (
        f"{text.inert(variant)} runs at {_times(power(statistics.fmean(logs)))} the rate of unfused, "
        f"in the geometric mean of {cases if len(logs) == len(rows) else f'{len(logs):,} of {cases}'}."
    )


def _over_time(fusion: Fusion, variant: str | None) -> list[Node | None]:
    values = [None if mean is None else power(mean) for mean in fusion.means]
    earlier, later = (
        address("/fusion", run=each.document.run, variant=variant) if each else None
        for each in (fusion.earlier, fusion.later)
    )
    heading = node("div", node("h3", "The gain over time"), steps(earlier, later), className="pick-rows")
    if len(values) - values.count(None) < 2:
        return [heading, muted(f"No earlier {fusion.run.kind} of this zoo has these cases.")]
    caption = (
        f"The geometric mean of the same {text.count(len(fusion.gains), 'case')} in every {fusion.run.kind}: "
        "one that is missing or wrong keeps its last gain, and a change of machine shows as no step."
    )
    return [heading, trend(fusion.past, values, _times, caption)]


def _times(ratio: float) -> str:
    return f"{ratio:,.2f}×"
