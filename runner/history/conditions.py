"""Alerts on what a night either has or has not: outputs that are wrong or changed, an error, a missing case.

They are judged for each case and variant, whatever the shapes or the model file of the night. A fault lasts
until every kind of machine that showed it has been well again, or is gone.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from fusewatch.db.document.alert import Alert, Night
from fusewatch.db.queries.history import DatedRun, Span
from fusewatch.runner.history.cases import CaseHistory, narrow, new_alert, reinstate
from fusewatch.runner.history.frame import Point, is_gone, points_of

# A kind of machine, with a number of threads.
_Machine = tuple[str, int | None]
# A missing case is missing whatever the machine.
_ANY_MACHINE: _Machine = ("", None)


class _Mark(NamedTuple):
    # None for a night that does not tell.
    bad: bool | None
    run: DatedRun
    # Of a night that lacks the case, an earlier night's.
    point: Point
    machine: _Machine

    @property
    def night(self) -> Night:
        if self.run is self.point.run:
            return self.point.night
        run = self.run.document
        runtime = run.rebuild.runtime if run.rebuild else self.point.build.runtime
        return Night(run=run.run, at=self.run.at, commit=run.commit, runtime=runtime)


@dataclass
class _Fault:
    alert: Alert
    # The kinds of machine that have it, each with the time at which it was last seen.
    failing: dict[_Machine, datetime]
    # Those that were well since it began, on which a failure is another fault.
    well: set[_Machine] = field(default_factory=set)
    cure: _Mark | None = None
    expired: bool = False


def judge_conditions(case: CaseHistory, complete_nightlies: Sequence[DatedRun]) -> None:
    """Adds to the case's alerts, and changes them."""
    points = [point for point in case.points if point.run.document.kind == "nightly"]
    # A model that cannot be read may not tell its batch, but its row keeps its id.
    batches = {point.row: point.series.batch for point in points if point.series.batch is not None}
    timelines = defaultdict(list)
    for point in points:
        timelines[point.series.variant, batches.get(point.row)].append(point)
    for subject, timeline in timelines.items():
        own = defaultdict(list)
        for alert in case.alerts:
            if (alert.variant, batches.get(alert.row, alert.batch)) == subject:
                own[alert.kind].append(alert)
        if all(point.stands_in for point in timeline):
            marks = [*_faults("error", timeline, own["error"]), *_results_since(case, timeline)]
            _follow("error", sorted(marks, key=lambda mark: mark.run.at), own["error"], case)
            continue
        if own or any(point.accuracy != "passed" or point.speed == "error" for point in timeline):
            for kind in ("tolerance", "error"):
                _follow(kind, list(_faults(kind, timeline, own[kind])), own[kind], case)
            _output_changes(case, timeline, own["outputs"])
        for zoo in dict.fromkeys(map(_zoo_of, (point.run for point in timeline))):
            known = [alert for alert in own["missing"] if (alert.zoo, alert.filter) == zoo]
            marks = _absences(zoo, timeline, complete_nightlies)
            if timeline[0].series.benchmark and any(mark.bad for mark in marks):
                crashes = _crashes(case, timeline)
                marks = [mark for mark in marks if not (mark.bad and mark.run in crashes)]
            _follow("missing", marks, known, case)


def _faults(kind: str, timeline: Sequence[Point], known: Sequence[Alert]) -> Iterator[_Mark]:
    """`known` means "as the yardstick", which is bad after `fixed`, and no cure for a case that was well."""
    runs = {point.run.document.run for point in timeline}
    last_good: dict[_Machine, str] = {}
    are_bad: dict[_Machine, bool] = {}
    for point in timeline:
        machine, bad = point.series.setup, None
        if point.accuracy == "known" and point.has_results == (kind == "tolerance"):
            was_well = are_bad.get(machine) and last_good.get(machine) != "known"
            if last_good.get(machine) == "fixed":
                bad = True
            elif not was_well and not any(_began_unseen(each, point, runs) for each in known):
                bad = False
        elif kind == "tolerance" and point.accuracy in ("failed", "passed", "fixed", "changed"):
            bad = point.accuracy == "failed"
        elif kind == "error" and (point.has_results or "error" in (point.speed, point.accuracy)):
            bad = "error" in (point.speed, point.accuracy)
        if bad is not None:
            are_bad[machine] = bad
        if bad is False:
            last_good[machine] = point.accuracy
        yield _Mark(bad, point.run, point, machine)


