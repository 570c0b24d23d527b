"""Alerts on what a night either has or has not: outputs that are wrong or changed, an error, a missing case.

They are judged for each case and variant, whatever the machine, shapes or model file of the night.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from fusewatch.db.document.alert import Alert, Night
from fusewatch.db.queries.history import DatedRun, Point
from fusewatch.runner.history.case_history import CaseHistory
from fusewatch.runner.history.raising import new_alert


@dataclass(frozen=True)
class _Mark:
    bad: bool
    run: DatedRun
    # Of a night that lacks the case, an earlier night's.
    point: Point

    @property
    def night(self) -> Night:
        if self.run is self.point.run:
            return self.point.night
        run = self.run.document
        runtime = run.rebuild.runtime if run.rebuild else self.point.new.runtime
        return Night(run=run.run, at=self.run.at, commit=run.commit, runtime=runtime)


def judge_conditions(case: CaseHistory, complete_nightlies: Sequence[DatedRun], alerts: list[Alert]) -> None:
    """Adds to the case's `alerts`, and changes them."""
    nightly = (point for own in case.points.values() for point in own if point.run.document.kind == "nightly")
    points = sorted(nightly, key=lambda point: point.run.at)
    # A model that cannot be read may not tell its batch, but its row keeps its id.
    batches = {point.row: point.series.batch for point in points if point.series.batch is not None}
    timelines = defaultdict(list)
    for point in points:
        timelines[point.series.variant, batches.get(point.row)].append(point)
    for subject, timeline in timelines.items():
        own = [alert for alert in alerts if (alert.variant, batches.get(alert.row, alert.batch)) == subject]
        for kind in ("tolerance", "error"):
            known = [alert for alert in own if alert.kind == kind]
            alerts += _follow(kind, list(_faults(kind, timeline, known)), known, case.since)
        alerts += _output_changes(case, timeline, [alert for alert in own if alert.kind == "outputs"])
        for zoo in dict.fromkeys(point.run.document.zoo for point in timeline):
            known = [alert for alert in own if alert.kind == "missing" and alert.zoo == zoo]
            alerts += _follow("missing", _absences(zoo, timeline, complete_nightlies), known, case.since)


def _faults(kind: str, timeline: Sequence[Point], known: Sequence[Alert]) -> Iterator[_Mark]:
    """`known` means "as the yardstick", which is bad after `fixed`, and no cure for a case that was well."""
    runs = {point.run.document.run for point in timeline}
    last_good, is_bad = None, False
    for point in timeline:
        ran = point.rate_new is not None
        if point.accuracy == "known" and ran == (kind == "tolerance"):
            if last_good == "fixed":
                bad = True
            elif (is_bad and last_good != "known") or any(_began_unseen(each, point, runs) for each in known):
                continue
            else:
                bad = False
        elif kind == "tolerance" and point.accuracy in ("failed", "passed", "fixed", "changed"):
            bad = point.accuracy == "failed"
        elif kind == "error" and (ran or "error" in (point.speed, point.accuracy)):
            bad = "error" in (point.speed, point.accuracy)
        else:
            continue
        last_good, is_bad = last_good if bad else point.accuracy, bad
        yield _Mark(bad, point.run, point)


def _output_changes(case: CaseHistory, timeline: Sequence[Point], known: list[Alert]) -> list[Alert]:
    """An alert for each night whose model gives other outputs than the yardstick's and the last night's."""
    judged = [point for point in timeline if point.accuracy in ("passed", "fixed", "changed")]
    new: list[Alert] = []
    for before, point in zip([None, *judged], judged, strict=False):
        if point.run.at < case.since:
            continue
        if point.accuracy != "changed":
            for alert in known + new:
                if alert.first_bad.at < point.run.at:
                    alert.recovered = alert.recovered or point.night
        elif not any(alert.first_bad.run == point.night.run for alert in known + new) and (
            before is None or before.accuracy != "changed" or _changed_again(case, before, point)
        ):
            new.append(new_alert("outputs", point, before and before.night, point.night))
    return new


def _changed_again(case: CaseHistory, before: Point, after: Point) -> bool:
    """A model that was only saved anew lies as far from the yardstick's as it did."""
    rows = case.whole_row(before), case.whole_row(after)
    first, second = (row.loss.relative_error if row.loss else None for row in rows)
    is_as_far = first is not None and second is not None and math.isclose(first, second, rel_tol=1e-4)
    return rows[0].new.model_digest != rows[1].new.model_digest and not is_as_far


def _began_unseen(alert: Alert, point: Point, runs: set[str]) -> bool:
    """Whether the alert was on at that point, and the night that could judge it was not read."""
    unseen = alert.last_good is None or alert.last_good.run not in runs
    return unseen and _spans(alert, point.run.at, None) and alert.first_bad.at <= point.run.at


def _absences(zoo: str | None, timeline: Sequence[Point], complete: Sequence[DatedRun]) -> list[_Mark]:
    in_zoo = [point for point in timeline if point.run.document.zoo == zoo]
    marks = [
        _Mark(point.speed == "removed", point.run, point)
        for point in in_zoo
        if point.speed != "removed" or point.run.document.complete
    ]
    present = {point.run for point in in_zoo}
    for run in complete:
        if run.document.zoo == zoo and run not in present and run.at > in_zoo[0].run.at:
            marks.append(_Mark(True, run, next(each for each in reversed(in_zoo) if each.run.at < run.at)))
    return sorted(marks, key=lambda mark: mark.run.at)


def _follow(kind: str, marks: Sequence[_Mark], known: list[Alert], since: datetime) -> list[Alert]:
    """Gives each spell of bad nights an alert, and returns those that are new."""
    spells = [list(spell) for _, spell in itertools.groupby(marks, key=lambda mark: mark.bad)]
    new: list[Alert] = []
    # Each kind of machine that has not passed since it failed, and the alert for that.
    failing: dict[str, Alert] = {}
    for index, spell in enumerate(spells):
        machines = {mark.point.series.machine_kind for mark in spell}
        if not spell[0].bad:
            failing = {machine: alert for machine, alert in failing.items() if machine not in machines}
            continue
        cure = spells[index + 1][0].night if index + 1 < len(spells) else None
        alert = next((each for each in known + new if _spans(each, spell[0].run.at, cure)), None)
        if alert is None and kind != "missing":
            # A fault of one kind of machine comes and goes with the machine, and stays one alert.
            alert = failing.get(spell[0].point.series.machine_kind)
        if cure is None or cure.at >= since:
            if alert is None:
                last_good = spells[index - 1][-1].night if index else None
                alert = new_alert(kind, spell[0].point, last_good, spell[0].night)
                new.append(alert)
            alert.recovered = cure
        if alert:
            failing |= dict.fromkeys(machines, alert)
    if spells and not spells[-1][0].bad:
        # Its bad nights may lie further back than was read.
        for alert in known:
            later = (mark.night for mark in spells[-1] if mark.run.at > alert.first_bad.at)
            alert.recovered = alert.recovered or next(later, None)
    return new


def _spans(alert: Alert, start: datetime, end: Night | None) -> bool:
    """Whether it was on at some time from `start` to before `end`."""
    ended = alert.recovered is not None and alert.recovered.at <= start
    return not ended and (end is None or alert.first_bad.at < end.at)
