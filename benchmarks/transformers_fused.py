"""What one fused artifact with free dimensions gains over a transformer as given, and over its peers.

Usage: python benchmarks/transformers_fused.py [MODEL ...] [--threads N] [--lengths 8,512] [--alone]

All sides run in this process and take turns, with the core's FMA peak and its streaming speed among them.
A ratio is the median over the turns. The peers are OpenVINO with pinned shapes in fp32, the runtime without
SkipLayerNormFusion, and the runtime's transformer optimiser. `--alone` leaves them out. "Ours, AVX2" is the
same files with FUSEWATCH_FORM=avx2, as a share of the peak of 256-bit vectors.
"""

import argparse
import ctypes
import json
import math
import os
import shutil
import statistics
import tempfile
import time
from functools import cache, partial
from pathlib import Path
from unittest import mock

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

from fusewatch.runner.config.schema import Feeding
from fusewatch.runner.fusion import fuse
from fusewatch.runner.fusion.kernels.library import build_library, find_compiler
from fusewatch.runner.prepare.inputs import Feeder
from fusewatch.runner.zoo.fetching import download_file, exported_model

MINILM = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
# The dimension that is the length. Then the model type, heads and width for the transformer optimiser.
MODELS = {
    "minilm": ("sequence_length", ("bert", 12, 384)),
    "minilm-int8": ("sequence_length", ("bert", 12, 384)),
    "bert-base": ("sequence", ("bert", 12, 768)),
    "roberta-base": ("sequence", ("bert", 12, 768)),
    "vit-base": (None, ("vit", 12, 768)),
    "whisper-tiny-encoder": (None, ("bart", 6, 384)),
    "smollm2-prefill": ("sequence", ("gpt2", 9, 576)),
    "smollm2-decode": ("past_sequence_length", ("gpt2", 9, 576)),
}
MIN_TURNS, TURN_S = 11, 0.04
SUMS, STEPS, STREAMED_BYTES = 12, 2_000_000, 256 << 20
CORE = f"""
#include <stdint.h>
#define PEAK(name, bytes)                                                          \\
    __attribute__((visibility("default"))) void name(void) {{                      \\
        typedef float Vector __attribute__((vector_size(bytes)));                  \\
        Vector sum[{SUMS}] = {{0}}, x = 0.37f - (Vector){{0}};                     \\
        for (int step = 0; step < {STEPS}; step++)                                 \\
            _Pragma("GCC unroll 16") for (int each = 0; each < {SUMS}; each++)     \\
                __asm__ volatile("vfmadd231ps %1, %1, %0" : "+v"(sum[each]) : "v"(x)); \\
    }}
PEAK(avx2, 32)
#ifdef __AVX512F__
PEAK(avx512, 64)
#endif

/* Four streams at once, which is faster than one. */
__attribute__((visibility("default"))) uint64_t stream(const uint64_t *words, int64_t count) {{
    uint64_t seen = 0;
    for (int64_t at = 0; at < count / 4; at += 8)
        for (int part = 0; part < 4; part++) seen |= words[part * (count / 4) + at];
    return seen;
}}
"""
LANES = {"avx512": 16, "avx2": 8}


def path_of(name):
    if name.startswith("minilm"):
        file = "onnx/model_quantized.onnx" if name.endswith("int8") else "onnx/model.onnx"
        return download_file(MINILM[0], file, MINILM[1])
    return exported_model(name)


def session(model, threads, library=None, disabled=(), profile=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Or an idle session would keep the cores from the one beside it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if library:
        options.register_custom_ops_library(str(library))
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(model), options, disabled_optimizers=set(disabled))


def feed_for(model, dims):
    feeder = Feeder(onnx.load(model, load_external_data=False).graph, Feeding(dims=dims), {})
    return feeder.packed(feeder.timed(1, None, {}).items)


def operations(model, feed, folder):
    """Counts the multiplications and additions of the products and convolutions, as the model is given."""
    runner = session(model, 1, profile=folder / "profile")
    runner.run(None, feed)
    count = 0
    for event in json.loads(Path(runner.end_profiling()).read_text()):
        args = event.get("args") or {}
        if args.get("op_name") in ("MatMul", "Gemm", "Conv"):
            (result,), inputs = (
                [next(iter(each.values())) for each in args[f"{side}_type_shape"]]
                for side in ("output", "input")
            )
            count += (
                2
                * math.prod(result)
                * (math.prod(inputs[1][1:]) if args["op_name"] == "Conv" else inputs[0][-1])
            )
    return count


def optimised_for_transformers(model, kind, folder):
    from onnxruntime.transformers.optimizer import optimize_model

    path = folder / "transformer.onnx"
    optimize_model(str(model), *kind, opt_level=0).save_model_to_file(str(path))
    return path


