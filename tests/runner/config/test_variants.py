import pytest

from fusewatch.runner.config.variants import Variant, VariantSettings


@pytest.mark.parametrize(
    ("provider", "options", "visible", "device"),
    [
        ("CPU", {}, {"CUDA": "2"}, None),
        ("CUDA", {}, {}, "0"),
        ("CUDA", {}, {"CUDA": "2"}, "2"),
        ("CUDA", {"device_id": 1}, {"CUDA": "3, GPU-8932f937"}, "GPU-8932f937"),
        ("CUDA", {"device_id": 1}, {"CUDA": "3", "HIP": "4,5"}, "1"),
        ("MIGraphX", {}, {"CUDA": "2"}, "2"),
        ("MIGraphX", {}, {"CUDA": "2", "HIP": "1", "ROCR": "4,5,6"}, "5"),
        ("OpenVINO", {}, {"CUDA": "2"}, "0"),
    ],
)
def test_a_device_is_named_as_the_machine_numbers_it(monkeypatch, provider, options, visible, device):
    for layer in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{layer}_VISIBLE_DEVICES", raising=False)
    for layer, listed in visible.items():
        monkeypatch.setenv(f"{layer}_VISIBLE_DEVICES", listed)
    settings = VariantSettings(provider=f"{provider}ExecutionProvider", provider_options=options)
    assert Variant("ours", settings).device == device
