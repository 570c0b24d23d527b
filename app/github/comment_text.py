"""What a pull request's comment and its commit status say."""

import dataclasses
import re
import textwrap
from collections.abc import Iterable, Iterator
from urllib.parse import quote, urlsplit

from fusewatch.app.github.comment_text_fitting import Piece, Rank, Section, fit
from fusewatch.app.github.event import ACCEPT_LABEL
from fusewatch.app.tables import sentences, text
from fusewatch.app.tables.markdown import RATES_HEAD, evidence, rates_line, tolerance_line
from fusewatch.app.tables.markdown_text import prose
from fusewatch.app.tables.report import Finding, Report, Row, build_report, severity
from fusewatch.app.tables.text import capitalised
from fusewatch.db.document import Run, Verdict

HEADLINES: dict[Verdict, str] = {
    "ok": "OK to merge",
    "check": "Check results before merge",
    "regressed": "Not recommended to merge",
}
MAX_COMMENT_CHARS = 65_536
STATUS_LENGTH = 140
# Each piece is bounded, so that no one name or error crowds out the other rows.
LINE_LENGTH = 800
LONG_LINE_LENGTH = 2000
REASONS_SHOWN = 12
CAUTIONS_BEFORE_ROWS = 5

_PARAGRAPHS = Section(separator="\n\n")
_TO_MEASURE = (
    "**Next step:** none, if this change cannot affect a model. Otherwise give `fusewatch.toml` a `setup` "
    "under `[build]` that builds the changed code, and list a variant and a model that use it."
)


def render_comment(run: Run, *, max_chars: int, dashboard_url: str | None = None) -> str:
    """Markdown of at most `max_chars` characters, and as many UTF-8 bytes. 1,000 always suffice."""
    report = build_report(run)
    counts = "\n".join(f"- {line}" for line in report.counts)
    reason = capitalised(report.verdict_reason)
    head = f"## {report.verdict.mark} {HEADLINES[run.verdict]}\n\n**{reason}.**\n\n{counts}".rstrip()
    rows = [row for table in report.tables for row in table.rows]
    pieces = [
        *_opening(run, report, dashboard_url),
        *_flagged(run, report, rows),
        *_listed("### Known failures", Rank.KNOWN_FAILURE, _known(rows)),
        *_listed("### Compile time and peak memory", Rank.COST, report.costs),
        *_folded(run, report, rows),
    ]
    return fit(head, pieces, max_chars, "The result file")


def status_description(run: Run) -> str:
    """Holds no mark, since GitHub refuses emoji there, and none of the users' text."""
    line = f"{HEADLINES[run.verdict]}: {sentences.verdict_reason(run)}"
    return textwrap.shorten(line, STATUS_LENGTH, placeholder=" ...")


def _opening(run: Run, report: Report, dashboard_url: str | None) -> Iterator[Piece]:
    yield Piece(_PARAGRAPHS, Rank.OPENING, _compared(run) + _dashboard_link(run, dashboard_url))
    for number, caution in enumerate(report.cautions):
        rank = Rank.CAUTION if number < CAUTIONS_BEFORE_ROWS else Rank.FURTHER_CAUTION
        yield Piece(_PARAGRAPHS, rank, f"> ⚠️ {_line(caution, LONG_LINE_LENGTH)}")
    if sentences.nothing_measured(run) and any(row.unmeasured == "unchanged" for row in run.rows):
        yield Piece(_PARAGRAPHS, Rank.CAUTION, _TO_MEASURE)
    if any(row.speed == "slower" and not row.accepted for row in run.rows):
        step = (
            f"**Next step:** fix the slowdown. If it is deliberate, a maintainer can add the label "
            f"`{ACCEPT_LABEL}`, which holds for this commit only."
        )
        yield Piece(_PARAGRAPHS, Rank.CAUTION, step)


def _compared(run: Run) -> str:
    zoo = f' on the zoo "{_line(text.one_line(run.zoo), 100)}"' if run.zoo else ""
    if run.pull_request and run.pull_request.head and run.pull_request.base:
        head, base = _commit(run.pull_request.head), _commit(run.pull_request.base)
        return f"Fusewatch compared {head} (new) with its merge base {base} (old){zoo}."
    commit = f" at {_commit(run.commit)}" if run.commit else ""
    return f"Measured by Fusewatch{commit}{zoo}."


def _commit(commit: str) -> str:
    """A hash is left bare, so that the forge links it."""
    short = text.short_commit(commit)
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
            yield Piece(table, Rank.FLAGGED_ROW, rates_line(row.test + row.pair, row))
    for finding in report.findings:
        if blocks := _explanation(finding):
            title = _line(f"{finding.label}: {finding.status.word}")
            yield Piece(
                _PARAGRAPHS, Rank.FINDING, "\n\n".join([f"**{finding.status.mark} {title}**", *blocks])
            )


def _explanation(finding: Finding) -> list[str]:
    reasons = [reason for reason in finding.reasons if reason]
    if len(reasons) > REASONS_SHOWN:
        reasons[REASONS_SHOWN:] = [f"And {text.count(len(reasons) - REASONS_SHOWN, 'more reason')}."]
    # Code that is cut short would do something else.
    if sum(len(line) + 1 for line in finding.workaround) > LONG_LINE_LENGTH:
        finding = dataclasses.replace(finding, workaround=[])
        reasons.append("Its workaround is too long to show. The result file holds it.")
    if len(finding.reproduce or "") > LONG_LINE_LENGTH:
        finding = dataclasses.replace(finding, reproduce=None)
        reasons.append("Its reproduce command is too long to show. The result file holds it.")
    bullets = "\n".join(f"- {_line(reason)}" for reason in reasons)
    return [block for block in (bullets, *evidence(finding)) if block]


def _known(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        if row.comparison.accuracy == "known" and not row.comparison.doubt:
            yield f"{row.label}{row.pair}: {row.tolerance_sentence}"


def _listed(heading: str, rank: Rank, lines: Iterable[str]) -> list[Piece]:
    section = Section(f"{heading}\n\n")
    return [Piece(section, rank, f"- {_line(line)}") for line in lines]


def _folded(run: Run, report: Report, rows: list[Row]) -> Iterator[Piece]:
    rates = _fold("Rate table", f"{RATES_HEAD}\n", _units(run))
    for row in rows:
        unflagged = Rank.SAME_ROW if row.comparison.speed == "same" else Rank.NOTABLE_ROW
        rank = unflagged if row.comparison.verdict == "ok" else Rank.FLAGGED_ROW_AGAIN
        yield Piece(rates, rank, rates_line(row.test + row.pair, row))
    tolerance = _fold("Tolerance lines")
    for row in rows:
        rank = Rank.PASSED_TOLERANCE if row.comparison.accuracy == "passed" else Rank.NOTABLE_TOLERANCE
        yield Piece(
            tolerance, rank, f"- {row.tolerance.mark} {_line(tolerance_line(row.label + row.pair, row))}"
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
    return prose(text.clipped(line, length))
