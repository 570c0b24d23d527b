"""Reads what ONNX Runtime tells only through its errors, its profile, its log and its own binary."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import re
import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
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
# Any optimizer's name, as opposed to that of an op or a function.
_OPTIMIZER_NAME = re.compile(
    r"(Eliminate|Fuse)[A-Z]\w+|[A-Z]\w+(Fusion|Elimination|Rewrite|Transformer|Optimizer|Remover|Approximation"
    r"|Replacement|Quantization|Folding|Recompute)(L\d)?"
)
# Base classes, and classes whose optimizers go by other names.
_ONLY_A_CLASS = re.compile(
    r"(Pad|MatmulBN|ClipQuant|ReluQuant)Fusion|(\w*Graph|SelectorAction|InsertCast|FuseInitializers)Transformer"
)
_SESSION_KEY = re.compile(rb"\0((?:session|optimization|ep|mlas)\.[a-z\d_.]*[a-z\d])(?=\0)")
_REST_OF_TEXT = re.compile(rb"[a-z\d_.]*\0")
_BLOCK_BYTES = 16
# Published keys that some releases hold in blocks only.
_KEYS_IN_BLOCKS = (
    "session.allow_released_opsets_only session.model_external_initializers_file_folder_path "
    "session.use_ort_model_bytes_directly"
)
_PLACED = re.compile(r"(?:All nodes|Node\(s\)) placed on \[([^\]]+)\]\. Number of nodes: (\d+)")
_PLACED_NODE = re.compile(r"VerifyEachNodeIsAssignedToAnEp\] {3,}(\S+) \(")
# Our scratch file's path, and the place and signature of the C++ function that threw.
_PREAMBLE = re.compile(r"Load model from .*? failed:|/\S+\.(?:h|cc):\d+ [^()]*\([^()]*\) (?:const )?")


def plain_cause(error: Exception) -> str:
    """Strips from an error what would push its cause out of a table's cell. The log keeps it all."""
    return _PREAMBLE.sub("", str(error))


def node_times(profile: Path) -> list[tuple[str, str, float, list[list[int]]]]:
    """Returns each node's name, op, milliseconds in a call and results' shapes, in the order of running."""
    events = json.loads(profile.read_bytes())
    calls = sum(event["name"] == "model_run" for event in events)
    by_node: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for event in events:
        if event["name"].endswith("_kernel_time"):
            by_node[event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]].append(event)
    nodes = []
    for (name, op), own in by_node.items():
        # The faster half, since a neighbour only adds time. Their mean, since each is in whole microseconds.
        typical_us = statistics.fmean(sorted(event["dur"] for event in own)[: (len(own) + 1) // 2])
        shapes = [shape for typed in own[0]["args"].get("output_type_shape", ()) for shape in typed.values()]
        nodes.append((name, op, typical_us * len(own) / calls / 1e3, shapes))
    return nodes


def op_times_ms(nodes: list[tuple[str, str, float, Any]]) -> dict[str, float]:
    by_op: dict[str, float] = defaultdict(float)
    for _, op, ms, _ in nodes:
        if op not in _CONTROL_FLOW:
            by_op[op] += ms
    return by_op


def logged_transformers(compile_verbosely: Callable[[], Any]) -> dict[str, bool]:
    """Maps each transformer, in the order run, to whether it changed the graph. A failed load logs too."""

    def try_to_compile() -> None:
        with contextlib.suppress(Exception):
            compile_verbosely()

    found = re.findall(r"GraphTransformer (\S+) modified: (\d)", _log_of(try_to_compile))
    changed = {name for name, modified in found if modified != "0"}
    return {name: name in changed for name, _ in found}


def logged_placement(compile_verbosely: Callable[[], Any]) -> dict[str, tuple[int, dict[str, int]]]:
    """Maps each provider to its number of nodes, and their ops, which are logged only for a shared graph."""
    parts = _PLACED.split(_log_of(compile_verbosely))
    placement = {}
    for provider, count, lines in zip(parts[1::3], parts[2::3], parts[3::3]):
        ops = Counter(_PLACED_NODE.findall(lines))
        # These only carry tensors between the providers.
        copies = ops.pop("MemcpyToHost", 0) + ops.pop("MemcpyFromHost", 0)
        if int(count) > copies:
            placement[provider] = int(count) - copies, dict(ops.most_common())
    return placement


def _log_of(work: Callable[[], Any]) -> str:
    with tempfile.TemporaryFile() as log:
        standard_error = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            work()
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        log.seek(0)
        return log.read().decode(errors="replace")


def possible_rule_names(package: Path) -> list[str]:
    """Guesses the rules' names. A wrong one does no harm: the runtime ignores it, and cures are verified."""
    return sorted({*_SHORT_RULE_NAMES.split(), *_texts(package, _RULE_NAME)})


def possible_session_keys(package: Path) -> list[str]:
    return sorted({*_KEYS_IN_BLOCKS.split(), *_texts(package, _SESSION_KEY)})


def may_name_optimizer(name: str, libraries: list[Path], logged: Collection[str]) -> bool:
    """Tells whether a name that the log lacks may be a rule's, or a transformer's for another machine."""
    if name in _SHORT_RULE_NAMES.split():
        return True
    # GeluFusion is the class of GeluFusionL1 and GeluFusionL2, in the releases that have those.
    if not _OPTIMIZER_NAME.fullmatch(name) or _ONLY_A_CLASS.fullmatch(name) or f"{name}L1" in logged:
        return False
    # Where the name has left no text, that of its class has.
    texts = (name, f"N11onnxruntime{len(name)}{name}E")
    return any(holds_text(library, text) for library in libraries for text in texts)


def holds_text(library: Path, text: str) -> bool:
    with _mapped(library) as content:
        return any(not 32 <= content[at - 1] < 127 for at in _places(content, text.encode() + b"\0"))


def holds_blocks_of(library: Path, text: str) -> bool:
    """Finds text that a compiler stored in aligned blocks, with what is left over as immediates."""
    wanted = text.encode()
    starts = range(0, len(wanted) - _BLOCK_BYTES + 1, _BLOCK_BYTES)
    with _mapped(library) as content:

        def is_block(piece: bytes) -> bool:
            aligned = (at for at in _places(content, piece) if at % _BLOCK_BYTES == 0)
            return any(not _REST_OF_TEXT.match(content, at + _BLOCK_BYTES) for at in aligned)

        # Narrower immediates would be found anywhere.
        has_end = len(wanted) % _BLOCK_BYTES < 8 or content.find(wanted[-8:], 0) >= 0
        return bool(starts) and has_end and all(is_block(wanted[at : at + _BLOCK_BYTES]) for at in starts)


def _texts(package: Path, pattern: re.Pattern[bytes]) -> Iterator[str]:
    for library in package.glob("capi/onnxruntime_pybind11_state*.so"):
        with _mapped(library) as content:
            yield from (text.decode() for text in pattern.findall(content))


def _places(content: mmap.mmap, piece: bytes) -> Iterator[int]:
    at = -1
    while (at := content.find(piece, at + 1)) >= 0:
        yield at


def _mapped(library: Path) -> mmap.mmap:
    with library.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
