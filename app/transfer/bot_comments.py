"""Makes runs of the comments of MIGraphX's pull-request bot, as Markdown or as copied from the page."""

import csv
import html
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice

from fusewatch.app.transfer.cells import Numbers, read_batch, read_name
from fusewatch.app.transfer.source import Settings, Source, quoted
from fusewatch.app.transfer.storing import Store, difference
from fusewatch.db.document import Accuracy, Comparison, PullRequest, Result, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.runner.timing.stopping import judge_without_interval

log = logging.getLogger(__name__)

MAX_BYTES = 8 * 2**20
MAX_LINE_LENGTH = 2**16

_LINK = re.compile(r"\[([^\[\]]*)\]\([^()]*\)")
_TAG = re.compile(r"</?(?:br|details|summary|b|strong|code|sub|sup)\b[^<>]*>|\*\*|`")
_RATES_START = re.compile(r"\W*test(\W+)batch\W+(rate new|new rate)", re.IGNORECASE)
_RATES_HEADER = re.compile(
    r"\W*test\W+batch\W+(?:rate new|new rate)\W+(\w+)\W+(?:rate old|old rate)\W+(\w+)\W+diff\b", re.IGNORECASE
)
_ACCURACY_HEADER = re.compile(r"\W*test(\W+)status\W+result\W*$", re.IGNORECASE)
_RULE = re.compile(r"[-:|\s]*")
_MARK = r"(?:✅|🔴|❌|:white_check_mark:|:red_circle:|:x:)\ufe0f?"
# Without its mark, a line is known by the bot's own words. A traceback has lines with colons too.
_ACCURACY_LINE = re.compile(rf"{_MARK} ?(\S+): (.*)|(\S+): ((?:PASSED|FAILED): MIGraphX.*|ERROR - check.*)")
_RESULT = re.compile(r"(passed|failed|error)\b[-: ]*(.*)", re.IGNORECASE)
_ACCURACIES: dict[str, Accuracy] = {"passed": "passed", "failed": "failed", "error": "error"}
_NO_FIGURE = re.compile(r"[-+]?(nan|inf)|0+([.,]0+)?", re.IGNORECASE)

NOTE = "Imported from a comment of MIGraphX's bot. It gives no intervals, so the threshold alone decides."
BOT_CHECK = "the bot's check"


@dataclass(frozen=True)
class _Rate:
    line: int
    case: str
    batch: int
    new: float | None
    old: float | None
    diff_pct: float | None


@dataclass(frozen=True)
class _Check:
    line: int
    accuracy: Accuracy
    words: str


@dataclass
class RateTable:
    source: Source
    line: int
    new_commit: str
    old_commit: str
    pull_request: int | None = None
    rates: list[_Rate] = field(default_factory=list)


@dataclass
class AccuracyTable:
    source: Source
    line: int
    checks: dict[str, _Check] = field(default_factory=dict)


def read_comment(source: Source, settings: Settings) -> list[RateTable | AccuracyTable]:
    """Returns the file's tables, in order. The prose around them is passed over."""
    tables: list[RateTable | AccuracyTable] = []
    rate_cells: list[tuple[RateTable, int, list[str]]] = []
    separator = None
    for line, raw in _lines(source):
        text, table = _plain(raw), tables[-1] if tables else None
        if start := _RATES_START.match(text):
            separator = _separator(start[1])
            tables.append(_rate_table(source, line, text))
        elif header := _ACCURACY_HEADER.match(text):
            separator = _separator(header[1])
            tables.append(AccuracyTable(source, line))
        elif found := _ACCURACY_LINE.fullmatch(" ".join(text.split())):
            if not isinstance(table, AccuracyTable):
                tables.append(table := AccuracyTable(source, line))
                separator = None
            _add_check(table, line, found[1] or found[3], found[2] or found[4] or "")
        elif separator and not _RULE.fullmatch(text):
            cells = _cells(text, separator)
            if isinstance(table, RateTable) and _is_rate_row(cells, separator, text):
                rate_cells.append((table, line, cells))
                if link := re.search(r"/PR-(\d{1,9})/", raw):
                    table.pull_request = int(link[1])
            elif isinstance(table, AccuracyTable) and _is_check_row(cells, text):
                _add_check(table, line, cells[0], " ".join(cells[2:]))
    _add_rates(source, rate_cells, settings)
    for table in tables:
        if not (table.rates if isinstance(table, RateTable) else table.checks):
            raise source.error("the table has no rows.", table.line)
    return tables


def _lines(source: Source) -> Iterator[tuple[int, str]]:
    lines = enumerate(source.lines(MAX_LINE_LENGTH), 1)
    for number, line in lines:
        # A browser copies the line breaks that stand before the header's two commits.
        broken = _RATES_START.match(_plain(line)) and "diff" not in line.lower()
        yield number, " ".join([line, *(more for _, more in islice(lines, 2))]) if broken else line


