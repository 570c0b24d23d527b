"""Compares two stored runs, or two variants, whose sides were mostly not timed in turns with each other."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusewatch.db.document import Comparison, Result, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import SPEEDS
from fusewatch.db.document.metrics import RATE, is_custom
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.errors import InputError
from fusewatch.db.queries.history import DatedRun
from fusewatch.runner.history.costs import judge_costs
from fusewatch.runner.history.drift import (
    DEFAULT_RATE_DRIFT,
    DEFAULT_RATIO_DRIFT,
    LEARNT,
    NO_DRIFT,
    RAISED,
    RUNS_READ,
    RUNS_TO_LEARN_FROM,
    Drift,
    learnt_drift,
)
from fusewatch.runner.history.fits import Floats, median, noise_of
from fusewatch.runner.history.frame import NO_TRACK, History, Point, points_of
from fusewatch.runner.history.imported import INTERVALS, Surroundings, stands_alone
from fusewatch.runner.history.installed import DEVIATIONS_BETWEEN_RUNS, MOVED, changed_code
from fusewatch.runner.history.stored import (
    Stored,
    blank_side,
    results_of,
    row_between,
    swapped_row,
    with_reasons,
)
from fusewatch.runner.timing.statistics import Estimate, ratio_variance
from fusewatch.runner.timing.stopping import judge_without_interval, stored_change

if TYPE_CHECKING:
    from fusewatch.db import Database

CASES_NAMED = 24
# No machine's speed or model's cost changes by more than this factor, and what is derived must stay finite.
_MOST_SCALE = 1000


class UnlikeRunsError(InputError):
    """The runs differ in their machines or threads, and `any_machine` was not given."""


_BORROWED_MOVE = "The interval allows for a move of the yardstick that only another kind of machine measured."


class _Scaling(NamedTuple):
    """How much faster the machine was for the new side, and how well that is known."""

    factor: float
    doubt: Drift = NO_DRIFT


@dataclass
class _Past:
    """The logarithms of one track's values and rates, with the number of each one's run among `run_count`."""

    run_count: int
    runs: NDArray[Any]
    values: Floats
    rates: Floats

    @cached_property
    def yardstick_rates(self) -> Floats:
        """By the number of the run, and NaN where the track lacks it."""
        found = np.full(self.run_count, np.nan)
        found[self.runs] = self.rates - self.values
        return found

    @cached_property
    def noise_of_values(self) -> float:
        return noise_of(self.values)


Joined = dict[tuple[object, ...], tuple[Stored | None, Stored | None]]


def compare_runs(
    database: "Database", new: Run, old: Run, any_machine: bool, variants: tuple[str, str] | None = None
) -> Run:
    """Each variant against itself, or else the old and the new of `variants`."""
    with database.reading_history() as reader:
        compared = Comparer(History(reader), new, old).compare(variants, any_machine, with_costs=True)
    for row in () if compared.paired else compared.rows:
        with_reasons(row)
    return compared


def sides_note(new: Run, old: Run) -> str:
    if old.run == new.run:
        return f"Both sides are from run {new.run}."
    return f"The old side is run {old.run}, and the new side run {new.run}."


class Comparer:
    def __init__(self, history: History, new: Run, old: Run) -> None:
        self._history, self._new, self._old = history, new, old

    @cached_property
    def _sides(self) -> list[DatedRun]:
        found = {self._history.reader.find(run.run) for run in (self._old, self._new)}
        return sorted(found, key=lambda run: (run.at, run.id))

    @cached_property
    def _kinds(self) -> tuple[str, ...]:
        kind = self._sides[-1].document.kind
        return HISTORY_KINDS if kind in HISTORY_KINDS else (kind,)

    @cached_property
    def _recent(self) -> list[DatedRun]:
        later = self._sides[-1]
        return self._history.reader.up_to(self._kinds, later.document.zoo, later, RUNS_READ)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The points of both runs, and of the runs that led up to the later one."""
        runs = {*self._recent, *(run for run in self._sides if run.document.kind in self._kinds)}
        return self._history.frame(runs, each_side=self._kinds != HISTORY_KINDS)

    def compare(
        self, variants: tuple[str, str] | None, any_machine: bool = True, with_costs: bool = False
    ) -> Run:
        new, old = self._new, self._old
        if variants and old.run == new.run and (paired := self._paired(variants)):
            return new.model_copy(update={"rows": paired})
        old_variant, new_variant = variants or (None, None)
        joined = self._join(results_of(old, old_variant), results_of(new, new_variant), bool(variants))
        notes = [sides_note(new, old), *self._cautions(joined, any_machine)]
        around_old = around_new = None
        if not variants and stands_alone(old) and stands_alone(new):
            around_old, around_new = (Surroundings(self._history, run) for run in (old, new))
            notes.append(INTERVALS)
        sides = [blank_side(run, variant) for run, variant in ((old, old_variant), (new, new_variant))]
        rows, by_ratios = [], 0
        for position, (key, (before, after)) in enumerate(joined.items()):
            row = row_between(before, after, sides, variants)
            row.id, row.position = fingerprint(*key), position
            if before and after and around_new and before.result.model_id == after.result.model_id:
                around_new.judge(row, before, after, len(joined), around_old)
            elif before and after:
                by_ratios += self._judge_speed(row, before, after, len(joined))
                has_no_time = not (row.is_our_timing or before.rate or after.rate)
                if has_no_time and before.result.model_id == after.result.model_id:
                    _judge_without_rate(row, before, after, len(joined))
                elif (with_costs or not row.is_our_timing) and row.diff_pct is not None:
                    judge_costs(row, before, after, len(joined))
            elif _lacks_cases(*((old, new) if after else (new, old))):
                row.speed, row.unmeasured = "skipped", "absent"
                row.message = row.message if after else "The new run did not get to this case."
            rows.append(row)
        if by_ratios:
            anchor = "yardstick" if new.kind == "nightly" else "variant"
            diffs = sum(row.diff_pct is not None for row in rows)
            share = "every row" if by_ratios == diffs else f"{by_ratios:,} of {diffs:,} rows"
            notes.insert(
                0,
                f"In {share} with a diff, though, both sides were timed in turns with a {anchor}, "
                "and the diff is of their ratios to it, which cancels that drift.",
            )
        complete = new.complete and old.complete and not any(row.unmeasured == "absent" for row in rows)
        return new.model_copy(update={"rows": rows, "paired": False, "complete": complete, "notes": notes})

    def _paired(self, variants: tuple[str, str]) -> list[Comparison]:
        """The rows that timed the two variants in turns, whichever of them was the old side."""
        pairs = [
            (row, machine) for row, machine in self._new.rows_with_machines() if row.between == "variants"
        ]
        return [row for row, _ in pairs if (row.old.variant, row.new.variant) == variants] or [
            swapped_row(self._new, row, machine)
            for row, machine in pairs
            if (row.new.variant, row.old.variant) == variants
        ]

    def _join(self, old: list[Stored], new: list[Stored], across_variants: bool) -> Joined:
        """By case, batch and variant, and by precision and shapes where a run has namesakes."""

        def name(stored: Stored) -> tuple[object, ...]:
            case = self._history.reader.repairs.name_of(stored.row.case), stored.row.batch or 1
            return case if across_variants else (*case, stored.result.variant)

        def workload(stored: Stored) -> tuple[object, ...]:
            return stored.row.precision, *((key, *shape) for key, shape in sorted(stored.row.shapes.items()))

        shared = set()
        for results in (old, new):
            uses = Counter(each for each, _ in {(name(stored), workload(stored)) for stored in results})
            shared |= {each for each, count in uses.items() if count > 1}
        before, after = (
            {name(each) + (workload(each) if name(each) in shared else ()): each for each in results}
            for results in (old, new)
        )
        # What a run has yet to measure is left out.
        return {
            key: (before.get(key), after.get(key))
            for key in after | before
            if (key in before or self._old.state != "running")
            and (key in after or self._new.state != "running")
        }

    def _cautions(self, joined: Joined, any_machine: bool) -> list[str]:
        notes = []
        if differences := _differences(self._new, self._old, joined):
            if not any_machine:
                raise UnlikeRunsError(f"The runs cannot be compared: {differences}.")
            notes.append(f"The runs differ in more than their builds: {differences}.")
        for side, (run, other) in enumerate([(self._old, self._new), (self._new, self._old)]):
            if run.run in self._history.reader.repairs.excluded:
                notes.append(f"Run {run.run} is excluded from history.")
            cases = list(
                dict.fromkeys(
                    each.row.case for pair in joined.values() if not pair[side] for each in pair if each
                )
            )
            if cases and _lacks_cases(run, other):
                more = f", and {len(cases) - CASES_NAMED:,} more" * (len(cases) > CASES_NAMED)
                notes.append(f"Run {run.run} did not measure {', '.join(cases[:CASES_NAMED])}{more}.")
        return list(dict.fromkeys(notes))

    @cached_property
    def _by_row(self) -> dict[tuple[str, str, str], Point]:
        points = points_of(self.frame[self.frame["run"].isin(self._sides)])
        return {(point.run.document.run, point.row, point.series.variant): point for point in points}

    @cached_property
    def _tracks(self) -> dict[int, _Past]:
        """Over the recent runs alone: one from long before would be no neighbour of the first."""
        frame = self.frame[self.frame["run"].isin(self._recent)]
        runs, distinct = pd.factorize(frame["run"])
        values, rates = (np.log(frame[name].to_numpy()) for name in ("rate_value", "rate_new"))
        places: dict[Any, Any] = frame.groupby("rate_track").indices
        return {
            track: _Past(len(distinct), runs[at], values[at], rates[at])
            for track, at in places.items()
            if track != NO_TRACK
        }

    def point_of(self, stored: Stored) -> Point | None:
        return self._by_row.get((stored.run.run, fingerprint(stored.row.id), stored.result.variant))

    def runs_in_track(self, point: Point) -> int:
        return len(self._tracks[point.track].runs)

    def _judge_speed(self, row: Comparison, old: Stored, new: Stored, rows: int) -> bool:
        """Says whether it went by the sides' ratios to what they were timed in turns with."""
        if not (old.rate and new.rate):
            return False
        before, after = self.point_of(old), self.point_of(new)
        if why := _why_incomparable(old, new, before, after):
            row.speed, row.rate_old, row.notes, row.unmeasured = "skipped", None, [why], "untimed"
            return False
        scaling, chance = self._scaling(old, new, before, after), self.drift((before, after), False)
        least = max(
            math.log1p(row.threshold_pct / 100), DEVIATIONS_BETWEEN_RUNS * (chance or DEFAULT_RATE_DRIFT).sd
        )
        if scaling and -math.log(scaling.factor) > least and (names := changed_code(old.row, new.row)):
            # No pair of builds shows it again, since both would run what is installed now.
            scaling, row.reproduce, row.notes = None, None, [MOVED.format(", ".join(names))]
        if scaling:
            row.old, row.rate_old = _scaled(row.old, scaling.factor), old.rate * scaling.factor
            row.notes = [
                "The old side's rate and times are scaled by how much the machine's speed had changed."
            ]
            variances = [
                ratio_variance(each.row.low_pct, each.row.high_pct, each.row.rounds) for each in (old, new)
            ]
            _borrow_profile(row, new)
        else:
            variances = [rate_variance(each.result.round_rates) for each in (old, new)]
        assert row.rate_old is not None
        row.diff_pct = 100 * (new.rate - row.rate_old) / row.rate_old
        learnt = self.drift((before, after), bool(scaling))
        if None in variances and learnt is None and not (scaling and scaling.doubt.sd):
            row.speed = judge_without_interval(row.diff_pct, row.threshold_pct)
            return bool(scaling)
        drift, doubt = (
            learnt or (DEFAULT_RATIO_DRIFT if scaling else DEFAULT_RATE_DRIFT),
            scaling.doubt if scaling else NO_DRIFT,
        )
        # The variation between runs includes that within them, unless these two were unusually noisy.
        error = math.hypot(max(drift.sd, math.sqrt(sum(filter(None, variances)))), doubt.sd)
        rate = Estimate(
            math.log(row.rate_old), math.log(new.rate), error, max(drift, doubt).freedom, rounds=1
        )
        change = stored_change(RATE, rate, row.threshold_pct, rows)
        row.low_pct, row.high_pct, row.speed = change.low_pct, change.high_pct, SPEEDS[change.verdict]
        row.notes.append(_interval_note(max(drift, doubt)))
        if change.threshold_pct and change.threshold_pct > row.threshold_pct:
            row.threshold_pct = change.threshold_pct
            row.notes.append(RAISED)
        return bool(scaling)

    def _scaling(
        self, old: Stored, new: Stored, before: Point | None, after: Point | None
    ) -> _Scaling | None:
        scaling = None
        if before and after and before.yardstick and after.yardstick:
            scaling = self._scaling_by_history(before, after)
        elif old.anchor and old.anchor == new.anchor and old.row.rate_old and new.row.rate_old:
            scaling = _Scaling(new.row.rate_old / old.row.rate_old)
        return scaling if scaling and 1 / _MOST_SCALE < scaling.factor < _MOST_SCALE else None

    def _scaling_by_history(self, old: Point, new: Point) -> _Scaling | None:
        if NO_TRACK in (old.track, new.track):
            return None
        # By the yardstick, in the units of the two tracks.
        factor = (new.new / new.value) / (old.new / old.value)
        if old.track == new.track:
            return _Scaling(factor)
        if old.series.variant == new.series.variant:
            assert old.yardstick and new.yardstick
            scales = (
                self._history.scale_anywhere(each.series, RATE, old.yardstick, new.yardstick)
                for each in (old, new)
            )
            scale = next(filter(None, scales), None)
            # Another kind of machine measured the move, and here it may have been nothing or twice as much.
            doubt = Drift(abs(math.log(scale)) / 2, why=_BORROWED_MOVE) if scale else NO_DRIFT
            return _Scaling(new.old / old.old * scale, doubt) if scale else None
        if old.track not in self._tracks or new.track not in self._tracks:
            return None
        # The yardstick's own gain from one variant to the other is the same every night, but for the drift.
        gains = self._tracks[new.track].yardstick_rates - self._tracks[old.track].yardstick_rates
        gains = gains[~np.isnan(gains)]
        if not len(gains):
            return None
        gain = median(gains)
        # What the standard error of a median is for one value, from the median distance to it.
        spread, root = 1.86 * median(np.abs(gains - gain)), math.sqrt(len(gains))
        doubt = Drift(spread / root, len(gains) / 3)
        if len(gains) < RUNS_TO_LEARN_FROM:
            doubt = Drift(max(spread, DEFAULT_RATE_DRIFT.sd) / root)
        return _Scaling(factor / math.exp(gain), doubt)

    def drift(self, points: Sequence[Point | None], of_ratios: bool) -> Drift | None:
        """Learnt from the noisier of the points' tracks. A few real steps do not move it."""
        drifts = []
        for number in {point.track for point in points if point and (point.yardstick or not of_ratios)}:
            track = self._tracks.get(number)
            if track and len(track.runs) >= RUNS_TO_LEARN_FROM:
                noise = track.noise_of_values if of_ratios else noise_of(track.rates)
                drifts.append(learnt_drift(noise, len(track.runs)))
        return max(drifts, default=None)


