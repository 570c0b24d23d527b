"""What the chart shows, in words and links, which the keyboard can reach."""

from collections.abc import Callable

from fusewatch.app.dashboard.addresses import alerts_address, compare_address, run_address
from fusewatch.app.dashboard.parts.tree import Node, link, muted, node
from fusewatch.app.tables import text
from fusewatch.app.tables.alerts import sentence
from fusewatch.app.tables.marks import ACCURACY
from fusewatch.db.document import Run
from fusewatch.db.document.alert import Alert
from fusewatch.db.queries.history import DatedRun, Point
from fusewatch.runner.history.case_view import CaseView, Step

MAX_EVENTS = 12
NIGHTS_LISTED = 10

Words = list[Node | str]


def events(view: CaseView, steps: list[Step]) -> list[Node | None]:
    """Alerts, then the steps that raised none: gains, mostly."""
    runs = {run.document.run: run.document for run in view.runs}
    alerted = {(alert.variant, alert.first_bad.run) for alert in view.alerts}
    others = [
        step for step in steps if (step.first_bad.series.variant, step.first_bad.night.run) not in alerted
    ]
    others.sort(key=lambda step: step.first_bad.run.at, reverse=True)
    entries = [_alert(alert, runs) for alert in view.alerts[:MAX_EVENTS]]
    entries += map(_step, others[: MAX_EVENTS - len(entries)])
    if not entries:
        return []
    hidden = len(view.alerts) + len(others) - len(entries)
    return [
        node("h2", "Alerts and steps"),
        node("ul", *entries, className="case-events"),
        muted(f"And {hidden:,} more, which the chart marks.") if hidden else None,
    ]


def nights(view: CaseView, around: str | None, choose: Callable[[str], Node]) -> list[Node]:
    """A few nights, newest first: those around the marked one, or else the latest."""
    ids = [run.document.run for run in view.runs]
    end = min(ids.index(around) + NIGHTS_LISTED // 2, len(ids)) if around in ids else len(ids)
    variants = list(dict.fromkeys(line.series.variant for line in view.lines))
    points = {(point.run, line.series.variant): point for line in view.lines for point in line.points}
    rows = [
        node(
            "tr",
            node("th", text.moment(run.at), scope="row"),
            node("td", *_commit(run.document)),
            *(node("td", _result(run, points.get((run, variant)))) for variant in variants),
            node("td", choose(run.document.run)),
            className="marked" if run.document.run == around else "",
        )
        for run in view.runs[max(0, end - NIGHTS_LISTED) : end][::-1]
    ]
    columns = ("Run", "Commit", *map(text.inert, variants), "Compare")
    head = node("tr", *(node("th", name, scope="col") for name in columns))
    table = node("table", node("thead", head), node("tbody", *rows))
    return [node("h2", "Samples per second, run by run"), node("div", table, className="case-nights")]


def _alert(alert: Alert, runs: dict[str, Run]) -> Node:
    bad = alert.first_bad
    links = [link("Why?", run_address(bad.run, row=alert.row), className="why")]
    if alert.last_good:
        row = {"case": alert.case, "batch": alert.batch, "variant": alert.variant}
        links.append(link("Against the last good run", compare_address(alert.last_good.run, bad.run, **row)))
    links.append(link("Triage", alerts_address(group=alert.group)))
    tone = "bad" if alert.state == "open" else "plain"
    state = node("span", f"Alert, {alert.state}", className=f"status {tone}")
    commit: Words = _commit(runs[bad.run]) if bad.run in runs else [text.short_commit(bad.commit or "")]
    return _entry([state, " ", sentence(alert)], text.moment(bad.at), commit, links)


def _step(step: Step) -> Node:
    good, bad, series = step.last_good.night, step.first_bad.night, step.first_bad.series
    row = {"case": series.case, "batch": series.batch, "variant": series.variant}
    before = link("Against the run before", compare_address(good.run, bad.run, **row))
    tone = "gain" if step.change.diff_pct > 0 else "plain"
    kind = node("span", step.change.kind.capitalize(), className=f"status {tone}")
    what = f" {text.inert(series.variant)}: rate {text.diff(step.change.diff_pct)}"
    return _entry([kind, what], text.moment(bad.at), _commit(step.first_bad.run.document), [before])


def _entry(what: Words, when: str, commit: Words, links: list[Node]) -> Node:
    about = node("div", node("p", *what), muted(f"{when} ", *commit))
    return node("li", about, node("p", *links, className="links"))


def _commit(run: Run) -> Words:
    if run.commit is None:
        return []
    code = node("code", text.short_commit(run.commit))
    if run.commit_url and run.commit_url.startswith(("https://", "http://")):
        code = link(code, run.commit_url, rel="external noreferrer")
    else:
        code = link(code, run_address(run.run))
    return [code, node("span", f" {text.one_line(run.commit_title or '')[:80]}", className="title")]


def _result(run: DatedRun, point: Point | None) -> Node | str:
    if point is None:
        return text.UNKNOWN
    wrong = f" {ACCURACY[point.accuracy]}" if point.accuracy in ("failed", "error") else ""
    return link(text.rate(point.rate_new) + wrong, run_address(run.document.run, row=point.row))
