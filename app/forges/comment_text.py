"""What a pull request's comment, its status and a nightly's summary say, within each one's size limit."""

import dataclasses
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from itertools import groupby
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from fusewatch.app.forges.protocol import FailedJob, NextSteps
from fusewatch.app.tables import sentences
from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.formats import (
    METRICS_HEAD,
    METRICS_KEY,
    RATES_HEAD,
    evidence,
    metrics_line,
    rates_line,
    tolerance_line,
)
from fusewatch.app.tables.report import COSTS_TITLE, Finding, Report, Row, build_report, severity
from fusewatch.app.tables.text import capitalised, clipped, count, one_line, prose, short_commit
from fusewatch.db.document import Run, Verdict
from fusewatch.db.document.alert import Alert
from fusewatch.runner.history.groups import groups_of

_GAP = "\n\n"

HEADLINES: dict[Verdict, str] = {
    "ok": "OK to merge",
    "check": "Check results before merge",
    "regressed": "Not recommended to merge",
}
FAILURE_HEADLINE = "Could not measure"
# GitHub's limits. GitLab's are larger.
MAX_COMMENT_CHARS = 65_536
STATUS_LENGTH = 140
# Each piece is bounded, so that no one name or error crowds out the other rows.
LINE_LENGTH = 800
LONG_LINE_LENGTH = 2000
REASONS_SHOWN = 12
CAUTIONS_BEFORE_ROWS = 5

_TO_MEASURE = (
    "**Next step:** none, if this change cannot affect a model. Otherwise give `fusewatch.toml` a `setup` "
    "under `[build]` that builds the changed code, and list a variant and a model that use it."
)

_TO_TRIAGE = (
    "**Next step:** this job's log says why a row is flagged, and how to reproduce it. To acknowledge or "
    "dismiss an alert, {triage}, or to `fusewatch alerts` where the database is."
)
_USUAL_STEPS = NextSteps()


class Rank(IntEnum):
    """What is worth most comes first, and is left out last."""

    OPENING = auto()
    CAUTION = auto()
    ALERT = auto()
    NIGHT_ROW = auto()
    FLAGGED_ROW = auto()
    FURTHER_CAUTION = auto()
    FINDING = auto()
    KNOWN_FAILURE = auto()
    COST = auto()
    SETTING = auto()
    FLAGGED_ROW_AGAIN = auto()
    NOTABLE_TOLERANCE = auto()
    NOTABLE_ROW = auto()
    SAME_ROW = auto()
    PASSED_TOLERANCE = auto()
    METRICS = auto()


# A flagged row's second appearance is not missed, so it is not counted.
_NOUNS = {
    Rank.OPENING: "note",
    Rank.CAUTION: "note",
    Rank.ALERT: "alert",
    Rank.NIGHT_ROW: "row",
    Rank.FLAGGED_ROW: "flagged row",
    Rank.FURTHER_CAUTION: "note",
    Rank.FINDING: "explanation",
    Rank.KNOWN_FAILURE: "known failure",
    Rank.COST: "cost change",
    Rank.SETTING: "note",
    Rank.NOTABLE_ROW: "unflagged row",
    Rank.SAME_ROW: "unflagged row",
    Rank.NOTABLE_TOLERANCE: "tolerance line",
    Rank.PASSED_TOLERANCE: "tolerance line",
    Rank.METRICS: "metrics line",
}


class Section(NamedTuple):
    """What surrounds some pieces. It is left out with the last of them."""

    opening: str = ""
    closing: str = ""
    separator: str = "\n"


_PARAGRAPHS = Section(separator="\n\n")


class Piece(NamedTuple):
    """Whole lines of Markdown, so that leaving one out breaks no table, fence or fold."""

    section: Section
    rank: Rank
    text: str


def render_comment(
    run: Run, *, max_chars: int, dashboard_url: str | None = None, steps: NextSteps = _USUAL_STEPS
) -> str:
    """Renders the comment in at most `max_chars` characters and UTF-8 bytes. 1,000 always suffice."""
    report = build_report(run)
    counts = "\n".join(f"- {line}" for line in report.counts)
    reason = capitalised(report.verdict_reason)
    head = f"## {report.verdict.mark} {HEADLINES[run.verdict]}\n\n**{reason}.**\n\n{counts}".rstrip()
    rows = [row for table in report.tables for row in table.rows]
    pieces = [
        *_opening(run, report, dashboard_url, steps),
        *_flagged(run, report, rows),
        *_listed("### Known failures", Rank.KNOWN_FAILURE, _known(rows)),
        *_listed(f"### {COSTS_TITLE}", Rank.COST, report.costs),
        *_folded(run, report, rows),
    ]
    return _fit(head, pieces, max_chars, "The result file")


def status_description(run: Run) -> str:
    """Holds no mark, since GitHub refuses emoji there, and none of the users' text."""
    line = f"{HEADLINES[run.verdict]}: {sentences.verdict_reason(run)}"
    return textwrap.shorten(line, STATUS_LENGTH, placeholder=" ...")


