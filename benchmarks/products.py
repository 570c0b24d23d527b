"""Times the bare matrix product beside the runtime's MatMul, at the zoo's shapes and at awkward ones.

Usage: python benchmarks/products.py [--threads N] [-k TEXT]

The two sessions take turns in this process, and the ratio is the median over the turns. Above 1, ours is
faster. The last column says what the measured choice makes of the product.
"""

import argparse
import math
import os
import statistics
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fusewatch.runner.fusion.choice import MeasuredChoice
from fusewatch.runner.fusion.inference import read
from fusewatch.runner.fusion.kernels.library import find_compiler
from fusewatch.runner.fusion.pipeline import run_passes
from support.fusing import always_ours, compiled, session

# What the right factor is, then batch, rows, depth and columns. Cold weights come from memory.
SHAPES = {
    "BERT-base, up": ("weights", 1, 128, 768, 3072),
    "BERT-base, down": ("weights", 1, 128, 3072, 768),
    "BERT-base, up, cold": ("cold", 1, 128, 768, 3072),
    "MiniLM, up, 8 tokens, cold": ("cold", 1, 8, 384, 1536),
    "Whisper, up": ("weights", 1, 1500, 384, 1536),
    "Whisper decoder, logits": ("weights", 1, 32, 384, 51865),
    "SmolLM2 decode, up, cold": ("cold", 1, 1, 576, 1536),
    "ResNet-50, classes": ("weights", 1, 1, 2048, 1000),
    "DLRM, first": ("weights", 1, 64, 13, 512),
    "DLRM, last": ("weights", 1, 64, 256, 1),
    "DLRM, interactions": ("transposed", 64, 27, 16, 27),
    "One row by an input": ("input", 4, 1, 256, 256),
    "One row by a transposed input": ("transposed", 4, 1, 256, 256),
    "Two rows by an input": ("input", 4, 2, 256, 256),
    "16 columns": ("weights", 1, 256, 256, 16),
    "A depth of 4": ("weights", 1, 256, 4, 256),
    "Tiny": ("weights", 1, 8, 16, 32),
    "Two large inputs": ("input", 1, 1024, 1024, 1024),
}
COLD_BYTES = 128 << 20
TURNS, TURN_S = 21, 0.01


def build(kind, batch, rows, depth, columns):
    """The model, its inputs, and the number of products in it."""
    random = np.random.default_rng(0)
    feed = {"a": random.standard_normal((batch, rows, depth), np.float32)}
    weights, count = {}, math.ceil(COLD_BYTES / (4 * depth * columns)) if kind == "cold" else 1
    if kind in ("weights", "cold"):
        weights = {f"b{each}": random.standard_normal((depth, columns), np.float32) for each in range(count)}
    else:
        shape = (batch, columns, depth) if kind == "transposed" else (batch, depth, columns)
        feed["b0"] = random.standard_normal(shape, np.float32)
    op = {"op_type": "FusedMatMul", "domain": "com.microsoft", "transB": 1}
    op = op if kind == "transposed" else {"op_type": "MatMul"}
    graph = helper.make_graph(
        [helper.make_node(inputs=["a", f"b{each}"], outputs=[f"y{each}"], **op) for each in range(count)],
        "products",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in feed.items()],
        [
            helper.make_tensor_value_info(f"y{n}", TensorProto.FLOAT, (batch, rows, columns))
            for n in range(count)
        ],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feed, count


def seconds_per_call(runner, feed):
    runner.run(None, feed)
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < TURN_S:
        runner.run(None, feed)
        calls += 1
    return elapsed / calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("-k", default="")
    options = parser.parse_args()
    compiler = find_compiler()
    print(
        "| Product | Batch × rows × depth × columns | Runtime, GFLOP/s | Ours | Ratio | Choice |\n"
        + "|---" * 6
        + "|"
    )
    for name, (kind, *sizes) in SHAPES.items():
        if options.k not in name:
            continue
        proto, feed, count = build(kind, *sizes)
        model = read(proto)
        chosen = "runtime" if MeasuredChoice(compiler)([model.graph[0]]) else "ours"
        run_passes(model, always_ours, ["joined_products"])
        (fused,), library = compiled([model], compiler)
        runners = session(proto, threads=options.threads), session(fused, library, options.threads)
        np.testing.assert_allclose(*(each.run(["y0"], feed) for each in runners), atol=1e-3)
        turns = [[seconds_per_call(each, feed) for each in runners] for _ in range(TURNS)]
        theirs, ours = (
            2e-9 * count * math.prod(sizes) / statistics.median(each) for each in zip(*turns, strict=True)
        )
        ratio = statistics.median(runtime / own for runtime, own in turns)
        shape = " × ".join(map(str, sizes))
        print(f"| {name} | {shape} | {theirs:.0f} | {ours:.0f} | {ratio:.2f} | {chosen} |", flush=True)


if __name__ == "__main__":
    main()