def _results_since(case: CaseHistory, stand_ins: Sequence[Point]) -> Iterator[_Mark]:
    """The nights on which a benchmark that failed as a whole gave its results, which are other cases."""
    whole, failed = stand_ins[0].series, {point.run for point in stand_ins}
    spans = [
        span
        for series in case.history.reader.series.values()
        if (series.benchmark, series.variant) == (whole.benchmark, whole.variant)
        for span in (Span(series, until=case.since, last=1), Span(series, since=case.since))
    ]
    nights = {
        (point.run, point.series.setup): point
        for point in points_of(case.history.frame(spans=spans))
        if point.has_results and point.run not in failed
    }
    return (_Mark(False, run, point, machine) for (run, machine), point in nights.items())


def _crashes(case: CaseHistory, timeline: Sequence[Point]) -> set[DatedRun]:
    """The nights on which the case's benchmark failed as a whole, which has an alert of its own."""
    own = timeline[0].series
    spans = [
        Span(series, since=timeline[0].run.at)
        for series in case.history.reader.series.values()
        if (series.benchmark, series.variant) == (own.benchmark, own.variant) and series.names_no_result
    ]
    return {point.run for point in points_of(case.history.frame(spans=spans)) if point.stands_in}


def _began_unseen(alert: Alert, point: Point, runs: set[str]) -> bool:
    """Whether the alert was on at that point, and the night that could judge it was not read."""
    unseen = alert.last_good is None or alert.last_good.run not in runs
    return unseen and alert.first_bad.at <= point.run.at and not _ended_by(alert, point.run.at)


def _ended_by(alert: Alert, time: datetime) -> bool:
    return alert.withdrawn or (alert.recovered is not None and alert.recovered.at <= time)


def _zoo_of(run: DatedRun) -> tuple[str | None, str | None]:
    """With its filter, since a case that `-k` leaves out has not stopped reporting."""
    return run.document.zoo, run.document.filter


def _absences(
    zoo: tuple[str | None, str | None], timeline: Sequence[Point], complete: Sequence[DatedRun]
) -> list[_Mark]:
    in_zoo = [point for point in timeline if _zoo_of(point.run) == zoo]
    marks = [
        _Mark(point.speed == "removed", point.run, point, _ANY_MACHINE)
        for point in in_zoo
        if point.speed != "removed" or point.run.document.complete
    ]
    present = {point.run for point in in_zoo}
    had_it = {run.document.machine.kind for run in present}
    first_without: dict[str, datetime] = {}
    for run in (run for run in complete if run not in present and _zoo_of(run) == zoo):
        machine = run.document.machine.kind
        since = first_without.setdefault(machine, run.at)
        if run.at > in_zoo[0].run.at:
            last = in_zoo[bisect.bisect_left(in_zoo, run.at, key=lambda point: point.run.at) - 1]
            # A machine that did without the case while others ran it, as one with no GPU does, never had it.
            if machine in had_it or since > last.run.at:
                marks.append(_Mark(True, run, last, _ANY_MACHINE))
    return sorted(marks, key=lambda mark: mark.run.at)


def _follow(kind: str, marks: Sequence[_Mark], known: list[Alert], case: CaseHistory) -> None:
    """Gives each fault an alert, and says on it how the fault has ended."""
    if not known and not any(mark.bad for mark in marks):
        return
    times = [mark.run.at for mark in marks]
    first_new = bisect.bisect_left(times, case.since)
    faults = _carried_over(kind, marks[:first_new], known, case)
    carried = len(faults)
    last_good = next((mark for mark in reversed(marks[:first_new]) if mark.bad is False), None)
    for index, mark in enumerate(marks[first_new:], first_new):
        for fault in faults if kind != "missing" else ():
            _forget_gone_machines(fault, times, index)
        if not _take(mark, [fault for fault in faults if fault.failing]):
            alert = new_alert(kind, mark.point, last_good.night if last_good else None, mark.night)
            faults.append(_Fault(alert, {mark.machine: mark.run.at}))
        last_good = mark if mark.bad is False else last_good
    unmatched = [alert for alert in known if alert.first_bad.at >= case.since]
    for number, fault in enumerate(faults):
        alert = fault.alert if number < carried else _stored_alert(fault, faults, unmatched, case)
        alert.recovered = fault.cure.night if fault.cure and not (fault.failing or fault.expired) else None
        alert.expired = fault.expired or (alert.expired and first_new == len(marks))