def render_failure(head: str, job: FailedJob) -> str:
    """Renders what stands in place of an earlier commit's result when the head has none."""
    its_log = f"[its log]({quote(job.link, safe=':/%[]')})" if job.link else "its log"
    return (
        f"## ❌ {FAILURE_HEADLINE}\n\n"
        f"The job that measures {head[:10]} {_ending(job)}, so this commit has no result.\n\n"
        f"**Next step:** find the cause in {its_log}, then push a fix or run the jobs again.\n"
    )


def failure_description(job: FailedJob) -> str:
    return f"{FAILURE_HEADLINE}: the measuring job {_ending(job)}"


def _ending(job: FailedJob) -> str:
    return "timed out or was cancelled" if job.was_cancelled else "failed"


def render_night(run: Run, alerts: Sequence[Alert], max_bytes: int, steps: NextSteps = _USUAL_STEPS) -> str:
    report = build_report(run)
    opened = sum(alert.state == "open" for alert in alerts)
    rates = Section(f"### Tonight against the yardstick\n\n{RATES_HEAD}\n")
    pieces = [
        *(Piece(_PARAGRAPHS, Rank.CAUTION, f"> {prose(line)}") for line in report.cautions),
        *_alerts([alert for alert in alerts if alert.state in ("open", "acknowledged")]),
        *(
            Piece(rates, Rank.NIGHT_ROW, rates_line(row.with_pair(row.test), row))
            for table in report.tables
            for row in table.rows
        ),
    ]
    to_triage = _TO_TRIAGE.format(triage=steps.triage)
    head = f"## {count(opened, 'open alert')}\n\n{to_triage}" if opened else "## No open alert"
    return _fit(head, pieces, max_bytes, "The database")


def _alerts(alerts: list[Alert]) -> Iterator[Piece]:
    for group in groups_of(alerts):
        section = Section(f"Group `{group.id}`, {prose(commit_range(group))}\n\n")
        for alert in group.alerts:
            note = f": {prose(alert.note)}" if alert.note else ""
            yield Piece(section, Rank.ALERT, f"- `{alert.id}` {prose(sentence(alert))} ({alert.state}{note})")


def _opening(run: Run, report: Report, dashboard_url: str | None, steps: NextSteps) -> Iterator[Piece]:
    yield Piece(_PARAGRAPHS, Rank.OPENING, _compared(run) + _dashboard_link(run, dashboard_url))
    for number, caution in enumerate(report.cautions):
        rank = Rank.CAUTION if number < CAUTIONS_BEFORE_ROWS else Rank.FURTHER_CAUTION
        yield Piece(_PARAGRAPHS, rank, f"> ⚠️ {_line(caution, LONG_LINE_LENGTH)}")
    if sentences.nothing_measured(run) and any(row.unmeasured == "unchanged" for row in run.rows):
        yield Piece(_PARAGRAPHS, Rank.CAUTION, _TO_MEASURE)
    if worse := [row for row in run.rows if row.is_worse and not row.accepted]:
        what = "slowdown" if any(row.speed == "slower" for row in worse) else "regression"
        step = f"**Next step:** fix the {what}. If it is deliberate, a maintainer can {steps.accept}."
        yield Piece(_PARAGRAPHS, Rank.CAUTION, step)


def _compared(run: Run) -> str:
    zoo = f' on the zoo "{_line(one_line(run.zoo), 100)}"' if run.zoo else ""
    if run.pull_request and run.pull_request.head and run.pull_request.base:
        head, base = _commit(run.pull_request.head), _commit(run.pull_request.base)
        return f"Fusewatch compared {head} (new) with its merge base {base} (old){zoo}."
    commit = f" at {_commit(run.commit)}" if run.commit else ""
    return f"Measured by Fusewatch{commit}{zoo}."


def _commit(commit: str) -> str:
    """Formats a commit. A hash is left bare, so that the forge links it."""
    short = short_commit(commit)
    return short if re.fullmatch("[0-9a-f]+", short) else _line(short, 100)


def _dashboard_link(run: Run, dashboard_url: str | None) -> str:
    if not dashboard_url or len(run.run) > 100:
        return ""
    parts = urlsplit(dashboard_url)
    # Without the password or query that the address may hold.
    home = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    address = f"{quote(home, safe=':/%[]')}/runs/{quote(run.run, safe='', errors='replace')}"
    return f" [See the run on the dashboard]({address})."


def _flagged(run: Run, report: Report, rows: list[Row]) -> Iterator[Piece]:
    table = Section(f"### Flagged rows\n\n{RATES_HEAD}\n", _units(run))
    for row in sorted(rows, key=lambda row: severity(row.comparison)):
        if row.comparison.verdict != "ok":
            yield Piece(table, Rank.FLAGGED_ROW, rates_line(row.with_pair(row.test), row))
    for finding in report.findings:
        if blocks := _explanation(finding):
            title = _line(f"{finding.label}: {finding.status.word}")
            yield Piece(
                _PARAGRAPHS, Rank.FINDING, "\n\n".join([f"**{finding.status.mark} {title}**", *blocks])
            )


