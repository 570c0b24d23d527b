import pytest

from fusewatch.db.document.base import fingerprint
from fusewatch.db.errors import InputError
from fusewatch.runner.config.loading import parse_config
from fusewatch.runner.config.schema import find_variant
from fusewatch.runner.config.variants import VariantSettings
from fusewatch.runner.worker.providers import CPU, CUDA, TENSORRT, TENSORRT_RTX, provider_options

BOTH = f"providers = ['{TENSORRT}', '{CUDA}']\n"
ON_CUDA, ON_TENSORRT = f"provider = '{CUDA}'\n", f"provider = '{TENSORRT}'\n"


def variant(settings):
    return find_variant("ours", parse_config(f"[variant.ours]\n{settings}".encode(), "test"))


@pytest.mark.parametrize("settings", [ON_CUDA, f"providers = '{CUDA}'", f"providers = ['{CUDA}', '{CPU}']"])
def test_one_provider_keeps_its_id_however_it_is_written(settings):
    assert variant(settings).id == fingerprint({"provider": CUDA}) != variant(BOTH).id


def test_options_go_to_their_provider_and_the_device_to_both():
    options = f"provider_options = {{ device_id = 1, trt_dla_core = 0, {CUDA}.gpu_mem_limit = 9 }}"
    settings = variant(BOTH + options).settings
    assert list(settings.by_provider.items()) == [
        (TENSORRT, {"device_id": "1", "trt_dla_core": "0"}),
        (CUDA, {"device_id": "1", "gpu_mem_limit": "9"}),
    ]
    assert VariantSettings.model_validate(settings.model_dump()) == settings


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (BOTH + ON_CUDA, "only one of them"),
        (f"providers = ['{CPU}', '{CUDA}']", "can only be the last"),
        (f"providers = ['{CUDA}', '{CUDA}']", "twice"),
        ("providers = [1, [2]]", "provider"),
        (f"{ON_TENSORRT}provider_options.{CUDA}.use_tf32 = 1", "not among `providers`"),
        ("provider_plugin = 'ours'", "needs the name of its `provider`"),
        (ON_CUDA + "provider_plugin = 'libours.so'", "absolute path"),
        (BOTH + "backend = 'openvino'", "`providers` is for ONNX Runtime"),
    ],
)
def test_what_cannot_work_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        variant(settings)


@pytest.mark.parametrize(
    ("settings", "allows"),
    [
        (BOTH, False),
        (ON_CUDA + "provider_options.use_tf32 = true", True),
        (f"{BOTH}provider_options.{CUDA}.use_tf32 = 1", True),
        (ON_CUDA + "provider_options.use_tf32 = 1\nenvironment.NVIDIA_TF32_OVERRIDE = 0", False),
        (ON_TENSORRT + "environment.NVIDIA_TF32_OVERRIDE = 1", True),
        ("environment.NVIDIA_TF32_OVERRIDE = 1", False),
        ("torch = { device = 'cuda' }", False),
        ("torch = { device = 'cuda', tf32 = true }", True),
    ],
)
def test_tf32_must_be_asked_for_and_needs_a_gpu(settings, allows):
    assert variant(settings).settings.allows_tf32 == allows


def test_a_sides_cache_replaces_the_variants_but_its_calibration_is_still_found():
    given = {"trt_engine_cache_path": "/shared", "trt_int8_calibration_table_name": "table"}
    assert provider_options(TENSORRT, given, "1.32.0", engines="/own") == {
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": "/own",
        "trt_timing_cache_path": "/own",
        "trt_int8_calibration_table_name": "/shared/table",
    }
    assert provider_options(TENSORRT_RTX, {}, "1.32.0", engines="/own") == {"nv_runtime_cache_path": "/own"}
    assert not variant(ON_TENSORRT + "provider_options.trt_engine_cache_enable = false").settings.needs_cache


def test_openvinos_device_is_its_device_type():
    assert (
        variant("provider = 'OpenVINOExecutionProvider'\nprovider_options.device_type = 'NPU'").device
        == "NPU"
    )
