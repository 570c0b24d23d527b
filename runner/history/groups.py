"""Puts the alerts from one commit range into one group. Pure functions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from fusewatch.db.document.alert import INSTALLED, Alert, Night


@dataclass(frozen=True)
class Group:
    id: str
    alerts: list[Alert]
    # The narrowest range that any of its alerts has.
    last_good: Night | None
    first_bad: Night

    @property
    def blames_commits(self) -> bool:
        return any(alert.kind != INSTALLED for alert in self.alerts)


def groups_of(alerts: Iterable[Alert]) -> list[Group]:
    """In the order of their first alerts."""
    members = defaultdict(list)
    for alert in alerts:
        members[alert.group].append(alert)
    groups = []
    for group, own in members.items():
        narrowest = min(own, key=lambda alert: _length(alert) if alert.last_good else timedelta.max)
        groups.append(Group(group, own, narrowest.last_good, narrowest.first_bad))
    return groups


def worst_first(alerts: Iterable[Alert]) -> list[Alert]:
    """A case that is wrong or gone comes before one that is slow."""
    return sorted(alerts, key=lambda alert: (alert.levels is not None, -abs(alert.diff_pct or 0)))


def join_groups(new: Iterable[Alert], known: Sequence[Alert]) -> list[Alert]:
    """Gives the new alerts their groups. Returns those that are not just seen on another kind of machine."""
    by_range, by_subject = defaultdict(list), defaultdict(list)

    def file(alert: Alert) -> None:
        by_range[_range(alert)].append(alert)
        by_subject[_subject(alert)].append(alert)

    for alert in known:
        file(alert)
    news = []
    for alert in sorted(new, key=lambda alert: alert.first_bad.at):
        if twin := _twin(alert, by_subject[_subject(alert)]):
            alert.group = twin.group
            alert.take(twin.log)
        else:
            fellows = (other for other in by_range[_range(alert)] if _coexist(alert, other))
            alert.group = next(fellows, alert).group
            news.append(alert)
        file(alert)
    return news


def _range(alert: Alert) -> tuple[object, ...]:
    good, bad = alert.last_good, alert.first_bad
    if alert.kind == INSTALLED:
        return (INSTALLED, bad.run)
    if good and (good.commit, good.runtime) != (bad.commit, bad.runtime):
        return (good.commit, good.runtime, bad.commit, bad.runtime)
    # Nothing that is recorded changed, so only the night sets it apart.
    return (bad.run,)


def _subject(alert: Alert) -> tuple[object, ...]:
    what = alert.levels.metric if alert.levels else alert.kind
    return (alert.case, alert.batch, alert.variant, what, alert.kind == INSTALLED)


def _twin(alert: Alert, alike: Sequence[Alert]) -> Alert | None:
    """The same regression in another series. Each kind of machine has nights of its own, so ranges differ."""
    if alert.levels is None:
        return None
    taken = {other.group for other in alike if other.series == alert.series}
    twins = [other for other in alike if other.group not in taken and _coexist(alert, other)]
    nearest = min(twins, key=lambda other: _gap(alert, other), default=None)
    # Either step may have been placed a night off.
    return nearest if nearest and _gap(alert, nearest) < min(_length(alert), _length(nearest)) else None


def _coexist(one: Alert, other: Alert) -> bool:
    pairs = ((one, other), (other, one))
    return not any(first.recovered and first.recovered.at < second.first_bad.at for first, second in pairs)


def _length(alert: Alert) -> timedelta:
    return alert.first_bad.at - (alert.last_good or alert.first_bad).at


def _gap(one: Alert, other: Alert) -> timedelta:
    """Negative where the ranges overlap."""
    later_start = max((alert.last_good or alert.first_bad).at for alert in (one, other))
    return later_start - min(one.first_bad.at, other.first_bad.at)
