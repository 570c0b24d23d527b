"""Reads what onnxruntime_perf_test prints."""

from fusewatch.db.document.metrics import COMPILE_TIME, FIRST_CALL, PEAK_MEMORY, RATE, TAIL_LATENCY
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.format import Format, reading_of
from fusewatch.runner.formats.logs import number_in, read_reports, values_in
from fusewatch.runner.formats.reading import Reading

_START = "Session creation time cost: "
# With concurrent requests, the average time of one is not the inverse of this.
_RATE = r"Number of inferences per second: {}\s"
_METRICS = {
    RATE.name: (_RATE, RATE.unit),
    TAIL_LATENCY.name: (r"P99 Latency(?::| is) {} ?s", "s"),
    FIRST_CALL.name: ("First inference time cost: {} ms", "ms"),
    COMPILE_TIME.name: (_START + "{} s", "s"),
    PEAK_MEMORY.name: ("Peak working set size: {} bytes", "bytes"),
}


def _reading(report: str) -> Reading:
    if number_in(report, _RATE) is None:
        raise InputError("onnxruntime_perf_test printed no number of inferences per second. Is it cut short?")
    return reading_of("", values_in(report, _METRICS))


ONNXRUNTIME_PERF_TEST = Format[str](
    "the output of onnxruntime_perf_test",
    lambda text: _START in text or "Total inference requests: " in text,
    lambda text, _: read_reports(text, _START, _reading),
)
