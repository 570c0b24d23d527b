"""What fusion buys, where it does harm, and how that moved."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from fusewatch.app.dashboard.charts import AS_TIMES, sparkline, trend
from fusewatch.app.dashboard.markup.regions import render_regions
from fusewatch.app.dashboard.markup.rendering import DiffBars
from fusewatch.app.dashboard.site import Page, Query, Site
from fusewatch.app.tables import sentences, text
from fusewatch.app.tables.marks import SPEED, Status, Tone, compare_status
from fusewatch.app.tables.regions import top_region
from fusewatch.app.tables.sentences import tolerance_sentence
from fusewatch.db.document import Comparison, OutputCheck, Run
from fusewatch.db.document.comparison import UNFUSED, is_failure
from fusewatch.db.document.metrics import RATE
from fusewatch.db.errors import InputError
from fusewatch.db.queries.history import DatedRun, HistoryReader
from fusewatch.runner.history.commands import build_flag, command_for
from fusewatch.runner.history.compare import Comparer
from fusewatch.runner.history.drift import RUNS_READ
from fusewatch.runner.history.frame import points_of
from fusewatch.runner.history.stored import variants_of
from fusewatch.runner.history.tracks import lines_of, mean_levels, percent, power
from fusewatch.runner.reasons import reasons_for

CARDS_SHOWN = 100
CASES_DRAWN = 30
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


def read_fusion(site: Site, run_id: str | None, variant: str | None) -> Fusion | None:
    """None if no recent run has `unfused` and another variant."""
    with site.history() as history:
        reader = history.reader
        latest = (_latest_with_unfused(reader, kind) for kind in ("run", "nightly"))
        sources = sorted(filter(None, latest), key=lambda each: each.at, reverse=True)
        source = reader.find(run_id) if run_id else next(iter(sources), None)
        if source is None:
            return None
        run = site.run(source.document.run)
        comparer = Comparer(history, run, run)
        rows = site.kept(("against unfused", run.run), lambda: _rows_against_unfused(run, comparer))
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
    unfused_ran = row.rate_old is not None or bool(row.benchmark and not row.old.failure)
    return unfused_ran and (excused or is_failure(row.speed, row.accuracy))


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
        variant: [
            row
            for row in rows
            if row.unmeasured != "absent" and (row.speed not in ("added", "removed") or is_wrong(row))
        ]
        for variant, rows in compared.items()
    }
    return {variant: rows for variant, rows in found.items() if rows}


def _moves(frame: pd.DataFrame, variant: str, past: Sequence[DatedRun]) -> Gains:
    """The gains but for a constant. A night's follows two ratios to the yardstick, which do not drift."""

    is_nightly = bool(past) and past[-1].document.kind == "nightly"
    levels: defaultdict[str, Gains] = defaultdict(dict)
    codes, all_series = pd.factorize(frame["series"].to_numpy())
    is_either = np.array([each.variant in (variant, UNFUSED) for each in all_series], dtype=bool)[codes]
    wanted = is_either if is_nightly else frame["rate_yardstick"] == UNFUSED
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
        return _WRONG if row.rate_new or (row.benchmark and row.accuracy != "error") else SPEED["error"]
    return _LOOKS_SLOWER if _looks_slower(row) and not row.worse_costs else compare_status(row)


def _looks_slower(row: Comparison) -> bool:
    return row.speed == "unsure" and (row.diff_pct or 0) < -row.threshold_pct


def harmed(rows: Sequence[Comparison]) -> list[Comparison]:
    """The wrong first, then the slowest."""
    found = filter(_harm_in_words, rows)
    return sorted(
        found,
        key=lambda row: (not is_wrong(row), row.speed != "slower", not row.worse_costs, row.diff_pct or 0),
    )


def _harm_in_words(row: Comparison) -> str | None:
    harms = {
        "is wrong or does not run": is_wrong(row),
        "is slower": row.speed == "slower",
        "is worse in another metric": row.worse_costs,
        "looks slower": _looks_slower(row),
        "may be worse in another metric": row.unsure_costs,
    }
    return next((words for words, holds in harms.items() if holds), None)


def harm_sentence(rows: Sequence[Comparison]) -> tuple[Tone, str]:
    if not rows:
        return "good", "No case was found to be wrong or slower for it."
    counts = Counter(map(_harm_in_words, rows))
    parts = [f"{what} in {text.count(number, 'row')}" for what, number in counts.items()]
    return fusion_status(rows[0]).tone, f"Fusion {', and '.join(parts)}."


def _row_address(site: Site, row: Comparison, run: Run) -> str:
    """Leads to the row that sets its variant against `unfused`, which a nightly's own table does not have."""
    if run.kind != "nightly":
        return site.run_address(run.run, row=row.id)
    return site.compare_address(
        run.run, run.run, old_variant=UNFUSED, new_variant=row.new.variant, row=row.id
    )


class Harm(NamedTuple):
    row: Comparison
    address: str
    status: Status
    sentences: list[str]
    command: str
    drawing: Markup


