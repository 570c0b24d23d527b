"""Reads the report of `migraphx-driver perf`, with its summary by op."""

import re

from fusewatch.db.document.metrics import RATE, TAIL_LATENCY
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.format import Format, reading_of
from fusewatch.runner.formats.logs import NUMBER, op_times_in, read_reports, values_in
from fusewatch.runner.formats.reading import Reading

# Its rate counts the batch already. Early releases print no batch, counts of ops or percentiles.
_METRICS = {
    RATE.name: (r"\bRate: {}(?: inferences)?/sec", RATE.unit),
    TAIL_LATENCY.name: (r"Percentiles \(90%, 95%, 99%\): \(\S{1,40}, \S{1,40}, {}ms\)", "ms"),
}
_OP = rf"^(?P<op>\S.{{0,300}}?): (?P<ms>{NUMBER})ms(?: / \d+ = \S{{1,40}})?, \S{{1,40}}%"
_END = "Total instructions time: "


def _recognises(text: str) -> bool:
    return _END in text or bool(re.search(r"Summary:\n\S{1,300}: \S{1,40}ms[ ,]", text))


def _reading(report: str) -> Reading:
    if _END not in report or not re.search(r"\bRate: \S{1,40}(?: inferences)?/sec", report):
        raise InputError("migraphx-driver's report is cut short: it lacks its rate and total times.")
    batch = re.search(r"Batch size: ([1-9]\d{0,8})\n", report)
    return reading_of(
        "",
        values_in(report, _METRICS),
        batch=int(batch[1]) if batch else None,
        op_times_ms=op_times_in(report.partition("\n\n")[0], _OP) if report.startswith("Summary:") else {},
    )


MIGRAPHX_DRIVER = Format(
    "the output of `migraphx-driver perf`",
    _recognises,
    lambda text, _: read_reports(text, r"Summary:\n(?=\S.{0,300}?: \S{1,40}ms[ ,])", _reading),
)
