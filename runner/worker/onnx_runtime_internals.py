"""Reads what ONNX Runtime tells only through its errors, its profile, its log and its own binary."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Their time is that of the nodes inside them, which the profile lists too.
_CONTROL_FLOW = ("If", "Loop", "Scan")
# The log names no rule, and no call lists them. These are the usual endings and beginnings of their names.
_RULE_NAME = re.compile(
    rb"(?<=\0)(?:(?:Eliminate|Fuse)[A-Z]\w{2,40}|[A-Z]\w{2,40}(?:Fusion|Elimination|Rewrite))(?=\0)"
)
# A compiler may build a string of up to 15 bytes from immediates, which leaves no text to find.
_SHORT_RULE_NAMES = (
    "CastElimination ConvAddFusion ConvBNFusion ConvMulFusion DivMulFusion EliminateSlice FuseReluClip "
    "GemmSumFusion NoopElimination NotWhereFusion Pad_Fusion"
)
# Our scratch file's path, and the place and signature of the C++ function that threw.
_PREAMBLE = re.compile(r"Load model from .*? failed:|/\S+\.(?:h|cc):\d+ [^()]*\([^()]*\) (?:const )?")


def plain_cause(error: Exception) -> str:
    """Without what would push the cause out of a table's cell. The log keeps it all."""
    return _PREAMBLE.sub("", str(error))


def op_times_ms(profile: Path) -> dict[str, float]:
    events = json.loads(profile.read_bytes())
    calls = sum(event["name"] == "model_run" for event in events)
    by_node: dict[tuple[str, str], list[int]] = defaultdict(list)
    for event in events:
        if event["name"].endswith("_kernel_time") and event["args"]["op_name"] not in _CONTROL_FLOW:
            by_node[event["args"]["op_name"], event["name"]].append(event["dur"])
    by_op: dict[str, float] = defaultdict(float)
    for (op, _), durations in by_node.items():
        # The faster half, since a neighbour only adds time. Their mean, since each is in whole microseconds.
        typical_us = statistics.fmean(sorted(durations)[: (len(durations) + 1) // 2])
        by_op[op] += typical_us * len(durations) / calls / 1e3
    return by_op


def logged_transformers(compile_verbosely: Callable[[], Any]) -> dict[str, bool]:
    """Whether each transformer changed the graph, in the order in which they ran. A failed load logs too."""
    with tempfile.TemporaryFile() as log:
        standard_error = os.dup(2)
        os.dup2(log.fileno(), 2)
        with contextlib.suppress(Exception):
            compile_verbosely()
        os.dup2(standard_error, 2)
        os.close(standard_error)
        log.seek(0)
        found = re.findall(rb"GraphTransformer (\S+) modified: (\d)", log.read())
    changed = {name for name, modified in found if modified != b"0"}
    return {name.decode(): name in changed for name, _ in found}


def possible_rule_names(package: Path) -> list[str]:
    """Some are no rules. That does no harm: the runtime ignores unknown names, and each cure is verified."""
    names = set(_SHORT_RULE_NAMES.split())
    for library in package.glob("capi/onnxruntime_pybind11_state*.so"):
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            names.update(name.decode() for name in _RULE_NAME.findall(content))
    return sorted(names)
