"""ONNX Runtime's execution providers, and the options that each is given. The parent imports this too."""

from __future__ import annotations

import re
from pathlib import Path

CPU, CUDA, OPENVINO = "CPUExecutionProvider", "CUDAExecutionProvider", "OpenVINOExecutionProvider"
TENSORRT, TENSORRT_RTX = "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider"
MIGRAPHX = "MIGraphXExecutionProvider"
NVIDIA_PROVIDERS = (CUDA, TENSORRT, TENSORRT_RTX)
AMD_PROVIDERS = (MIGRAPHX, "ROCMExecutionProvider")

# With 0, none of NVIDIA's libraries uses TF32. TensorRT has no other switch for it in ONNX Runtime.
TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"
# A variable, since releases without the cache would refuse the option.
MIGRAPHX_CACHE_VARIABLE = "ORT_MIGRAPHX_MODEL_CACHE_PATH"

SWITCHES = {"0": False, "false": False, "1": True, "true": True}
_TENSORRT_SWITCH = re.compile(
    r"trt_(\w+_enable|(dump|force)_\w+|int8_use_native_calibration_table|layer_norm_fp32_fallback"
    r"|detailed_build_log|engine_hw_compatible|load_user_initializer)"
)
_CALIBRATION_TABLE = "trt_int8_calibration_table_name"
_FIRST_WITH_USE_TF32 = (1, 18)


def options_by_provider(providers: list[str], given: dict[str, str]) -> dict[str, dict[str, str]]:
    """Deals out the options: PROVIDER.KEY to that provider, and any other key to the first."""
    dealt: dict[str, dict[str, str]] = {name: {} for name in providers}
    for key, text in given.items():
        owner, _, rest = key.partition(".")
        if rest and owner in dealt:
            dealt[owner][rest] = text
        else:
            dealt[providers[0]][key] = text
    # Else what TensorRT leaves on one GPU would go to CUDA on another.
    for family in (NVIDIA_PROVIDERS, AMD_PROVIDERS):
        kin = [dealt[name] for name in providers if name in family]
        if kin and "device_id" in kin[0]:
            for options in kin:
                options.setdefault("device_id", kin[0]["device_id"])
    return dealt


def builds_engines(provider: str, given: dict[str, str]) -> bool:
    """Says whether the provider compiles for long, and may keep the result in a cache."""
    is_wanted = SWITCHES.get(given.get("trt_engine_cache_enable", "1").lower(), True)
    return provider in (TENSORRT, TENSORRT_RTX, MIGRAPHX) and is_wanted


def provider_options(
    provider: str, given: dict[str, str], version: str, tf32: bool = False, engines: str | None = None
) -> dict[str, str]:
    """Returns the options as that release of the provider takes them. `engines` is the side's own cache."""
    if provider == TENSORRT:
        options = {**given, **(_tensorrt_cache(given, engines) if engines else {})}
        # Unlike the others, it takes its switches as words only.
        return {
            key: str(SWITCHES.get(text.lower(), text)) if _TENSORRT_SWITCH.fullmatch(key) else text
            for key, text in options.items()
        }
    if provider == TENSORRT_RTX and engines:
        return {**given, "nv_runtime_cache_path": engines}
    if provider == CUDA and tuple(map(int, re.findall(r"\d+", version)[:2])) >= _FIRST_WITH_USE_TF32:
        return {"use_tf32": str(int(tf32)), **given}
    return given


def _tensorrt_cache(given: dict[str, str], engines: str) -> dict[str, str]:
    """Overrules the variant's folders. Engines are found by names alone, so a side could get the other's."""
    options = {
        "trt_engine_cache_enable": "1",
        "trt_engine_cache_path": engines,
        "trt_timing_cache_path": engines,
    }
    if _CALIBRATION_TABLE in given:
        # It is looked for in the folder of the engines.
        table = Path(given.get("trt_engine_cache_path", ""), given[_CALIBRATION_TABLE])
        options[_CALIBRATION_TABLE] = str(table.absolute())
    return options
