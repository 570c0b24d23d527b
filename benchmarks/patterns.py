"""The `patterns` zoo: `fused-plus` against `fused`, beside other compilers and mere streaming.

Usage: python benchmarks/patterns.py [--threads N] [--others openvino,iree]

Fusewatch measures each variant against `fused`, and each cell is that row's estimate. Streaming is a C loop
on one thread that reads the inputs and fills the output, without the runtime's few microseconds a call.
"""

import argparse
import ctypes
import json
import math
import statistics
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx

from fusewatch.db import Database
from fusewatch.runner import run, zoo
from fusewatch.runner.fusion.kernels.library import build_library, find_compiler

PATTERNS = sorted((Path(zoo.__file__).with_name("zoos") / "patterns").glob("*.onnxtxt"))
STREAM = """
#include <stdint.h>
typedef uint64_t Line __attribute__((vector_size(64)));

__attribute__((visibility("default"))) void stream(Line **arrays, const int64_t *lines, int output) {
    const int64_t pieces = lines[output] / 16;
    Line seen = {0};
    for (int64_t piece = 0; piece < pieces; piece++) {
        for (int input = 0; input < output; input++) {
            const int64_t share = lines[input] / pieces;
            for (int64_t at = piece * share; at < (piece + 1) * share; at++) seen |= arrays[input][at];
        }
        for (int64_t at = piece * 16; at < (piece + 1) * 16; at++) arrays[output][at] = seen;
    }
}
"""


def is_one_kernel(name: str) -> bool:
    return not (name.startswith("dot_") or name.endswith(("_refused", "_moves_data")))


def streaming_ms(path: Path, shapes: dict[str, list[int]], batch: int) -> float:
    graph, lines = onnx.parser.parse_model(path.read_text()).graph, []
    for value in (*graph.input, *graph.output):
        tensor = value.type.tensor_type
        shape = shapes.get(value.name) or [dim.dim_value or batch for dim in tensor.shape.dim]
        lines.append(math.prod(shape) * onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize // 64)
    buffers = [np.ones(64 * (count + 1), np.uint8) for count in lines]
    starts = (ctypes.c_void_p * len(lines))(*(-(-each.ctypes.data // 64) * 64 for each in buffers))
    counts = (ctypes.c_int64 * len(lines))(*lines)
    stream = ctypes.CDLL(str(build_library(STREAM, find_compiler()))).stream
    return (
        statistics.median(timeit.repeat(lambda: stream(starts, counts, len(lines) - 1), number=1, repeat=500))
        * 1e3
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--others", type=lambda names: names.split(","), default=[])
    options = parser.parse_args()
    columns = ["Pattern", "fused, ms", "fused-plus, ms", "Streaming, ms", "fused-plus", *options.others]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    gains = []
    with tempfile.TemporaryDirectory() as folder, Database(Path(folder, "results.db")) as database:
        config = Path(folder, "fusewatch.toml")
        config.write_text(
            "".join(f"variant.{name}.backend = {json.dumps(name)}\n" for name in options.others)
        )
        for path in PATTERNS:
            variants = ["fused", "fused-plus", *(options.others if is_one_kernel(path.stem) else [])]
            rows = run(
                path, database=database, config=config, variants=variants, threads=options.threads, budget=4
            ).rows
            ours = rows[0]
            times = [1e3 * ours.batch / ours.rate_old, 1e3 * ours.batch / ours.rate_new]
            times.append(streaming_ms(path, ours.shapes, ours.batch))
            ratios = [
                f"{1 + row.diff_pct / 100:.2f}× ± {(row.high_pct - row.low_pct) / 200:.2f}"
                if row.accuracy == "passed"
                else row.accuracy
                for row in rows
            ]
            print(f"| {' | '.join([path.stem, *(f'{each:.3f}' for each in times), *ratios])} |", flush=True)
            gains += [1 + ours.diff_pct / 100] * is_one_kernel(path.stem)
    mean = statistics.geometric_mean(gains)
    print(f"\nOver {len(gains)} patterns: geometric mean {mean:.2f}×, least {min(gains):.2f}×")


if __name__ == "__main__":
    main()
