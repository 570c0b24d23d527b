"""The transforms and back ends that come with Fusewatch. Their packages come from the build."""

from __future__ import annotations

from typing import Any

ONNX_RUNTIME, TORCH = "onnxruntime", "torch"

BACKENDS = {
    ONNX_RUNTIME: "..onnx_runtime:OnnxRuntime",
    "openvino": ".open_vino:OpenVino",
    "iree": ".iree_cpu:Iree",
}
# A model chooses this one, and no variant can.
TORCH_BACKEND = {TORCH: ".torch_compile:Torch"}
TRANSFORMS = {"onnxslim": ".onnx_slim:slim"}

# The folder, beside a graph that is saved for the passes, that holds it as laid out for this CPU.
LAID_OUT = "laid-out"

_KINDS = {bool: "true or false", str: "text", list: "a list", dict: "a table"}


def with_defaults(options: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    for key, value in options.items():
        if key not in defaults:
            raise ValueError(f"backend_options has no key {key!r}, only {', '.join(defaults)}")
        if not isinstance(value, kind := type(defaults[key])):
            raise ValueError(f"backend_options.{key} should be {_KINDS[kind]}, not {value!r}")
    return defaults | options
