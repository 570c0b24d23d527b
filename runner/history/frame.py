"""History as one frame. Only this module knows yardsticks, their moves, confirmations, machines and repairs.

To the stored points it adds a `track` and a `value` for each metric. Two nights of one track can be compared,
and the change between them is the ratio of their values, however many other nights were read.
"""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusewatch.db.document import Accuracy, Run, Speed
from fusewatch.db.document.alert import Night
from fusewatch.db.document.comparison import RATE_VERDICTS, is_failure
from fusewatch.db.document.metrics import RATE, Metric, MetricVerdict, is_custom
from fusewatch.db.queries.history import Build, DatedRun, HistoryReader, Series, Span, metrics_in
from fusewatch.db.schema import METRIC_KEYS

NO_TRACK = -1
# Absolute values drift with the machine, so they are not compared across a longer spell of ratios.
LONGEST_GAP = 2
# A machine is gone once its case has had so many nights elsewhere, over so long a time.
GONE_NIGHTS, GONE_FOR = 10, timedelta(days=14)
# A night's confirmations start within this of the night itself.
_CONFIRMED_WITHIN = timedelta(days=1)
# Far outside any measurement, and far enough inside a float for ratios of ratios.
SMALLEST, LARGEST = 1e-30, 1e30

# For each yardstick, the first that it is tied to, and its value over that one's.
_Ties = dict[str, tuple[str, float]]


class Confirmation(NamedTuple):
    """A second measurement of a metric that looked worse in a night, against the last good build."""

    at: datetime
    verdict: MetricVerdict
    ratio: float

    @property
    def refutes(self) -> bool:
        return self.verdict in ("same", "better")


class Point(NamedTuple):
    """One line of the frame, with one of its metrics. A number that is unknown is NaN."""

    id: int
    run: DatedRun
    # The fingerprint of the row's id.
    row: str
    series: Series
    build: Build
    speed: Speed
    accuracy: Accuracy
    tolerance_used: float
    # Whether its new side gave a rate or, if it timed itself, any other value.
    has_results: bool
    # What it was timed in turns with: a build's fingerprint, or in a `run` a variant.
    yardstick: str | None
    old: float
    new: float
    low_pct: float
    high_pct: float
    threshold_pct: float
    confirmation: Confirmation | None
    track: int
    # Its ratio to the track's latest yardstick, or without one the metric itself.
    value: float

    @property
    def night(self) -> Night:
        run = self.run.document
        return Night(
            run=run.run, at=self.run.at, commit=self.build.commit or run.commit, runtime=self.build.runtime
        )

    @property
    def ran(self) -> bool:
        return not math.isnan(self.new)

    def threshold_of(self, metric: Metric) -> float:
        """Returns the percentage that the row stored, or else its run's."""
        stored = self.threshold_pct
        return self.run.document.threshold_of(metric) if math.isnan(stored) else stored

    @property
    def is_self_timed(self) -> bool:
        return _is_self_timed(self.run, self.series)

    @property
    def stands_in(self) -> bool:
        """Whether it is the row of a whole benchmark that failed, which is gone once that is mended."""
        return self.series.names_no_result and self.fails and not self.has_results

    @property
    def fails(self) -> bool:
        return is_failure(self.speed, self.accuracy)

    @property
    def is_refuted(self) -> bool:
        return self.confirmation is not None and self.confirmation.refutes


def points_of(frame: pd.DataFrame, metric: Metric = RATE) -> list[Point]:
    own = Point._fields.index("yardstick")
    names = [*Point._fields[:own], *(f"{metric.name}_{name}" for name in Point._fields[own:])]
    lines = zip(*(frame[name].tolist() for name in names), strict=True)
    # As Point._make does, at half the cost.
    return list(map(tuple.__new__, itertools.repeat(Point), lines))


def is_gone(last_seen: datetime, later_nights: Sequence[datetime]) -> bool:
    """`later_nights` are the times, in order, at which the case was measured elsewhere since."""
    return len(later_nights) >= GONE_NIGHTS and later_nights[-1] - last_seen >= GONE_FOR


