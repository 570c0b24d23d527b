"""Alerts in words, and their list in the four formats."""

from collections.abc import Sequence

from fusewatch.app.tables import text
from fusewatch.app.tables.formats import Format
from fusewatch.app.tables.listing import print_listing
from fusewatch.db.document.alert import Alert, Night
from fusewatch.db.document.metrics import MEMORY_GROWTH, metric_named
from fusewatch.runner.history.groups import Group, groups_of

FILES_NAMED = 3
_CONDITIONS = {
    "tolerance": "out of tolerance",
    "outputs": "outputs changed",
    "error": "does not run",
    "missing": "stopped reporting",
}
_FOR_PEOPLE = ["group", "commits", "id", "state", "case", "variant", "what", "cpu", "note"]
_FOR_PROGRAMS = [
    *("id", "kind", "case", "variant", "last_good", "commit", "diff_pct", "state", "group", "batch"),
    *("figure", "confirmed", "cpu", "zoo", "last_good_runtime", "runtime", "recovered_commit"),
    *("last_good_run", "first_bad_run", "recovered_run", "first_bad_at", "raised_at", "announced_at"),
    *("triage", "note", "link", "filter", "installed"),
]


def print_alerts(alerts: Sequence[Alert], format: Format) -> None:
    groups = groups_of(alerts)
    if format in ("table", "markdown"):
        print_listing("alerts", _FOR_PEOPLE, [line for group in groups for line in _lines(group)], format)
    else:
        entries = [_entry(alert) for group in groups for alert in group.alerts]
        print_listing("alerts", _FOR_PROGRAMS, entries, format)


def sentence(alert: Alert) -> str:
    return text.one_line(f"{_case(alert)}, {alert.variant}: {_what(alert)}")


def commit_range(group: Group) -> str:
    good, bad = group.last_good, group.first_bad
    if not group.blames_commits:
        return f"installed code, from {text.moment(bad.at)}"
    if good is None:
        return f"at {_name(bad)}"
    if good.runtime and bad.runtime and good.runtime != bad.runtime:
        names = [
            f"{night.runtime} ({_name(night)})" if night.commit else night.runtime for night in (good, bad)
        ]
        return text.one_line(f"{names[0]} to {names[1]}")
    if good.commit and good.commit == bad.commit:
        return f"at {_name(bad)}, from {text.moment(bad.at)}"
    return f"{_name(good)}..{_name(bad)}"


def _name(night: Night) -> str:
    return text.short_commit(night.commit) if night.commit else f"run {text.one_line(night.run)}"


def _case(alert: Alert) -> str:
    return alert.case if alert.batch in (None, 1) else f"{alert.case} (batch {alert.batch})"


def _what(alert: Alert) -> str:
    if alert.levels is None:
        return _CONDITIONS.get(alert.kind, alert.kind)
    how = " by creep" if alert.kind == "creep" else ", confirmed" if alert.confirmed else ""
    if alert.installed:
        how = f" on both sides, with a change in the installed {text.first_few(alert.installed, FILES_NAMED)}"
    metric = metric_named(alert.levels.metric)
    # Most leaks start from nothing.
    return f"{metric.label} {'rose' if metric is MEMORY_GROWTH else text.growth(alert.diff_pct or 0, 2)}{how}"


def _lines(group: Group) -> list[dict[str, object]]:
    """A group is named on its first line only."""
    return [
        {
            "group": "" if index else group.id,
            "commits": "" if index else commit_range(group),
            "id": alert.id,
            "state": alert.state,
            "case": _case(alert),
            "variant": alert.variant,
            "what": _what(alert),
            "cpu": alert.cpu,
            "note": " ".join(filter(None, (alert.note, alert.link))),
        }
        for index, alert in enumerate(group.alerts)
    ]


def _entry(alert: Alert) -> dict[str, object]:
    good, bad, recovered = alert.last_good, alert.first_bad, alert.recovered
    fields = alert.model_dump(mode="json") | {
        "last_good": good and good.commit,
        "commit": bad.commit,
        "figure": alert.levels and alert.levels.metric,
        "last_good_runtime": good and good.runtime,
        "runtime": bad.runtime,
        "recovered_commit": recovered and recovered.commit,
        "last_good_run": good and good.run,
        "first_bad_run": bad.run,
        "recovered_run": recovered and recovered.run,
        "installed": ", ".join(alert.installed) or None,
        "first_bad_at": bad.model_dump(mode="json")["at"],
    }
    return {key: fields[key] for key in _FOR_PROGRAMS}
