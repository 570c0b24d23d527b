"""The packages that variants need beside the runtime, in the versions that a build has."""

import subprocess
from collections.abc import Iterable

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from fusewatch.runner.builds.build import START_TIMEOUT_S, Build
from fusewatch.runner.config.variants import Variant
from fusewatch.runner.worker.shipped import ONNX_RUNTIME

# Only names that we know. A team's own package may be private, and a public index may serve a stranger's.
_PACKAGES = {
    ONNX_RUNTIME: [],
    "onnxslim": ["onnxslim", "onnx"],
    "openvino": ["openvino"],
    "iree": ["iree-base-compiler", "iree-base-runtime", "onnx"],
}
_OF_OWN_CODE = ["onnx"]


def tool_releases(build: Build, variants: Iterable[Variant]) -> list[str]:
    """Requirements for those that came from a package index."""
    tools = [tool for each in variants for tool in (each.settings.backend, each.settings.transform) if tool]
    wanted = {name for tool in tools for name in _PACKAGES.get(str(tool), _OF_OWN_CODE)}
    if not wanted:
        return []
    command = [
        find_uv_bin(),
        "--no-config",
        "pip",
        "freeze",
        "--color",
        "never",
        "--python",
        str(build.python),
    ]
    frozen = subprocess.run(command, capture_output=True, text=True, timeout=START_TIMEOUT_S).stdout
    # A file or URL is listed without `==`, and no public index serves a version with `+`.
    releases = [line for line in frozen.splitlines() if "==" in line and "+" not in line]
    return [line for line in releases if canonicalize_name(line.partition("==")[0]) in wanted]