def _judge_without_rate(row: Comparison, old: Stored, new: Stored, rows: int) -> None:
    """A benchmark that gives no time is judged by the values that it does give."""
    judge_costs(row, old, new, rows)
    has_values = any(each.new is not None for each in new.row.metrics.values())
    if has_values and any(map(is_custom, row.own_metrics)):
        row.speed, row.unmeasured = "same", None


def _lacks_cases(run: Run, other: Run) -> bool:
    """Whether a case that only `other` has may merely not have been measured."""
    return not run.complete or run.filter not in (None, other.filter)


def _differences(new: Run, old: Run, joined: Joined) -> str:
    """Row by row, since shards and the workers of a cluster need not be alike."""
    found = []
    pairs = [(before, after) for before, after in joined.values() if before and after]
    others = [(before, after) for before, after in pairs if before.machine != after.machine]
    if unlike := [(before, after) for before, after in others if before.machine.kind != after.machine.kind]:
        names = [
            ", ".join(filter(None, (each.machine.cpu, each.machine.device))) or "unknown"
            for each in unlike[0]
        ]
        machines = f"their machines are {names[0]} and {names[1]}" + " with other instruction sets" * (
            names[0] == names[1]
        )
        share = f" for {unlike[0][1].row.case}, and differ in {len(unlike):,} of {len(pairs):,} rows"
        found.append(machines + (share if len(unlike) < len(pairs) else ""))
    if new.threads != old.threads:
        found.append(f"their thread counts are {old.threads} and {new.threads}")
    return "; ".join(found)


