"""A report in a terminal, or in a pipe that may close early or take no UTF-8."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from fusewatch.app.streams import write_output
from fusewatch.app.tables.marks import Status, Tone
from fusewatch.app.tables.report import COSTS_TITLE, FIGURE_COLUMNS, Finding, Report, Table, tolerance_lines
from fusewatch.app.tables.text import log_tail

_STYLES: dict[Tone, str] = {
    "good": "green",
    "gain": "cyan",
    "doubt": "yellow",
    "bad": "bold red",
    "plain": "",
}
_GAP = 2


def printable(text: str, encoding: str | None = None) -> str:
    """Escapes what the terminal's encoding lacks. Columns must be measured after this."""
    encoding = encoding or (sys.stdout.encoding if sys.stdout else "utf-8")
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_text(text: str) -> None:
    """Prints text for people, in the terminal's encoding."""
    if sys.stdout:
        write_output([printable(text).encode(sys.stdout.encoding)])


def print_document(document: str | Iterable[str]) -> None:
    """Prints text for other programs, in UTF-8 whatever the locale. A long one may come in pieces."""
    write_output(piece.encode() for piece in ([document] if isinstance(document, str) else document))


def render_terminal(report: Report, console: Console | None = None) -> str:
    """Renders the report for the width, colours and encoding of the console, by default standard output."""
    console = console or Console()
    with console.capture() as captured:
        _Writer(console).write(report)
    return captured.get()


class _Writer:
    """Hands Rich only `Text` objects, in which it reads neither markup nor emoji codes."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def write(self, report: Report) -> None:
        verdict = Text.assemble("Verdict: ", self._status(report.verdict), f": {report.verdict_reason}")
        self._line(verdict)
        self._line(self._text(report.title, "bold"))
        for line in report.setting:
            self._line(self._text(line))
        for line in report.cautions:
            self._line(self._text(line, "yellow"))
        for table in report.tables:
            self._table(table)
        if report.findings:
            self._heading("Flagged rows")
        for finding in report.findings:
            self._finding(finding)
        self._section(COSTS_TITLE, report.costs)
        self._section("Notes", report.notes)
        self._section("Summary", report.summary)
        # Again, since a terminal shows the end of a long report.
        self._console.line()
        self._line(verdict)

    def _table(self, table: Table) -> None:
        self._heading(table.title)
        for line in (f"new: {table.new}", f"old: {table.old}", table.units):
            self._line(self._text(line, "dim"))
        self._console.line()
        self._rates(table)
        self._console.line()
        for label, status, sentence in tolerance_lines(table):
            word = self._text(status.word, _STYLES[status.tone])
            self._line(self._text(f"{self._mark(status)}{label}: ") + word + self._text(f": {sentence}"))

    def _rates(self, table: Table) -> None:
        header = [Text(name) for name in ("Test", *FIGURE_COLUMNS, "Compare")]
        cells = [[self._text(r.test), *map(Text, r.figures), self._status(r.compare)] for r in table.rows]
        widths = [max(cell.cell_len for cell in column) for column in zip(header, *cells, strict=True)]
        figures_width = sum(width + _GAP for width in widths[1:])
        # A pipe has no width, so there the table takes what it needs.
        room = self._console.width - figures_width if self._console.is_terminal else widths[0]
        if room < header[0].cell_len:
            self._stacked_rates(table)
            return
        test_width = min(room, widths[0])
        # The box's blank divider is one column of the gap.
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, _GAP - 1, 0, 0))
        grid.add_column(header[0], width=test_width)
        for name in header[1:]:
            grid.add_column(name, justify="right" if name.plain in FIGURE_COLUMNS else "left")
        for test, *figures in cells:
            grid.add_row(test if test.cell_len <= test_width else Text(), *figures)
        rendered = self._console.render_lines(
            grid, self._console.options.update_width(test_width + figures_width)
        )
        names, rule, *lines = (Text.assemble(*((s.text, s.style or "") for s in line)) for line in rendered)
        self._verbatim(names)
        self._verbatim(rule)
        for (test, *_), line in zip(cells, lines, strict=True):
            # A name too long for its column stands whole on a line above its figures.
            if test.cell_len > test_width:
                self._verbatim(test)
            self._verbatim(line)

    def _stacked_rates(self, table: Table) -> None:
        """Writes the rates for a terminal too narrow for the columns. Names and numbers stay whole."""
        for row in table.rows:
            batch, new, old, diff, interval = row.figures
            self._line(self._text(row.test, "bold") + Text(f", batch {batch}: ") + self._status(row.compare))
            if row.comparison.rate_new or row.comparison.rate_old:
                self._line(Text(f"new {new}, old {old}, diff {diff} ({interval})"), indent=2)

    def _finding(self, finding: Finding) -> None:
        self._line(self._text(f"{finding.label}: ") + self._status(finding.status))
        for reason in finding.reasons:
            self._line(self._text(reason), indent=2)
        for line in finding.region:
            self._verbatim(self._text(f"    {line}", "dim"))
        for log in finding.logs:
            self._line(Text(f"End of the {log.side} side's log:"), indent=2)
            for line in log_tail(log.content):
                self._verbatim(self._text(f"    {line}", "dim"))
        if finding.workaround:
            self._line(Text("Work around it:"), indent=2)
        for line in finding.workaround:
            self._verbatim(self._text(f"    {line}"))
        for purpose, command in {"Reproduce": finding.reproduce, **finding.next_steps}.items():
            if command:
                self._line(Text(f"{purpose}:"), indent=2)
                self._verbatim(self._text(f"    {command}"))

    def _section(self, title: str, lines: list[str]) -> None:
        if lines:
            self._heading(title)
        for line in lines:
            self._line(self._text(line))

    def _heading(self, title: str) -> None:
        self._console.line()
        self._line(self._text(title, "bold"))

    def _line(self, line: Text, indent: int = 0) -> None:
        """Writes prose, wrapped with a hanging indent in a terminal, and left whole for grep in a pipe."""
        hang = indent + 3
        room = self._console.width - hang
        wraps = self._console.is_terminal and indent + line.cell_len > self._console.width and room > 1
        for number, part in enumerate(line.wrap(self._console, room) if wraps else [line]):
            self._verbatim(Text(" " * (hang if number else indent)) + part)

    def _verbatim(self, line: Text) -> None:
        """Adds no line break, so that a command can be copied from any width."""
        line.rstrip()
        self._console.print(line, soft_wrap=True)

    def _status(self, status: Status) -> Text:
        return self._text(self._mark(status) + status.word, _STYLES[status.tone])

    def _mark(self, status: Status) -> str:
        return "" if self._console.options.ascii_only else f"{status.mark} "

    def _text(self, content: str, style: str = "") -> Text:
        return Text.assemble((printable(content, self._console.encoding), style))
