"""OpenVINO as a back end."""

from __future__ import annotations

import statistics
import sys
from collections import Counter, defaultdict
from typing import Any

from ..tensors import Tensors
from . import with_defaults

# Importing its model converter reports home, and older releases ignore the variable that forbids that.
# `import openvino` does without a converter that cannot be imported, and so do we.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

_NO_KERNELS = ("Input", "Output", "Const", "Constant", "Parameter", "Result")


class OpenVino:
    def __init__(self, options: dict[str, Any], threads: int) -> None:
        options = with_defaults(options, device="CPU", fusion=True, properties={})
        self._core, self._device = openvino.Core(), options["device"]
        self._properties: dict[str, Any] = {
            "PERFORMANCE_HINT": "LATENCY",
            # Left alone, it computes in bf16 or fp16 wherever the hardware can.
            "EXECUTION_MODE_HINT": "ACCURACY",
            "INFERENCE_PRECISION_HINT": "f32",
        }
        if self._device == "CPU":
            self._properties |= {
                "INFERENCE_NUM_THREADS": threads,
                "NUM_STREAMS": 1,
                # The worker is pinned already, to one core or hyperthread for each thread.
                "ENABLE_CPU_PINNING": False,
                "ENABLE_HYPER_THREADING": True,
            }
        if not options["fusion"]:
            self._properties["SNIPPETS_MODE"] = "DISABLE"
        self._properties |= options["properties"]
        self._times_ms: dict[tuple[str, str], list[float]] | None = None

    def version(self) -> str:
        return f"openvino {openvino.__version__.partition('-')[0]}"

    def device(self) -> str | None:
        if self._device == "CPU":
            return None
        return str(self._core.get_property(self._device, "FULL_DEVICE_NAME"))

    def compile(self, model: str) -> None:
        self._compiled = self._core.compile_model(model, self._device, self._properties)
        self._request = self._compiled.create_infer_request()

    def upload(self, inputs: Tensors) -> None:
        for port in self._compiled.inputs:
            # A tensor that a node merely passes on has that node's names too.
            name = next(name for name in port.get_names() if name in inputs)
            self._request.set_tensor(port, openvino.Tensor(inputs[name]))

    def run(self, inputs: None) -> None:
        self._request.infer(share_outputs=True)
        if self._times_ms is not None:
            for node in self._request.profiling_info:
                self._times_ms[node.node_name, node.node_type].append(1e3 * node.real_time.total_seconds())

    def download(self, outputs: None) -> Tensors:
        return {
            name: self._request.get_tensor(port).data.copy()
            for port in self._compiled.outputs
            for name in port.get_names()
        }

    def op_counts(self) -> dict[str, int]:
        return Counter(self._kernels().values())

    def enable_profiling(self) -> None:
        self._properties["PERF_COUNT"] = True
        self._times_ms = defaultdict(list)

    def op_times_ms(self) -> dict[str, float]:
        kernels = self._kernels()
        by_op: dict[str, float] = defaultdict(float)
        for (name, _), times in (self._times_ms or {}).items():
            if name in kernels:
                by_op[kernels[name]] += statistics.median(times)
        return by_op

    def _kernels(self) -> dict[str, str]:
        """Returns the type of each node of the graph that runs, by its name."""
        types = {
            node.get_friendly_name(): node.get_rt_info()["layerType"].astype(str)
            for node in self._compiled.get_runtime_model().get_ordered_ops()
        }
        return {name: kind for name, kind in types.items() if kind not in _NO_KERNELS}