def _why_incomparable(old: Stored, new: Stored, before: Point | None, after: Point | None) -> str | None:
    if old.rate and new.rate and not _MOST_SCALE**-30 < new.rate / old.rate < _MOST_SCALE**30:
        return "The rates are too far apart for both to be measurements."
    if any(point and point.is_refuted for point in (before, after)):
        return "One side's rate is a drop that a second measurement did not find again."
    if before and after and before.series is after.series:
        return None
    # One variant is another thing with its dimensions pinned than with them free.
    is_repinned = old.result.variant == new.result.variant and old.result.free_dims != new.result.free_dims
    # Within a run, a variant may have converted the model.
    one, other = ((each.row.shapes, each.row.precision, each.result.model_id) for each in (old, new))
    if is_repinned or (one != other and old.run.run != new.run.run):
        return "The model, its input shapes or their pinning differ between the runs."
    return None


def rate_variance(round_rates: Sequence[float]) -> float | None:
    """Of the logarithm of a result's rate, from its rounds."""
    return float(np.var(np.log(round_rates), ddof=1)) / len(round_rates) if len(round_rates) > 1 else None


def _interval_note(drift: Drift) -> str:
    if drift.why:
        return drift.why
    if math.isfinite(drift.freedom):
        return LEARNT
    return (
        f"The interval allows for runs that differ by {drift.sd:.0%}, "
        f"until {RUNS_TO_LEARN_FROM} runs of a case show how they do. `fusewatch compare` is sharper."
    )


def _scaled(result: Result, speed: float) -> Result:
    return result.model_copy(
        update={
            "p50_ms": result.p50_ms and result.p50_ms / speed,
            "p95_ms": result.p95_ms and result.p95_ms / speed,
            "samples_ms": [sample / speed for sample in result.samples_ms],
            "round_rates": [rate * speed for rate in result.round_rates],
            "op_times_ms": {op: time / speed for op, time in result.op_times_ms.items()},
        }
    )


def _borrow_profile(row: Comparison, new: Stored) -> None:
    """A night that ran as its yardstick did has no profile, so the yardstick's can stand for it."""
    profile = new.row.old.op_times_ms
    if row.between == new.row.between == "builds" and profile and not row.old.op_times_ms:
        row.old.op_times_ms, row.yardstick_profile = profile, True
        row.notes.append(
            "The old run has no profile, so the old times by op are the yardstick's, "
            "profiled in turns with the new side."
        )
