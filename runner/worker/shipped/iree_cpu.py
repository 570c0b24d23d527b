"""IREE as a back end, compiling for this machine's CPU."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import iree.runtime

from ..tensors import Tensors
from . import with_defaults

_TARGET = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-opt-level=O2",
]
# It has no switch for its basic fusion of producers into consumers.
_OPTIONAL_FUSIONS = [
    "--iree-dispatch-creation-enable-aggressive-fusion",
    "--iree-dispatch-creation-fuse-multi-use",
    "--iree-dispatch-creation-element-wise-fuse-multi-reduction",
]
_OLDEST_OPSET = 17
# The compiled function knows its inputs and outputs by position only.
_READ_NAMES = """
import json, sys, onnx
graph = onnx.load(sys.argv[1], load_external_data=False).graph
weights = {tensor.name for tensor in graph.initializer}
inputs = [value.name for value in graph.input if value.name not in weights]
print(json.dumps([inputs, [value.name for value in graph.output]]))
"""


class Iree:
    def __init__(self, options: dict[str, Any], threads: int) -> None:
        options = with_defaults(options, fusion=True, flags=[])
        fusions = [f"{flag}={json.dumps(options['fusion'])}" for flag in _OPTIONAL_FUSIONS]
        self._flags, self._threads = [*_TARGET, *fusions, *options["flags"]], threads

    def version(self) -> str:
        return f"iree {metadata.version('iree-base-compiler')}"

    def needs_static_shapes(self) -> bool:
        return True

    def compile(self, model: str) -> None:
        """Compiles in processes of their own, so that the peak memory is the model's."""
        self._inputs, self._outputs = json.loads(_python("-c", _READ_NAMES, model))
        with tempfile.TemporaryDirectory() as folder:
            source, program, statistics = (Path(folder, name) for name in ("in.mlir", "out.vmfb", "ops.json"))
            importer = "iree.compiler.tools.import_onnx"
            _python("-m", importer, model, f"--opset-version={_OLDEST_OPSET}", "-o", source)
            _python(
                *("-m", "iree.compiler.tools.scripts.iree_compile", source, "-o", program, *self._flags),
                "--iree-scheduling-dump-statistics-format=json",
                f"--iree-scheduling-dump-statistics-file={statistics}",
            )
            self._statistics = statistics.read_text()
            config = iree.runtime.Config(self._driver())
            module = iree.runtime.VmModule.copy_buffer(config.vm_instance, program.read_bytes())
        name = next(name for name in module.function_names if name != "__init" and "$" not in name)
        self._device, self._function = config.device, iree.runtime.load_vm_module(module, config)[name]

    def upload(self, inputs: Tensors) -> list[Any]:
        return [iree.runtime.asdevicearray(self._device, inputs[name]) for name in self._inputs]

    def run(self, inputs: list[Any]) -> Any:
        return self._function(*inputs)

    def download(self, outputs: Any) -> Tensors:
        results = outputs if len(self._outputs) > 1 else [outputs]
        return {name: result.to_host() for name, result in zip(self._outputs, results)}

    def op_counts(self) -> dict[str, int]:
        execution = json.loads(self._statistics)["stream-aggregate"]["execution"]
        counts = {kind.title(): execution[f"{kind}-count"] for kind in ("dispatch", "copy", "fill")}
        return {kind: count for kind, count in counts.items() if count}

    def _driver(self) -> str:
        if self._threads == 1:
            return "local-sync"
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        iree.runtime.flags.parse_flags(f"--task_topology_cpu_ids={cores}")
        return "local-task"


def _python(*arguments: str | Path) -> str:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, errors="replace")
    print(done.stderr, file=sys.stderr)
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
        raise RuntimeError(
            next((line[line.index("error:") :] for line in lines if "error:" in line), lines[-1])
        )
    return done.stdout
