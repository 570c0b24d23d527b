"""What a nightly job's page says: the alerts that are on, and tonight's rates."""

from collections.abc import Iterator, Sequence

from fusewatch.app.github.comment_text_fitting import Piece, Rank, Section, fit
from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.markdown import RATES_HEAD, rates_line
from fusewatch.app.tables.markdown_text import prose
from fusewatch.app.tables.report import build_report
from fusewatch.app.tables.text import count
from fusewatch.db.document import Run
from fusewatch.db.document.alert import Alert
from fusewatch.runner.history.groups import groups_of

_NEXT_STEP = (
    "**Next step:** this job's log says why a row is flagged, and how to reproduce it. To acknowledge or "
    "dismiss an alert, give its id to **Run workflow**, or to `fusewatch alerts` where the database is."
)


def render_night(run: Run, alerts: Sequence[Alert], max_bytes: int) -> str:
    report = build_report(run)
    opened = sum(alert.state == "open" for alert in alerts)
    rates = Section(f"### Tonight against the yardstick\n\n{RATES_HEAD}\n")
    pieces = [
        *(Piece(Section(separator="\n\n"), Rank.CAUTION, f"> {prose(line)}") for line in report.cautions),
        *_alerts([alert for alert in alerts if alert.state in ("open", "acknowledged")]),
        *(
            Piece(rates, Rank.NIGHT_ROW, rates_line(row.test + row.pair, row))
            for table in report.tables
            for row in table.rows
        ),
    ]
    head = f"## {count(opened, 'open alert')}\n\n{_NEXT_STEP}" if opened else "## No open alert"
    return fit(head, pieces, max_bytes, "The database")


def _alerts(alerts: list[Alert]) -> Iterator[Piece]:
    for group in groups_of(alerts):
        section = Section(f"Group `{group.id}`, {prose(commit_range(group))}\n\n")
        for alert in group.alerts:
            note = f": {prose(alert.note)}" if alert.note else ""
            yield Piece(section, Rank.ALERT, f"- `{alert.id}` {prose(sentence(alert))} ({alert.state}{note})")