def _plain(markdown: str) -> str:
    text = html.unescape(_TAG.sub(" ", _LINK.sub(r"\1", markdown))).replace("\\_", "_")
    # A reply quotes the comment behind angle brackets.
    return text.replace("\xa0", " ").strip().lstrip("> ")


def _separator(gap: str) -> str:
    return next((mark for mark in "|\t;," if mark in gap), " ")


def _cells(text: str, separator: str) -> list[str]:
    if separator == " ":
        return text.split()
    record = next(csv.reader([text.removeprefix("|")], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in record]


def _is_rate_row(cells: list[str], separator: str, text: str) -> bool:
    if separator in "|\t":
        return text.startswith("|") or any(cells[1:])
    # Prose has spaces and commas too.
    return len(cells) > 1 and (cells[1].isdigit() or any(cell.endswith("%") for cell in cells[4:5]))


def _is_check_row(cells: list[str], text: str) -> bool:
    marked = len(cells) > 1 and re.fullmatch(_MARK, cells[1])
    return bool(text.startswith("|") or marked or (len(cells) > 2 and _RESULT.match(cells[2])))


def _rate_table(source: Source, line: int, text: str) -> RateTable:
    if not (header := _RATES_HEADER.match(text)):
        raise source.error("the header must be Test, Batch, Rate new COMMIT, Rate old COMMIT, Diff.", line)
    new, old = (read_name(source, line, "commit", commit.lower()) for commit in header.groups())
    return RateTable(source, line, new, old)


def _add_check(table: AccuracyTable, line: int, name: str, result: str) -> None:
    case = read_name(table.source, line, "test's name", name)
    if not (found := _RESULT.match(" ".join(result.split()))):
        raise table.source.error(f"the result {quoted(result)} is none of PASSED, FAILED and ERROR.", line)
    check = _Check(line, _ACCURACIES[found[1].lower()], found[2])
    first = table.checks.setdefault(case, check)
    if first.accuracy != check.accuracy:
        raise table.source.error(f"{quoted(case)} has another result in line {first.line}.", line)


def _add_rates(source: Source, rows: list[tuple[RateTable, int, list[str]]], settings: Settings) -> None:
    numbers = Numbers(source, "number", settings.decimal)
    for _, line, cells in rows:
        if len(cells) < 5 or not cells[4].endswith("%"):
            raise source.error("a row needs a test, a batch, two rates and a diff that ends in %.", line)
        cells[4] = cells[4].removesuffix("%").strip()
        for cell in cells[2:5]:
            if not _NO_FIGURE.fullmatch(cell):
                numbers.see(line, cell)
    numbers.settle()
    for table, line, (name, batch, *figures) in rows:
        new, old = (None if _NO_FIGURE.fullmatch(cell) else numbers.rate(line, cell) for cell in figures[:2])
        diff = numbers.read(line, figures[2]) if new and old else None
        if name.count('"') % 2:
            raise source.error(f"the name {quoted(name)} is the end of one that has a line break.", line)
        case = read_name(source, line, "test's name", name)
        table.rates.append(_Rate(line, case, read_batch(source, line, batch), new, old, diff))


def store_tables(tables: Sequence[RateTable | AccuracyTable], threshold_pct: float, store: Store) -> None:
    for rates, accuracy in _paired(tables):
        _store(rates, accuracy, threshold_pct, store)


def _paired(
    tables: Sequence[RateTable | AccuracyTable],
) -> list[tuple[RateTable | None, AccuracyTable | None]]:
    """Pairs each accuracy table, which names no commit, with the rates that come before it."""
    by_file = [_rates_first(list(group)) for _, group in groupby(tables, key=lambda table: table.source)]
    pairs: list[tuple[RateTable | None, AccuracyTable | None]] = []
    for table in _rates_first([*chain(*by_file)]):
        if isinstance(table, RateTable):
            pairs.append((table, None))
        elif pairs and pairs[-1][1] is None:
            pairs[-1] = (pairs[-1][0], table)
        else:
            log.warning(
                f"{table.source.place(table.line)}: no rates come before this accuracy table, so it is a run "
                "of its own. To join the two, give the rates and then the accuracy in one call."
            )
            pairs.append((None, table))
    return pairs


def _rates_first(tables: list[RateTable | AccuracyTable]) -> list[RateTable | AccuracyTable]:
    """Puts a lone accuracy table after a lone rate table, since the two belong together in either order."""
    return tables[::-1] if [type(table) for table in tables] == [AccuracyTable, RateTable] else tables


def _store(
    rates: RateTable | None, accuracy: AccuracyTable | None, threshold_pct: float, store: Store
) -> None:
    checks = accuracy.checks if accuracy else {}
    run = _run(rates, checks)
    places: dict[str, str] = {}
    rows: dict[str, Comparison] = {}
    for rate in rates.rates if rates else []:
        assert rates is not None
        row = _with_check(_timed_row(rates, rate, threshold_pct), checks.get(rate.case))
        if difference(row, rows.setdefault(row.id, row)):
            raise rates.source.error(f"{quoted(row.case)} has other rates in {places[row.id]}.", rate.line)
        places.setdefault(row.id, rates.source.place(rate.line))
    timed = {row.case for row in rows.values()}
    for case, check in checks.items():
        if accuracy and case not in timed:
            row = _with_check(_untimed_row(rates, case, None, threshold_pct), check)
            rows[row.id], places[row.id] = row, accuracy.source.place(check.line)
    for position, row in enumerate(rows.values()):
        row.position = position
    updates = []
    for stored in store.transaction.stored_rows(run.run, list(rows)).values():
        row = rows[stored.id] = _completed(rows[stored.id], stored)
        if _improves(row, stored):
            updates.append(rows.pop(row.id))
    if updates:
        store.replace(run.model_copy(update={"rows": updates}))
    run.rows = list(rows.values())
    store.add(run, lambda row: places[row.id] if row else next(iter(places.values())))


def _run(rates: RateTable | None, checks: dict[str, _Check]) -> Run:
    run = Run(run="", kind="table", complete=True, paired=False, notes=[NOTE])
    if rates is None:
        run.run = f"table-{fingerprint(sorted((case, check.accuracy) for case, check in checks.items()))}"
        return run
    run.run, run.commit = f"table-{rates.new_commit}-{rates.old_commit}", rates.new_commit
    if rates.pull_request:
        run.pull_request = PullRequest(
            number=rates.pull_request, base=rates.old_commit, head=rates.new_commit
        )
    return run


def _untimed_row(rates: RateTable | None, case: str, batch: int | None, threshold_pct: float) -> Comparison:
    old, new = (rates.old_commit, rates.new_commit) if rates else (None, None)
    return Comparison(
        id=fingerprint(case, batch),
        case=case,
        batch=batch,
        old=Result(build=old or "old", runtime="MIGraphX", commit=old, variant="fused"),
        new=Result(build=new or "new", runtime="MIGraphX", commit=new, variant="fused"),
        threshold_pct=threshold_pct,
        speed="skipped",
        accuracy="skipped",
        message="the bot gives no accuracy for it",
        notes=[] if batch else ["The bot gives only its accuracy."],
    )


def _timed_row(table: RateTable, rate: _Rate, threshold_pct: float) -> Comparison:
    row = _untimed_row(table, rate.case, rate.batch, threshold_pct)
    row.rate_new, row.rate_old, row.diff_pct = rate.new, rate.old, rate.diff_pct
    if rate.diff_pct is not None:
        # The bot's own diff comes from the rates before they were rounded.
        row.speed = judge_without_interval(rate.diff_pct, threshold_pct)
    elif rate.old:
        row.speed, row.accuracy, row.message = "error", "error", "The bot has no rate for the new side."
    else:
        row.notes = [f"The bot has no rate for {'the old' if rate.new else 'either'} side."]
    return row


def _with_check(row: Comparison, check: _Check | None) -> Comparison:
    if check:
        row.accuracy, row.message = check.accuracy, f"The bot says: {check.words or check.accuracy}"
        row.checks = [BOT_CHECK]
    return row


def _is_checked(row: Comparison) -> bool:
    # A row that came through CSV or an earlier release lists no checks.
    return bool(row.checks) or (row.accuracy != "skipped" and not row.accuracy == row.speed == "error")


def _completed(row: Comparison, stored: Comparison) -> Comparison:
    """Gives the row its stored position, and the stored accuracy if the rates come again without one."""
    kept = ["position"]
    if not _is_checked(row) and (_is_checked(stored) or row.accuracy == stored.accuracy):
        kept += ["accuracy", "message", "checks"]
    return row.model_copy(update={name: getattr(stored, name) for name in kept})


def _improves(row: Comparison, stored: Comparison) -> bool:
    """Tells whether the row has the stored rates, now with their accuracy or at another threshold."""
    newly_checked = _is_checked(row) and not _is_checked(stored)
    return (
        (row.rate_new, row.rate_old) == (stored.rate_new, stored.rate_old)
        and (newly_checked or row.accuracy == stored.accuracy)
        and (newly_checked or row.threshold_pct != stored.threshold_pct)
    )