def _carried_over(
    kind: str, earlier: Sequence[_Mark], known: Sequence[Alert], case: CaseHistory
) -> list[_Fault]:
    """The faults that were on when the new nights began, which may be older than any night that was read."""
    faults = [
        _Fault(
            alert,
            {_ANY_MACHINE if kind == "missing" else case.series_of(alert).setup: alert.first_bad.at},
        )
        for alert in sorted(known, key=lambda alert: alert.first_bad.at)
        if alert.first_bad.at < case.since and not alert.withdrawn
        if alert.recovered is None or alert.recovered.at >= case.since
    ]
    for mark in earlier if faults else ():
        _take(mark, [fault for fault in faults if fault.alert.first_bad.at <= mark.run.at])
    return faults


def _take(mark: _Mark, faults: Sequence[_Fault]) -> bool:
    """Applies a night to the faults that are on. Says no if it shows a new one."""
    own = [fault for fault in faults if mark.machine in fault.failing]
    if mark.bad is False:
        for fault in faults:
            fault.well.add(mark.machine)
        for fault in own:
            del fault.failing[mark.machine]
            fault.cure = mark
        return True
    if mark.bad and not own:
        own = [fault for fault in faults if mark.machine not in fault.well and not fault.alert.expired]
    for fault in own[-1:]:
        fault.failing[mark.machine] = mark.run.at
    return bool(own) or not mark.bad


def _forget_gone_machines(fault: _Fault, times: Sequence[datetime], stop: int) -> None:
    for machine, last_seen in list(fault.failing.items()):
        if is_gone(last_seen, times[bisect.bisect_right(times, last_seen) : stop]):
            del fault.failing[machine]
            fault.expired = not fault.failing


def _stored_alert(
    fault: _Fault, faults: Sequence[_Fault], unmatched: list[Alert], case: CaseHistory
) -> Alert:
    """The alert that an earlier update gave the fault, if its nights were judged before, or else its own."""
    found, starts = fault.alert, {each.alert.first_bad.run for each in faults}
    end = fault.cure.run.at if fault.cure and not fault.failing else None
    within = [
        alert
        for alert in unmatched
        if alert.first_bad.run not in starts
        and case.may_stand_for(alert, found)
        and (found.last_good is None or found.last_good.at < alert.first_bad.at)
        if end is None or alert.first_bad.at < end
    ]
    same = [
        alert for alert in unmatched if found.id == alert.id or alert.first_bad.run == found.first_bad.run
    ]
    known = min(same or within, key=lambda alert: alert.first_bad.at, default=None)
    if known is None:
        case.alerts.append(found)
        return found
    unmatched.remove(known)
    if known.withdrawn:
        reinstate(known, found)
    narrow(known, found)
    return known


def _output_changes(case: CaseHistory, timeline: Sequence[Point], known: list[Alert]) -> None:
    """An alert for each night whose model gives other outputs than the yardstick's and the last night's."""
    judged = [point for point in timeline if point.accuracy in ("passed", "fixed", "changed")]
    for before, point in zip([None, *judged], judged, strict=False):
        if point.run.at < case.since:
            continue
        if point.accuracy != "changed":
            for alert in known:
                if alert.first_bad.at < point.run.at:
                    alert.recovered = alert.recovered or point.night
        elif before is None or before.accuracy != "changed" or _changed_again(case, before, point):
            found = new_alert("outputs", point, before.night if before else None, point.night)
            same = next((alert for alert in known if alert.first_bad.run == found.first_bad.run), None)
            if same is None:
                known.append(found)
                case.alerts.append(found)
            elif same.withdrawn:
                reinstate(same, found)


def _changed_again(case: CaseHistory, before: Point, after: Point) -> bool:
    """A model that was only saved anew lies as far from the yardstick's as it did."""
    rows = list(case.history.reader.whole_rows([before.id, after.id]).values())
    first, second = (row.loss.relative_error if row.loss else None for row in rows)
    is_as_far = first is not None and second is not None and math.isclose(first, second, rel_tol=1e-4)
    return rows[0].new.model_digest != rows[1].new.model_digest and not is_as_far
