import venv

import pytest

from fusewatch.runner.builds.build import Build
from fusewatch.runner.config.variants import Variant, VariantSettings
from fusewatch.runner.nightly.yardstick import tool_releases

INSTALLED = {
    "onnx": "1.0",
    "onnxslim": "2.0",
    "openvino": "3.0+ours",
    "iree_base_runtime": "4.0",
    "private": "5.0",
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """An environment that holds only synthetic metadata."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for name, version in INSTALLED.items():
        (info := packages / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return Build("current", folder / "bin/python", "")


@pytest.mark.parametrize(
    ("settings", "releases"),
    [
        ({}, []),
        ({"transform": "onnxslim"}, ["onnx==1.0", "onnxslim==2.0"]),
        ({"backend": "iree"}, ["iree-base-runtime==4.0", "onnx==1.0"]),
        ({"backend": "openvino"}, []),
        ({"transform": "private:optimise"}, ["onnx==1.0"]),
        ({"transform": "private {input} {output}"}, ["onnx==1.0"]),
    ],
)
def test_only_public_releases_that_a_variant_needs_are_pinned(build, settings, releases):
    assert tool_releases(build, [Variant("ours", VariantSettings(**settings))]) == releases
