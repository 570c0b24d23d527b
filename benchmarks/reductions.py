"""Buries each graph of a folder in 200 nodes, and has `fusewatch reduce` find it again.

Usage: python benchmarks/reductions.py FOLDER [-k TEXT] [--polygraphy PROGRAM]

FOLDER holds the graphs that SIDES names, as ONNX text. The layers around them are synthetic. With
`--polygraphy`, its `debug reduce` gets the same wrong results, with a checker that a user must write.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
import onnx

from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import Config
from support.burying import buried
from support.fusing import session

# The old and the new release, or one release whose `fused` is held against its `unfused`.
SIDES = {
    "w-rmsnorm-keepdims0": ["1.32.0"],
    "w-layernorm-keepdims0": ["1.32.0"],
    "w-skiplayernorm-axis": ["1.32.0"],
    "w-divmul-identity": ["1.32.0"],
    "w-pad-avgpool": ["1.20.1"],
    "w-gemm-identity-transpose": ["1.29.0"],
    "w-scatter-threads": ["1.32.0"],
    "s-lrn": ["1.20.1", "1.21.1"],
    "s-elu-positive": ["1.20.1", "1.21.1"],
    "s-elu": ["1.21.1", "1.20.1"],
    "s-layernorm": ["1.26.0", "1.27.0"],
    "s-skiplayernorm": ["1.32.0"],
}
# Fails while the optimised model differs from the unoptimised one, or does not load.
CHECKER = """
import os, sys; os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import json, numpy as np, onnxruntime
def run(level, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    session = onnxruntime.InferenceSession("polygraphy_debug.onnx", options)
    return session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
feed, levels = np.load("tensors.npz"), onnxruntime.GraphOptimizationLevel
try:
    expected = run(levels.ORT_DISABLE_ALL, feed)
except Exception:
    sys.exit(0)
pairs = zip(run(levels.ORT_ENABLE_ALL, feed), expected)
sys.exit(not all(np.allclose(*pair, 1e-3, 1e-3, True) for pair in pairs))
"""


def fusewatch(*words, cwd):
    command = [Path(sys.executable).with_name("fusewatch"), *words]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def with_polygraphy(program, model, python, folder):
    """Returns the nodes that are left, and the seconds. The checker needs every tensor saved first."""
    random, exposed = np.random.default_rng(0), onnx.shape_inference.infer_shapes(model)
    onnx.save(exposed, folder / "inferred.onnx")
    exposed.graph.output.extend(exposed.graph.value_info)
    runner = session(exposed)
    feed = {
        each.name: random.standard_normal(each.shape, "f")
        if "float" in each.type
        else random.integers(100, size=each.shape)
        for each in runner.get_inputs()
    }
    np.savez(
        folder / "tensors.npz",
        **feed,
        **dict(zip([each.name for each in runner.get_outputs()], runner.run(None, feed), strict=True)),
    )
    (folder / "check.py").write_text(CHECKER)
    start, source = time.monotonic(), "inferred.onnx"
    # Its guide says to bisect first, and then to go through the rest node by node.
    for mode in ("bisect", "linear"):
        command = [
            program,
            "debug",
            "reduce",
            source,
            "-o",
            f"{mode}.onnx",
            f"--mode={mode}",
            "--check",
            python,
            "check.py",
        ]
        subprocess.run(
            command,
            cwd=folder,
            capture_output=True,
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
            check=False,
        )
        source = f"{mode}.onnx" if (folder / f"{mode}.onnx").exists() else source
    seconds = time.monotonic() - start
    shutil.copyfile(folder / source, folder / "polygraphy_debug.onnx")
    fails = subprocess.run([python, "check.py"], cwd=folder, capture_output=True, check=False).returncode
    return f"{len(onnx.load(folder / source).graph.node)}{'' if fails else ', without the fault'}", seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", default="")
    parser.add_argument("--polygraphy")
    options = parser.parse_args()
    print(
        "| Graph | Nodes | Buried in | Reduced to | Seconds | Polygraphy's nodes | Seconds |\n"
        + "|---" * 7
        + "|"
    )
    for name, releases in SIDES.items():
        if not re.search(options.k, name):
            continue
        graph, builds = (
            onnx.parser.parse_model((options.folder / f"{name}.onnxtxt").read_text()),
            [f"onnxruntime=={each}" for each in releases],
        )
        model, peer = buried(graph, 200), ["", ""]
        sides = ["--build", *builds] if len(builds) == 1 else ["--old", builds[0], "--new", builds[1]]
        with (
            tempfile.TemporaryDirectory() as scratch,
            open_build(builds[0], Config()),
            open_build(builds[-1], Config()) as build,
        ):
            onnx.save(model, Path(scratch, "buried.onnx"))
            start = time.monotonic()
            done = fusewatch("reduce", "buried.onnx", "-o", "out", *sides, cwd=scratch)
            seconds, result = time.monotonic() - start, Path(scratch, "out/model.onnx")
            left = len(onnx.load(result).graph.node) if result.exists() else json.dumps(done.stderr[-400:])
            print(done.stderr, done.stdout, file=sys.stderr)
            if options.polygraphy and name.startswith("w-"):
                nodes, peer_s = with_polygraphy(options.polygraphy, model, build.python, Path(scratch))
                peer = [nodes, f"{peer_s:.0f}"]
        cells = [f"`{name}`", len(graph.graph.node), len(model.graph.node), left, f"{seconds:.0f}", *peer]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
