"""Finds the column of a sheet that holds what was measured, and reads its cells in their units."""

import re
from dataclasses import dataclass

from fusewatch.app.transfer.cells import Numbers
from fusewatch.app.transfer.source import Sheet, Source, quoted
from fusewatch.db.document.metrics import METRICS, RATE
from fusewatch.runner.formats.directions import Directions
from fusewatch.runner.formats.reading import Better
from fusewatch.runner.formats.units import OWN_VALUE, main_value, named_value, unit_named

# What a column is called that holds the time of a call, the most telling first.
_TIMES = ("latency", "time", "real_time", "duration", "median", "p50", "mean", "avg", "average")
_MAIN = (RATE.name, OWN_VALUE, "throughput", *_TIMES)
# In a heading, these tell a spread, a bound or a figure to compare with.
_BESIDE = re.compile(
    "±|pm|std|stdd?ev|stderr|sd|se|sem|dev|deviation|sigma|var|variance|err|error|ci|confidence|interval|"
    "mad|iqr|cv|rsd|range|spread|margin|moe|jitter|noise|uncertainty|tolerance|tol|"
    "min|minimum|max|maximum|lo|low|lower|hi|high|upper|lb|ub|bounds?|limit|threshold|budget|target|"
    "timeout|deadline|slo|sla|baseline|old|prev|previous|ref|reference|expected|diff|delta|change"
)
_DIRECTIONS: dict[str, Better | None] = {"": None, "higher": "higher", "lower": "lower"}
_BRACKETED = re.compile(r"[(\[]\s*(?:in )?([^()\[\]]+)[)\]]")
# Such as `9.9 ms`.
_WITH_UNIT = re.compile(r"(.{0,40}?\d)\s?([^\W\d_]{1,20}(?:/\w{1,20})?)")


@dataclass(frozen=True)
class ValueColumn:
    source: Source
    name: str
    # The name without its unit.
    label: str
    unit: str

    @property
    def noun(self) -> str:
        return (
            "time"
            if unit_named(self.unit).kind == "time"
            else RATE.name
            if self.label == RATE.name
            else "value"
        )

    def split(self, cells: dict[str, str]) -> tuple[str, str]:
        """Returns a row's number and unit."""
        text = cells[self.name]
        found = _WITH_UNIT.fullmatch(text) if text[-1:].isalpha() else None
        if found and unit_named(found[2]).kind != "other":
            return found[1], found[2]
        return text, cells.get("unit") or self.unit

    def read(
        self, numbers: Numbers, line: int, cells: dict[str, str], batch: int, directions: Directions
    ) -> tuple[str, float]:
        """Returns the metric and the value."""
        text, unit = self.split(cells)
        if (said := cells.get("better", "").casefold()) not in _DIRECTIONS:
            raise self.source.error(f"better is {quoted(said)}, and must be higher, lower or empty.", line)
        better, is_rate = _DIRECTIONS[said], self.label in (RATE.name, "throughput")
        if is_rate and not unit and better != "lower":
            return RATE.name, numbers.rate(line, text)
        value = numbers.read(line, text)
        if self.label in _TIMES and unit_named(unit).kind not in ("time", "pace"):
            raise self.source.error(
                f"{quoted(text)} has no unit of time. Name the column like {self.label}_ms, "
                "or add a column unit.",
                line,
            )
        with self.source.placing_errors(line):
            if self.label in METRICS and self.label != RATE.name:
                return named_value(self.label, value, unit, better)
            names = [cells["case"], self.name, self.label]
            better = better or directions.of(names, unit, self.label, "higher" if is_rate else None)
            return main_value(value, unit, better, batch)


def value_column(sheet: Sheet) -> ValueColumn:
    headed = (
        (_column(sheet.source, name, heading), heading)
        for name, heading in zip(sheet.columns, sheet.headings, strict=False)
    )
    columns = [column for column, heading in headed if not _is_beside(column, heading)]
    # A column `time` without a unit may hold the time of day.
    has_units = "unit" in sheet.columns
    named = [each for each in columns if each.label in _MAIN]
    sure = [each for each in named if each.unit or has_units or each.label not in _TIMES]
    others = [each for each in columns if each.label in METRICS or unit_named(each.unit).kind != "other"]
    if sure or any(each.label != "time" or not others for each in named):
        named = [each for each in named if each.label != "time"] or named
        return min(sure or named, key=lambda each: _MAIN.index(each.label))
    if len(others) == 1:
        return others[0]
    which = f"any of {', '.join(quoted(each.name) for each in others[:5])}" if others else "no column"
    raise sheet.source.error(
        f"{which} could be what was measured. Call it rate if it counts samples a second, or if it is a time "
        "give its unit, as in latency_ms. Other quantities go in the columns value and unit.",
        sheet.header_line,
    )


def _column(source: Source, name: str, heading: str) -> ValueColumn:
    label, unit = name, found[1].strip() if (found := _BRACKETED.search(heading)) else ""
    if not unit:
        label, unit = _label_and_unit(name)
    return ValueColumn(source, name, label, unit)


def _is_beside(column: ValueColumn, heading: str) -> bool:
    # A unit may have such a word, as in errors/min.
    rest = re.sub(r"^[^(\[]*", "", heading)
    if unit_named(column.unit).kind != "other":
        rest = rest.replace(column.unit, " ", 1)
    words = re.sub(r"\+/?-", "±", f"{column.label} {rest}".casefold())
    return any(map(_BESIDE.fullmatch, re.findall("[a-z]+|±", words)))


def _label_and_unit(name: str) -> tuple[str, str]:
    """Splits `latency_ms`, `time in us` and `images_per_sec`."""
    if found := re.fullmatch(r"(?:(.*)_)?([^_]+(?:_per_|/)[^_]+)", name) or re.fullmatch(
        r"(?:(.*?)(?:_in)?[_-])?([^_-]+)", name
    ):
        label, unit = found[1] or OWN_VALUE, found[2]
        # By themselves, these are more often a least value, an hour or a letter.
        if unit_named(unit).kind != "other" and unit not in ("min", "h", "hour", "b") and name != "s":
            return label, re.sub("^[kmg]b", lambda size: size[0].upper(), unit)
    return name, ""