def openvino_call(model, feed, threads):
    # As the back end imports it, so that it reports nothing home.
    from fusewatch.runner.worker.shipped.open_vino import openvino

    core = openvino.Core()
    read = core.read_model(model)
    read.reshape({name: array.shape for name, array in feed.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(
        read, "CPU", settings | {"ENABLE_HYPER_THREADING": True}
    ).create_infer_request()
    return lambda: [*request.infer(feed, share_inputs=True, share_outputs=True).values()]


@cache
def core_calls():
    library, words = (
        ctypes.CDLL(str(build_library(CORE, find_compiler()))),
        np.ones(STREAMED_BYTES // 8, "u8"),
    )
    calls = {form: getattr(library, form) for form in LANES if hasattr(library, form)}
    return calls | {"stream": lambda: library.stream(words.ctypes, ctypes.c_int64(len(words)))}


def seconds_per_call(call):
    # The side before it has pushed a small model's weights out of the caches.
    start = time.perf_counter()
    call()
    if (first := time.perf_counter() - start) > TURN_S:
        return first
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < TURN_S:
        call()
        calls += 1
    return elapsed / calls


def in_turns(calls, seconds):
    times, end, random = {name: [] for name in calls}, time.monotonic() + seconds, np.random.default_rng(0)
    while time.monotonic() < end or len(times["ours"]) < MIN_TURNS:
        for name in random.permutation([*calls]):
            times[name].append(seconds_per_call(calls[name]))
    return {name: np.array(each) for name, each in times.items()}


def report(name, length, times, work, threads):
    def ratio(side, base="given"):
        return f"{np.median(times[base] / times[side]):.2f}" if side in times else ""

    def peak(form):
        return 2 * LANES[form] * SUMS * STEPS / times[form]

    def share(side, form):
        return f"{np.median(work / times[side] / peak(form)) / threads:.0%}" if work and side in times else ""

    peers = [each for each in ("openvino", "no-skip", "optimiser") if each in times]
    best = min(peers, key=lambda each: statistics.median(times[each]), default=None)
    widest = next(form for form in LANES if form in times)
    cells = [
        *(name, length or "", len(times["ours"]), f"{1e3 * np.median(times['given']):.1f}", ratio("ours")),
        *map(ratio, ("openvino", "no-skip", "optimiser")),
        ratio("ours", best) if best else "",
        *(share("given", widest), share("ours", widest), share("ours-avx2", "avx2")),
        " and ".join(f"{np.median(peak(form)) / 1e9:.0f}" for form in LANES if form in times),
        f"{STREAMED_BYTES / np.median(times['stream']) / 1e9:.0f}",
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def measure(name, options, folder):
    model, (dimension, kind), threads = path_of(name), MODELS[name], options.threads
    fused = fuse(model, folder, name=name)
    sessions = {"given": session(model, threads), "ours": session(fused.model, threads, fused.library)}
    if "avx512" in core_calls() and not name.endswith(("int8", "decode")):
        with mock.patch.dict(os.environ, FUSEWATCH_FORM="avx2"):
            sessions["ours-avx2"] = session(
                fused.model, threads, shutil.copy(fused.library, folder / "avx2.so")
            )
    if not options.alone:
        sessions["no-skip"] = session(model, threads, disabled=["SkipLayerNormFusion"])
        sessions["optimiser"] = session(optimised_for_transformers(model, kind, folder), threads)
    for length in options.lengths if dimension else [None]:
        feed = feed_for(model, {dimension: length} if dimension else {})
        calls = {side: partial(each.run, None, feed) for side, each in sessions.items()}
        if not options.alone:
            calls["openvino"] = openvino_call(model, feed, threads)
        expected = calls["given"]()[0]
        for side, call in calls.items():
            error = np.linalg.norm(call()[0] - expected) / np.linalg.norm(expected)
            assert error < (0.3 if name.endswith("int8") else 1e-3), f"{side} is wrong by {error:.2g}"
        work = 0 if name.endswith("int8") else operations(model, feed, folder)
        report(name, length, in_turns(calls | core_calls(), options.seconds), work, threads)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MODELS])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--lengths", type=lambda text: [*map(int, text.split(","))], default=[128])
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--alone", action="store_true")
    options = parser.parse_args()
    columns = [
        *(
            "Model",
            "Length",
            "Turns",
            "As given, ms",
            "Ours",
            "OpenVINO",
            "No Skip",
            "Optimiser",
            "Ours to the best",
        ),
        *("As given, of peak", "Ours", "Ours, AVX2", "Peaks, GFLOP/s", "Streaming, GB/s"),
    ]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, options, Path(folder))


if __name__ == "__main__":
    main()