class History:
    """Serves one transaction."""

    def __init__(self, reader: HistoryReader) -> None:
        self.reader = reader
        self._ties: dict[str, dict[Series, _Ties]] = {}

    @cached_property
    def cases(self) -> dict[str, list[Series]]:
        """The series as they are stored, under the name that their case has now."""
        found = defaultdict(list)
        for series in self.reader.series.values():
            found[self.reader.repairs.name_of(series.case)].append(series)
        return dict(found)

    def continuation(self, series: Series) -> Series:
        """The series that stands for it in the frame, which after a rename is another."""
        return self._continuations.get(series, series)

    def on_other_machines(self, series: Series) -> list[Series]:
        own = (series.workload, series.variant, series.variant_id)
        return [
            other
            for other in dict.fromkeys(map(self.continuation, self.cases[series.case]))
            if other is not series and (other.workload, other.variant, other.variant_id) == own
        ]

    def frame(
        self,
        of_runs: Collection[DatedRun] = (),
        variants: Collection[str] | None = None,
        spans: Iterable[Span] = (),
        metrics: Collection[Metric] | None = (RATE,),
        *,
        each_side: bool = False,
    ) -> pd.DataFrame:
        """The points that `HistoryReader.points` gives, less those of excluded runs.

        With `each_side`, both sides of a row become points, with no yardstick.
        """
        if nights := [run.at for run in of_runs if run.document.kind == "nightly"]:
            of_runs = [
                *of_runs,
                *self.reader.between("confirm", min(nights), max(nights) + _CONFIRMED_WITHIN),
            ]
        frame = self._repaired(self.reader.points(of_runs, variants, spans, metrics))
        metrics = metrics or metrics_in(frame)
        frame = _with_confirmations(frame, metrics)
        if each_side:
            frame = _each_side(frame, metrics)
        columns: dict[str, Any] = {"has_results": _has_results(frame)}
        old_sides = _old_sides(frame)
        for metric in metrics:
            # A benchmark may report a metric that its yardstick never did, or no rate.
            had = frame[f"{metric.name}_old"].notna() if is_custom(metric.name) else frame["rate_old"] > 0
            yardsticks = np.where(had.to_numpy(), old_sides, np.array(None))
            columns[f"{metric.name}_yardstick"] = pd.Series(yardsticks, dtype=object)
            tracked = self._tracks(frame, yardsticks, metric)
            columns[f"{metric.name}_track"], columns[f"{metric.name}_value"] = tracked
        return pd.concat([frame, pd.DataFrame(columns)], axis=1)

    def scale(self, series: Series, metric: Metric, yardstick: str | None, unit: str | None) -> float | None:
        """What turns a ratio to `yardstick` into one to `unit`, if this kind of machine has tied the two."""
        if yardstick == unit:
            return 1
        if yardstick is None or unit is None:
            return None
        one, other = (self.tie(series, metric, each) for each in (yardstick, unit))
        return one[1] / other[1] if one[0] == other[0] else None

    def tie(self, series: Series, metric: Metric, yardstick: str) -> tuple[str, float]:
        """The first yardstick that this one is tied to on the series' machine, and its value over that."""
        return self._ties_of(metric).get(series, {}).get(yardstick, (yardstick, 1))

    def scale_anywhere(self, series: Series, metric: Metric, yardstick: str, unit: str) -> float | None:
        """Another kind of machine's tie will do to set ratios side by side, though not to seek a step."""
        candidates = [series] if yardstick == unit else [series, *self.on_other_machines(series)]
        return next(filter(None, (self.scale(each, metric, yardstick, unit) for each in candidates)), None)

    @cached_property
    def _continuations(self) -> dict[Series, Series]:
        found: dict[Series, Series] = {}
        for name, own in self.cases.items():
            if any(series.case != name for series in own):
                found |= _continued(name, own, self.reader.first_nights(own))
        return found

    def _repaired(self, frame: pd.DataFrame) -> pd.DataFrame:
        if excluded := self.reader.repairs.excluded:
            frame = frame[~_where_run(frame, lambda run: run.run in excluded)]
        if self._continuations:
            frame = frame.assign(
                series=frame["series"].map(self.continuation),
                old_series=frame["old_series"].map(self.continuation),
            )
        return frame

    def _tracks(
        self, frame: pd.DataFrame, yardsticks: NDArray[Any], metric: Metric
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """A track is a series with yardsticks that are tied to each other, or in one spell without any."""
        old, new = _sides(frame, metric)
        yardstick_codes, named = pd.factorize(yardsticks)
        usable = _is_usable(new) & ((yardstick_codes < 0) | _is_usable(old))
        usable &= ~frame[f"{metric.name}_is_refuted"].to_numpy()
        at = np.flatnonzero(usable)
        all_series, is_ratio = frame["series"].to_numpy(), yardstick_codes[at] >= 0
        series_codes = pd.factorize(all_series[at])[0]
        parts = np.where(is_ratio, yardstick_codes[at], len(named) + _spells(series_codes, is_ratio))
        codes, stretches = pd.factorize(series_codes * (len(frame) + len(named)) + parts)
        ends = np.zeros(len(stretches), dtype=int)
        np.maximum.at(ends, codes, at)
        numbers, scales = np.arange(len(stretches)), np.ones(len(stretches))
        units: defaultdict[Series, list[tuple[int, str | None]]] = defaultdict(list)
        for stretch in np.argsort(-ends).tolist():
            series, yardstick = all_series[ends[stretch]], yardsticks[ends[stretch]]
            for number, unit in units[series] if yardstick else ():
                if scale := self.scale(series, metric, yardstick, unit):
                    numbers[stretch], scales[stretch] = number, scale
                    break
            else:
                units[series].append((stretch, yardstick))
        tracks, values = np.full(len(frame), NO_TRACK), np.full(len(frame), np.nan)
        tracks[at], values[at] = numbers[codes], new[at] / np.where(is_ratio, old[at], 1) * scales[codes]
        return tracks, values

    def _ties_of(self, metric: Metric) -> dict[Series, _Ties]:
        if metric.name not in self._ties:
            found = self._ties[metric.name] = defaultdict(dict)
            if metric not in metrics_in(self._moves):
                return found
            old, new = _sides(self._moves, metric)
            usable = _is_usable(old) & _is_usable(new)
            moves = self._moves[usable].assign(ratio=new[usable] / old[usable])
            for series, earlier, later, ratio in moves[["series", "old_build", "build", "ratio"]].to_numpy():
                _tie(found[series], earlier.fingerprint, later.fingerprint, ratio)
        return self._ties[metric.name]

    @cached_property
    def _moves(self) -> pd.DataFrame:
        """All that ever were, so that no tie depends on which nights are read."""
        return self._repaired(self.reader.points(self.reader.between("yardstick"), metrics=None))


def _continued(
    name: str, own: Sequence[Series], first_nights: dict[Series, datetime]
) -> dict[Series, Series]:
    """The last series under one name goes on as the first like it under the next.

    The model may differ, since its file is often renamed with the case.
    """
    found = {series: dataclasses.replace(series, case=name) for series in own if series.case != name}
    later: dict[tuple[object, ...], Series] = {}
    for series in sorted(first_nights, key=first_nights.__getitem__, reverse=True):
        key = series.workload._replace(model_id=None), series.variant, series.variant_id, series.machine_kind
        if (heir := later.get(key)) and heir.case != series.case:
            found[series] = found.get(heir, heir)
        later[key] = series
    return found


def _is_self_timed(run: DatedRun, series: Series) -> bool:
    return run.document.kind == "import" or series.benchmark is not None


def _has_results(frame: pd.DataFrame) -> NDArray[np.bool_]:
    found = frame["rate_new"].notna().to_numpy(copy=True)
    others = frame.loc[~found, ["run", "series", "has_metrics", "speed", "accuracy"]]
    found[~found] = [
        has_metrics
        and _is_self_timed(run, series)
        and speed != "removed"
        and "error" not in (speed, accuracy)
        for run, series, has_metrics, speed, accuracy in others.to_numpy()
    ]
    return found


def _sides(frame: pd.DataFrame, metric: Metric) -> list[NDArray[np.float64]]:
    return [np.maximum(frame[f"{metric.name}_{side}"].to_numpy(), metric.floor) for side in ("old", "new")]


def _with_confirmations(frame: pd.DataFrame, metrics: Collection[Metric]) -> pd.DataFrame:
    """Moves each row of a `confirm` run into a `confirmation` of the point that it measured again."""
    confirms = _where_run(frame, lambda run: run.kind == "confirm")
    again, frame = frame[confirms].to_dict("records") if confirms.any() else [], frame[~confirms]
    keys = zip(frame["run"].tolist(), frame["row"].tolist(), strict=True) if again else ()
    places = {(run.document.run, row): at for at, (run, row) in enumerate(keys)}
    columns: dict[str, Any] = {}
    for metric in metrics:
        found, refuted = np.full(len(frame), None), np.zeros(len(frame), bool)
        for line in again:
            run = line["run"].document
            if (
                metric.name in run.confirms_metrics
                and (at := places.get((run.confirms, line["row"]))) is not None
            ):
                found[at] = _confirmation(line, metric)
                refuted[at] = found[at].refutes
        columns[f"{metric.name}_confirmation"] = pd.Series(found, dtype=object)
        columns[f"{metric.name}_is_refuted"] = refuted
    return pd.concat([frame.reset_index(drop=True), pd.DataFrame(columns)], axis=1)


def _confirmation(line: Mapping[Any, Any], metric: Metric) -> Confirmation:
    old, new, low_pct, high_pct, threshold_pct = (line[f"{metric.name}_{key}"] for key in METRIC_KEYS)
    old, new = metric.floored(old), metric.floored(new)
    verdict: MetricVerdict = "unsure"
    best_pct, worst_pct = (high_pct, low_pct) if metric.higher_is_better else (low_pct, high_pct)
    if metric is RATE:
        verdict = RATE_VERDICTS.get(line["speed"], "unsure")
    # The night has pointed at this one metric, so its interval is evidence enough.
    elif metric.is_worse(best_pct) and metric.matters(old, new, threshold_pct):
        has_moved = line["speed"] in ("slower", "faster")
        expected = old * (line["rate_new"] / line["rate_old"]) ** metric.rate_power if has_moved else old
        is_own = metric.is_worse(new - expected) and metric.matters(expected, new, threshold_pct)
        verdict = "worse" if is_own else "unsure"
    elif not math.isnan(worst_pct) and not (
        metric.is_worse(worst_pct) and metric.matters(old, old * (1 + worst_pct / 100), threshold_pct)
    ):
        verdict = "same"
    return Confirmation(line["run"].at, verdict, new / old if old else math.nan)


def _each_side(frame: pd.DataFrame, metrics: Collection[Metric]) -> pd.DataFrame:
    # A row's verdicts are about its new side.
    old = frame.assign(
        series=frame["old_series"],
        build=frame["old_build"],
        speed="skipped",
        accuracy="skipped",
        tolerance_used=np.nan,
    )
    old = old.assign(**{f"{metric.name}_new": old[f"{metric.name}_old"] for metric in metrics})
    both = pd.concat([old, frame]).sort_index(kind="stable").drop_duplicates(["run", "series"], keep="last")
    unknown = [
        f"{metric.name}_{key}"
        for metric in metrics
        for key in METRIC_KEYS
        if key not in ("new", "threshold_pct")
    ]
    return both.reset_index(drop=True).assign(**dict.fromkeys(unknown, np.nan))


def _where_run(frame: pd.DataFrame, holds: Callable[[Run], bool]) -> NDArray[np.bool_]:
    codes, runs = pd.factorize(frame["run"].to_numpy())
    return np.array([holds(run.document) for run in runs], dtype=bool)[codes]


def _old_sides(frame: pd.DataFrame) -> NDArray[Any]:
    found = np.array([build.fingerprint for build in frame["old_build"].tolist()], dtype=object)
    of_variants = _where_run(frame, lambda run: run.kind == "run")
    found[of_variants] = [series.variant for series in frame["old_series"].to_numpy()[of_variants]]
    return found


def _spells(series: NDArray[Any], is_ratio: NDArray[np.bool_]) -> NDArray[Any]:
    """Counts, in each series, the spells of ratios so far that absolute values cannot bridge."""
    if is_ratio.all() or not is_ratio.any():
        return np.zeros(len(series), dtype=int)
    absolutes = pd.Series(~is_ratio).groupby(series).cumsum()
    in_a_row = pd.Series(is_ratio).groupby([series, absolutes.to_numpy()]).cumsum()
    return (in_a_row == LONGEST_GAP + 1).groupby(series).cumsum().to_numpy()


def _tie(ties: _Ties, earlier: str, later: str, ratio: float) -> None:
    """The first measurement that connects two yardsticks stands."""
    root, level = ties.setdefault(earlier, (earlier, 1.0))
    other_root, other_level = ties.setdefault(later, (later, 1.0))
    for yardstick, (its_root, its_level) in ties.items():
        if its_root == other_root != root:
            ties[yardstick] = root, its_level / other_level * level * ratio


def _is_usable(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (values > SMALLEST) & (values < LARGEST)