def _harm(site: Site, row: Comparison, run: Run) -> Harm:
    costs = (sentences.cost_change(name, row.metrics[name]) for name in row.worse_costs or row.unsure_costs)
    what = [f"{text.capitalised(cost)}." for cost in costs]
    if is_wrong(row):
        what.insert(0, text.capitalised(tolerance_sentence(row)))
    elif row.speed == "slower" or _looks_slower(row):
        rates = f"{text.rate(row.rate_new)} samples per second against {text.rate(row.rate_old)} unfused"
        what.insert(0, f"{text.diff(row.diff_pct)}: {rates}.")
    command = command_for(
        row, "explain", "--variants", f"{UNFUSED},{row.new.variant}", *build_flag(run, row.new)
    )
    command = command if row.is_onnx else row.reproduce or ""
    reasons = [*what, *(row.reasons or reasons_for(row))]
    drawing = render_regions(row.model_copy(update={"declined": []}), 1) if top_region(row) else Markup()
    return Harm(row, _row_address(site, row, run), fusion_status(row), reasons, command, drawing)


class OpChanges(NamedTuple):
    totals: tuple[int, int]
    # By "Removed" and "Added": the first few kinds of op, and all of them.
    lines: dict[str, tuple[str, str]]


def _op_changes(rows: Sequence[Comparison], named: int) -> OpChanges | None:
    old, new = Counter[str](), Counter[str]()
    for row in rows:
        if row.ops_old is not None and row.ops_new is not None:
            old.update(row.ops_old)
            new.update(row.ops_new)
    lines = {}
    for word, ops in (("Removed", old - new), ("Added", new - old)):
        if listed := [f"{count:,}\N{NO-BREAK SPACE}{text.inert(op)}" for op, count in ops.most_common()]:
            more = f" and {text.count(len(listed) - named, 'more kind')}" if len(listed) > named else ""
            lines[word] = ", ".join(listed[:named]) + more, ", ".join(listed)
    return OpChanges((old.total(), new.total()), lines) if old or new else None


class Gain(NamedTuple):
    row: Comparison
    address: str
    status: Status
    ops: OpChanges | None
    # The points of a small line of its past, and how far that moved.
    spark: str | None
    moved: str


def _gains(site: Site, fusion: Fusion) -> list[Gain]:
    found, rows = [], fusion.rows[fusion.variant]
    for row in sorted(rows, key=lambda row: (is_wrong(row) or row.diff_pct is None, -(row.diff_pct or 0))):
        past, spark, moved = fusion.gains.get((row.case, row.batch), {}), None, ""
        if len(past) > 1:
            first, *_, last = past.values()
            spark, moved = (
                sparkline([past.get(run) for run in fusion.past]),
                f"{percent(last - first):+z,.1f}%",
            )
        address, ops = _row_address(site, row, fusion.run), _op_changes([row], OPS_IN_ROW)
        found.append(Gain(row, address, fusion_status(row), ops, spark, moved))
    return found


def page(site: Site, query: Query) -> Page:
    asked = query.get("run"), query.get("variant")
    fusion = site.kept(("fusion", *asked), lambda: read_fusion(site, *asked))
    if fusion is None:
        return site.page("fusion", "Fusion", fusion=None)
    run, rows = fusion.run, fusion.rows[fusion.variant]
    harm = harmed([row for own in fusion.rows.values() for row in own])
    values = [None if mean is None else power(mean) for mean in fusion.means]
    has_trend = len(values) - values.count(None) > 1
    return site.page(
        "fusion",
        "Fusion",
        trend(site, fusion.past, values, AS_TIMES) if has_trend else None,
        fusion=fusion,
        query=query,
        headlines=[_buys(name, own) for name, own in fusion.rows.items()],
        harm_sentence=harm_sentence(harm),
        setting=sentences.setting(run),
        cautions=sentences.cautions(run) + ([_NOT_IN_TURNS] if run.kind == "nightly" else []),
        harms=[_harm(site, row, run) for row in harm[:CARDS_SHOWN]],
        more_harms=len(harm[CARDS_SHOWN:]),
        ops=_op_changes(rows, OPS_IN_TOTAL),
        has_trend=has_trend,
        gains=_gains(site, fusion),
        drawn=[(row, render_regions(row)) for row in _rewritten(rows)[:CASES_DRAWN]],
        bars=DiffBars(row.diff_pct for row in rows),
    )


def _rewritten(rows: list[Comparison]) -> list[Comparison]:
    """Returns the rows with their rewritten regions alone, the largest gain first."""
    own = (
        row.model_copy(update={"regions": [each for each in row.regions if each.is_rewritten]})
        for row in rows
    )
    return sorted((row for row in own if row.regions or row.declined), key=lambda row: -(row.diff_pct or 0))


def _buys(variant: str, rows: list[Comparison]) -> str:
    logs = [_gain(row) for row in rows if _has_gain(row)]
    if not logs and any(row.main_metric != RATE.name and not is_wrong(row) for row in rows):
        return f"No case has a rate both as {text.inert(variant)} and unfused."
    if not logs:
        return f"No case runs rightly both as {text.inert(variant)} and unfused."
    cases = text.count(len(rows), "case")
    return (
        f"{text.inert(variant)} runs at {power(statistics.fmean(logs)):,.2f}× the rate of unfused, "
        f"in the geometric mean of {cases if len(logs) == len(rows) else f'{len(logs):,} of {cases}'}."
    )
