"""Turns a variant's keys into ONNX Runtime's session options and provider options."""

from __future__ import annotations

import os
import re
from typing import Any

import onnxruntime

from .terms import CannotStartError

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_SWITCHES = {"0": False, "false": False, "1": True, "true": True}
_TENSORRT_SWITCH = re.compile(
    r"trt_(\w+_enable|(dump|force)_\w+|int8_use_native_calibration_table|layer_norm_fp32_fallback"
    r"|detailed_build_log|engine_hw_compatible|load_user_initializer)"
)
_FIRST_WITH_USE_TF32 = (1, 18)


def attributes() -> list[str]:
    return [name for name, member in vars(onnxruntime.SessionOptions).items() if isinstance(member, property)]


def session_options(variant: dict[str, Any], threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    level = LEVELS[variant["optimization"]]
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    for key, text in variant["session"].items():
        apply_setting(options, key, text)
    options.intra_op_num_threads = threads
    # With one, the runtime goes back to the sequential mode.
    is_parallel = options.execution_mode == onnxruntime.ExecutionMode.ORT_PARALLEL
    options.inter_op_num_threads = max(2, threads) if is_parallel else 1
    for library in variant["custom_op_libraries"]:
        options.register_custom_ops_library(library)
    return options


def apply_setting(options: Any, key: str, text: str) -> None:
    """Sets the attribute of that name, or else the configuration entry."""
    if key in attributes():
        setattr(options, key, _parsed(key, text, type(getattr(options, key))))
    else:
        options.add_session_config_entry(key, text)


def _parsed(key: str, text: str, kind: Any) -> Any:
    if kind is str:
        return text
    if kind is int:
        choices, wanted = {text: int(text)} if re.fullmatch(r"-?\d{1,9}", text) else {}, "a whole number"
    elif kind is bool:
        choices, wanted = dict(_SWITCHES), "true or false"
    else:
        members = kind.__members__
        choices, wanted = {str(int(member)): member for member in members.values()}, " or ".join(members)
        for name, member in members.items():
            spellings = (name, name.removeprefix("ORT_"), f"{kind.__name__}.{name}")
            choices.update({spelling.lower(): member for spelling in spellings})
    if text.lower() not in choices:
        raise CannotStartError(f"the session's {key} should be {wanted}, not {text!r}")
    return choices[text.lower()]


def provider_options(provider: str, given: dict[str, str], version: str) -> dict[str, str]:
    if provider == TENSORRT:
        # Unlike the others, it takes its switches as words only.
        return {
            key: str(_SWITCHES.get(text, text)) if _TENSORRT_SWITCH.fullmatch(key) else text
            for key, text in given.items()
        }
    if provider == CUDA and "use_tf32" not in given:
        # Left alone, it multiplies fp32 with 10 bits of mantissa, and a right model is out of tolerance.
        if tuple(map(int, re.findall(r"\d+", version)[:2])) >= _FIRST_WITH_USE_TF32:
            return {**given, "use_tf32": "0"}
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
    return given
