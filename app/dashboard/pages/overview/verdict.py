"""The answer to "is anything wrong?". A standing diff to the yardstick is no news, so it plays no part."""

from datetime import datetime, timedelta

from fusewatch.app.dashboard.addresses import alerts_address, run_address
from fusewatch.app.dashboard.parts.labels import case_name
from fusewatch.app.dashboard.parts.tree import Node, link, muted, node, status
from fusewatch.app.tables import text
from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.marks import VERDICT
from fusewatch.db.queries.history import DatedRun
from fusewatch.db.queries.nights import OpenAlerts
from fusewatch.runner.history.groups import Group, groups_of, worst_first
from fusewatch.runner.history.lines import Line, percent
from fusewatch.runner.history.overview import LastNight

# One late night is forgiven.
OLD = timedelta(days=2)
ROWS_NAMED = 3


def verdict_card(night: LastNight, alerts: OpenAlerts, now: datetime) -> list[Node]:
    run = night.run.document
    doubts = _doubts(night, now)
    news = night.slower or night.newly_failing
    verdict = VERDICT["regressed" if alerts.count else "check" if news or doubts else "ok"]
    counted = f"{text.count(alerts.count, 'alert')} {'is' if alerts.count == 1 else 'are'} open"
    headline = node(
        "p",
        status(verdict),
        " ",
        link(counted, alerts_address()) if alerts.count else "No alert is open",
        f". {_change(night)}",
        *(f" {doubt}" for doubt in doubts),
        className="headline",
    )
    about = [run.zoo and f"zoo {run.zoo}", run.commit and f"commit {text.short_commit(run.commit)}"]
    latest = muted(
        "The latest night is imported: " if run.kind == "import" else "The latest night: ",
        link(text.moment(night.run.at), run_address(run.run)),
        "".join(f", {text.one_line(part)}" for part in about if part),
        f' "{text.one_line(run.commit_title)}"' if run.commit_title else None,
    )
    kinds = {
        "Newly failing": night.newly_failing,
        "Slower": night.slower,
        "Still failing": night.still_failing,
        "Faster": night.faster,
    }
    named = (_named(title, lines, night.run) for title, lines in kinds.items() if lines)
    return [node("div", headline, *named, latest, className=f"card verdict {verdict.tone}")]


def open_groups(alerts: OpenAlerts) -> list[Node]:
    groups = groups_of(alerts.newest)
    if not groups:
        return []
    content = [node("h2", "Open alerts"), node("ul", *map(_group, groups), className="open-groups")]
    if alerts.group_count > len(groups):
        content.append(node("p", link(f"See all {alerts.group_count:,} groups", alerts_address())))
    return content


def _change(night: LastNight) -> str:
    parts = []
    if night.newly_failing:
        parts.append(f"{text.count(len(night.newly_failing), 'row')} began to fail")
    if night.slower:
        parts.append(f"{text.count(len(night.slower), 'row')} got slower")
    if parts:
        return f"On the latest night {' and '.join(parts)}."
    if night.compared:
        return "On the latest night nothing got slower or began to fail."
    if night.rows:
        return "The latest night has no earlier rates to be compared with."
    return "The latest night has no results to judge."


def _doubts(night: LastNight, now: datetime) -> list[str]:
    run, doubts = night.run.document, []
    if run.state != "finished":
        doubts.append("It is still running." if run.state == "running" else "It was interrupted.")
    if run.shards and len(run.shards) < run.shard_count:
        doubts.append(f"It lacks {run.shard_count - len(run.shards):,} of its {run.shard_count:,} shards.")
    if not doubts and not run.complete:
        doubts.append("It is incomplete.")
    if (age := now - night.run.at) >= OLD:
        question = ": is the nightly job still running?" if run.kind == "nightly" else "."
        doubts.append(f"It is {age.days:,} days old{question}")
    return doubts


def _named(title: str, lines: list[Line], night: DatedRun) -> Node:
    parts: list[Node | str] = []
    for line in lines[:ROWS_NAMED]:
        label = f"{case_name(line.series)}, {text.inert(line.series.variant)}"
        change = line.levels[night].change if night in line.levels else None
        parts += ["; ", link(label, run_address(night.document.run, row=line.points[night].row))]
        if change is not None:
            parts.append(f" {percent(change):+,.1f}%")
    if len(lines) > ROWS_NAMED:
        parts.append(f"; and {len(lines) - ROWS_NAMED:,} more")
    return node("p", f"{title}: ", *parts[1:])


def _group(group: Group) -> Node:
    worst = worst_first(group.alerts)[0]
    more = f", and {text.count(len(group.alerts) - 1, 'more alert')}" if len(group.alerts) > 1 else ""
    return node(
        "li",
        link(sentence(worst) + more, alerts_address(group=group.id)),
        node("code", commit_range(group)),
        node("span", text.moment(group.first_bad.at), className="muted"),
    )