def _explanation(finding: Finding) -> list[str]:
    reasons = [reason for reason in finding.reasons if reason]
    if len(reasons) > REASONS_SHOWN:
        reasons[REASONS_SHOWN:] = [f"And {count(len(reasons) - REASONS_SHOWN, 'more reason')}."]
    # Code that is cut short would do something else.
    if sum(len(line) + 1 for line in finding.workaround) > LONG_LINE_LENGTH:
        finding = dataclasses.replace(finding, workaround=[])
        reasons.append("Its workaround is too long to show. The result file holds it.")
    if len(finding.reproduce or "") > LONG_LINE_LENGTH:
        finding = dataclasses.replace(finding, reproduce=None)
        reasons.append("Its reproduce command is too long to show. The result file holds it.")
    steps = {purpose: line for purpose, line in finding.next_steps.items() if len(line) <= LONG_LINE_LENGTH}
    finding = dataclasses.replace(finding, next_steps=steps)
    bullets = "\n".join(f"- {_line(reason)}" for reason in reasons)
    return [block for block in (bullets, *evidence(finding)) if block]


def _known(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        if row.comparison.accuracy == "known" and not row.comparison.doubt:
            yield f"{row.with_pair(row.label)}: {row.tolerance_sentence}"


def _listed(heading: str, rank: Rank, lines: Iterable[str]) -> list[Piece]:
    section = Section(f"{heading}\n\n")
    return [Piece(section, rank, f"- {_line(line)}") for line in lines]


def _folded(run: Run, report: Report, rows: list[Row]) -> Iterator[Piece]:
    rates = _fold("Rate table", f"{RATES_HEAD}\n", _units(run))
    for row in rows:
        unflagged = Rank.SAME_ROW if row.comparison.speed == "same" else Rank.NOTABLE_ROW
        rank = unflagged if row.comparison.verdict == "ok" else Rank.FLAGGED_ROW_AGAIN
        yield Piece(rates, rank, rates_line(row.with_pair(row.test), row))
    metrics = _fold("Latency and other metrics", f"{METRICS_HEAD}\n", f"\n\n{METRICS_KEY}")
    for row in rows:
        if line := metrics_line(row.with_pair(row.label), row.comparison):
            yield Piece(metrics, Rank.METRICS, line)
    tolerance = _fold("Tolerance lines")
    for row in rows:
        rank = Rank.PASSED_TOLERANCE if row.comparison.accuracy == "passed" else Rank.NOTABLE_TOLERANCE
        yield Piece(
            tolerance, rank, f"- {row.tolerance.mark} {_line(tolerance_line(row.with_pair(row.label), row))}"
        )
    setting = _fold("What was measured")
    sides = [line for table in report.tables for line in (f"New: {table.new}", f"Old: {table.old}")]
    for line in (report.title, *report.setting, *dict.fromkeys(sides), *report.means, *report.notes):
        yield Piece(setting, Rank.SETTING, f"- {_line(line)}")


def _fold(title: str, opening: str = "", closing: str = "") -> Section:
    return Section(f"<details>\n<summary>{title}</summary>\n\n{opening}", f"{closing}\n\n</details>")


def _units(run: Run) -> str:
    return f"\n\n{sentences.units(run.rows)}" if run.rows else ""


def _line(line: str, length: int = LINE_LENGTH) -> str:
    return prose(clipped(line, length))


def _fit(head: str, pieces: list[Piece], limit: int, whole: str) -> str:
    """Joins the head and as many pieces as fit, in their given order. `whole` says where the rest is."""
    by_rank = sorted(range(len(pieces)), key=lambda index: pieces[index].rank)
    ranked = [pieces[index] for index in by_rank]
    room = limit - _size(head + "\n")
    kept, tail = _how_many_fit(ranked, room), []
    if kept < len(pieces):
        # No list of what is left out is longer than the list of everything.
        room -= _size(_GAP + _left_out(ranked, whole))
        kept = _how_many_fit(ranked, room)
        tail = [_left_out(ranked[kept:], whole)]
    if room < 0:
        raise ValueError(f"{limit} characters cannot hold even a comment's verdict and counts.")
    shown = (pieces[index] for index in sorted(by_rank[:kept]))
    sections = (
        section.opening + section.separator.join(piece.text for piece in group) + section.closing
        for section, group in groupby(shown, key=lambda piece: piece.section)
    )
    return _GAP.join([head, *sections, *tail]) + "\n"


def _how_many_fit(ranked: list[Piece], room: int) -> int:
    opened = set()
    for number, (section, _, content) in enumerate(ranked):
        around = section.separator if section in opened else _GAP + section.opening + section.closing
        opened.add(section)
        room -= _size(around + content)
        if room < 0:
            return number
    return len(ranked)


def _left_out(pieces: Iterable[Piece], whole: str) -> str:
    nouns = Counter(_NOUNS[piece.rank] for piece in pieces if piece.rank in _NOUNS)
    listed = ", ".join(count(number, noun) for noun, number in nouns.items())
    return f"Left out to fit the size limit: {listed}. {whole} holds everything."


def _size(text: str) -> int:
    """Counts UTF-8 bytes, which are never fewer than the characters, however a forge counts those."""
    return len(text.encode())
