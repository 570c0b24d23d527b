"""Reads the log of TensorRT's trtexec."""

import re

from fusewatch.db.document.metrics import COMPILE_TIME, RATE, TAIL_LATENCY
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.format import MAX_TEXT_CHARS, Format, reading_of
from fusewatch.runner.formats.logs import NUMBER, number_in, op_times_in, read_reports, values_in
from fusewatch.runner.formats.reading import Reading

_THROUGHPUT = r"\[I\] Throughput: {} qps"
# A query is one call. The log does not say which dimension, if any, is the batch.
_METRICS = {
    RATE.name: (_THROUGHPUT, RATE.unit),
    TAIL_LATENCY.name: (r"\[I\] Latency: [^\n\[]{0,400}?percentile\(99%\) = {} ms", "ms"),
    COMPILE_TIME.name: (r"\[I\] Engine built in {} sec", "s"),
}
_PROFILE = re.compile(r"Time\(ms\) +Avg\.\(ms\) +Median\(ms\) +Time\(%\) +Layer")
_LAYER = rf"\[I\] ++{NUMBER} ++(?P<ms>{NUMBER}) ++{NUMBER} ++{NUMBER} ++(?!Total$)(?P<op>.+)"


def _recognises(text: str) -> bool:
    return " TensorRT.trtexec" in text or number_in(text, _THROUGHPUT) is not None


def _reading(log: str) -> Reading:
    if "&&&& FAILED" in log:
        cause = re.search(r"\[E\] (.+)", log)
        return Reading(
            "", error=f"trtexec FAILED: {cause[1][:MAX_TEXT_CHARS]}" if cause else "trtexec FAILED."
        )
    if "&&&& RUNNING" in log and "&&&& PASSED" not in log:
        raise InputError("trtexec's log is cut short: it ends with neither PASSED nor FAILED.")
    if number_in(log, _THROUGHPUT) is None:
        raise InputError(
            "trtexec printed no throughput. Leave out --skipInference, "
            "and give --separateProfileRun with --dumpProfile."
        )
    profile = _PROFILE.search(log)
    layers = op_times_in(log[profile.end() :], _LAYER) if profile else {}
    return reading_of("", values_in(log, _METRICS), op_times_ms=layers)


def _read(text: str, _: object) -> list[Reading]:
    start = "&&&& RUNNING" if "&&&& RUNNING" in text or text.count(" qps") < 2 else r"\[I\] Throughput: "
    return read_reports(text, start, _reading)


TRTEXEC = Format("the output of trtexec", _recognises, _read)
