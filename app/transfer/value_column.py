"""Finds the column of a sheet that holds what was measured, and reads its cells in their units."""

import re
from dataclasses import dataclass

from fusewatch.app.transfer.cells import Numbers
from fusewatch.app.transfer.source import Sheet, Source, quoted
from fusewatch.db.document.metrics import METRICS, RATE
from fusewatch.runner.formats.reading import Better
from fusewatch.runner.formats.units import OWN_VALUE, main_value, named_value, unit_named

# What a column is called that holds the time of a call, the most telling first.
_TIMES = ("latency", "time", "real_time", "duration", "median", "p50", "mean", "avg", "average")
_MAIN = (RATE.name, OWN_VALUE, "throughput", *_TIMES)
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
    better: Better | None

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

    def read(self, numbers: Numbers, line: int, cells: dict[str, str], batch: int) -> tuple[str, float]:
        """Returns the metric and the value."""
        text, unit = self.split(cells)
        is_rate = self.label in (RATE.name, "throughput") and self.better != "lower"
        if is_rate and unit_named(unit).kind == "other":
            return RATE.name, numbers.rate(line, text)
        value = numbers.read(line, text)
        if self.label in _TIMES and unit_named(unit).kind != "time":
            raise self.source.error(
                f"{quoted(text)} has no unit of time. Name the column like {self.label}_ms, "
                "or add a column unit.",
                line,
            )
        with self.source.placing_errors(line):
            if self.label in METRICS and self.label != RATE.name:
                return named_value(self.label, value, unit)
            return main_value(value, unit, unit_named(unit).better or self.better, batch)


def value_column(sheet: Sheet, better: Better | None) -> ValueColumn:
    columns = [
        _column(sheet.source, name, heading, better)
        for name, heading in zip(sheet.columns, sheet.headings, strict=False)
    ]
    # A column `time` without a unit may hold the time of day.
    has_units = "unit" in sheet.columns
    named = [each for each in columns if each.label in _MAIN]
    sure = [each for each in named if each.unit or has_units or each.label not in _TIMES]
    others = [each for each in columns if each.label in METRICS or unit_named(each.unit).kind != "other"]
    if sure or (named and not others):
        return min(sure or named, key=lambda each: _MAIN.index(each.label))
    if len(others) == 1:
        return others[0]
    which = f"any of {', '.join(quoted(each.name) for each in others[:5])}" if others else "no column"
    raise sheet.source.error(
        f"{which} could be what was measured. Call it rate if it counts samples a second, or if it is a time "
        "give its unit, as in latency_ms. Other quantities go in the columns value and unit.",
        sheet.header_line,
    )


def _column(source: Source, name: str, heading: str, better: Better | None) -> ValueColumn:
    label, unit = name, found[1].strip() if (found := _BRACKETED.search(heading)) else ""
    if not unit:
        label, unit = _label_and_unit(name)
    # A rate is taken as it stands, whatever it is said to count.
    if label == name == RATE.name and unit_named(unit).kind != "time":
        unit = ""
    return ValueColumn(source, name, label, unit, better)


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
