"""The build that each night is measured against: pinning it, opening it, and measuring a row against it."""

import dataclasses
import logging
import re
import subprocess
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from fusewatch.db.document import Comparison, Pin
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.builds.build import START_TIMEOUT_S, Build, StandingBuild, files_named_by, working_tree
from fusewatch.runner.builds.commits import settings_for
from fusewatch.runner.builds.git import ask_git, head_commit, is_tracked
from fusewatch.runner.builds.resolve import open_at_commit, open_build
from fusewatch.runner.builds.steps import StepError
from fusewatch.runner.config.schema import Config
from fusewatch.runner.config.variants import REFERENCE, Variant, VariantSettings
from fusewatch.runner.measure.plan import PlannedRow, listed_variants
from fusewatch.runner.measure.row import measure_row
from fusewatch.runner.measure.torch_sides import torch_build, torch_variant
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.processes.redaction import without_credentials
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.worker.shipped import ONNX_RUNTIME, TORCH
from fusewatch.runner.zoo.cases import Case

# Only names that we know. A team's own package may be private, and a public index may serve a stranger's.
_PACKAGES = {
    ONNX_RUNTIME: [],
    "onnxslim": ["onnxslim", "onnx"],
    "openvino": ["openvino"],
    "iree": ["iree-base-compiler", "iree-base-runtime", "onnx"],
    # With those that models are commonly written in, since a model's imports are not known.
    TORCH: ["torch", "torchvision", "torchaudio", "transformers", "timm", "diffusers", "einops"],
}
_OF_OWN_CODE = ["onnx"]
# What onnxruntime-gpu[cuda,cudnn] brings. Without them, its providers find CUDA only on the system.
_OF_CUDA = [
    f"nvidia-{library}{flavour}"
    for library in ("cublas", "cuda-nvrtc", "cuda-runtime", "cudnn", "cufft", "curand", "nvjitlink")
    for flavour in ("", "-cu12", "-cu13")
]
_OF_PLUGINS = {
    "onnxruntime_ep_openvino": ["onnxruntime-ep-openvino"],
    "onnxruntime_ep_webgpu": ["onnxruntime-ep-webgpu"],
    "onnxruntime_ep_nv_tensorrt_rtx": [f"onnxruntime-ep-nv-tensorrt-rtx-cu{major}" for major in (12, 13)],
}
# PyTorch's own index serves these.
_TORCH_FLAVOUR = re.compile(r"^torch\w*==[\w.]+\+(cpu|cu\d+|rocm[\d.]+)$")

log = logging.getLogger(__name__)

_ABSOLUTE = "History keeps absolute rates, which drift with the machine."


def tool_releases(build: Build, variants: Iterable[Variant]) -> list[str]:
    """Returns pinned requirements for the variants' tools that the build has from a package index."""
    wanted = {name for each in variants for name in _packages_of(each.settings)}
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
    releases = [
        line for line in frozen.splitlines() if "==" in line and "+" not in _TORCH_FLAVOUR.sub("", line)
    ]
    return [line for line in releases if canonicalize_name(line.partition("==")[0]) in wanted]


def _packages_of(settings: VariantSettings) -> list[str]:
    tools = filter(None, (settings.backend, settings.transform))
    return [
        *(name for tool in tools for name in _PACKAGES.get(str(tool), _OF_OWN_CODE)),
        *_OF_PLUGINS.get(settings.provider_plugin or "", ()),
        *(_OF_CUDA if settings.is_onnx_runtime and settings.cuda_number else ()),
    ]


def have_one_torch(old: Build, new: Build) -> bool:
    variants = [torch_variant(REFERENCE)]
    return tool_releases(torch_build(old), variants) == tool_releases(torch_build(new), variants)


def open_pin(pin: Pin, config: Config) -> AbstractContextManager[Build]:
    return open_at_commit(pin.build, pin.commit, config)


def pin_of(build: Build, variants: list[Variant], config: Config, own_files: bool) -> Pin | None:
    """Returns what gives the build again later, or None if nothing can.

    `variants` are in the forms that the night's cases need.
    `own_files` says that the night reads files that the repository tracks.
    """
    commit = build.commit or head_commit()
    from_commit = build.name == "current" or build.name.startswith("git:")
    # A benchmark takes only its files from a commit without a set-up command, and needs no runtime.
    has_no_model = bool(config.benchmark) and not (config.model or config.zoo)
    if commit and from_commit and (has_no_model or settings_for(commit, config.build).setup):
        name: str | None = f"git:{commit[:12]}"
    else:
        name, commit = _published_name(build, variants), commit if build.checkout or own_files else None
    if name is None or (commit and not build.checkout and _has_uncommitted_changes()):
        return None
    return Pin(build=name, runtime=build.runtime, commit=commit)


def reads_own_files(cases: list[Case], variants: list[Variant]) -> bool:
    code = [working_tree() / path for variant in variants for path in files_named_by(variant.settings)]
    return any(map(is_tracked, [*code, *(path for case in cases for path in case.files)]))


def _has_uncommitted_changes() -> bool:
    return bool(ask_git("status", "--porcelain", "--untracked-files=no"))


def _published_name(build: Build, variants: list[Variant]) -> str | None:
    if build.name.startswith("pip:") or build.name.endswith(".whl"):
        return None
    if "==" in build.name and "*" not in build.name and not build.name.startswith(("python:", "git:")):
        return build.name
    with build.start_worker(START_TIMEOUT_S) as worker:
        release: str | None = worker.call("release")
    for_torch = [each for each in variants if each.settings.backend == TORCH]
    torch_tools = tool_releases(torch_build(build), for_torch)
    if for_torch and not any(line.startswith("torch==") for line in torch_tools):
        return None
    tools = tool_releases(build, [each for each in variants if each not in for_torch]) + torch_tools
    # A build that has only another back end has no runtime to pin.
    if not tools or (build.runtime and not release):
        return release
    return f"pip:{' '.join(filter(None, [release, *tools]))}"


@dataclass(frozen=True)
class Yardstick:
    # What later nights go on with, even if it could not be had tonight.
    pin: Pin | None
    build: Build | None
    notes: tuple[str, ...] = ()
    # Why one that the user set could not be had.
    failure: JobError | None = None


def configured_yardstick(
    name: str, previous: Pin | None, own_files: bool, config: Config, stack: ExitStack
) -> Yardstick:
    if name.strip() == "current":
        raise InputError("A yardstick must stay the same from night to night, which `current` does not.")
    try:
        build = stack.enter_context(open_build(name, config))
        return _opened(_configured_pin(build, previous, own_files, config), config, stack)
    except JobError as error:
        return dataclasses.replace(_lost(without_credentials(name), previous, error), failure=error)


def _configured_pin(build: Build, previous: Pin | None, own_files: bool, config: Config) -> Pin:
    # It is pinned without regard to the working tree. A wheel can only be named again.
    pin = None if build.name.startswith("python:") else pin_of(build, listed_variants(config), config, False)
    pin = pin or Pin(build=build.name, runtime=build.runtime, commit=build.commit)
    if pin.commit is None and own_files:
        # A release holds none of our models or transforms. They stay as they were when it became the
        # yardstick, or a commit that slows one would slow both sides.
        kept = previous.commit if previous and previous.build == pin.build else None
        pin = pin.model_copy(update={"commit": kept or head_commit()})
    return pin


def automatic_yardstick(
    previous: Pin | None, tonight: Pin | None, config: Config, stack: ExitStack
) -> Yardstick:
    pin = previous or tonight
    if pin is None:
        why = "Tonight's build is neither a published release nor a clean commit with a set-up command"
        return Yardstick(None, None, (f"{why}, so it cannot be the yardstick. {_ABSOLUTE} Set `yardstick`.",))
    try:
        yardstick = _opened(pin, config, stack)
    except (JobError, InputError) as error:
        log.warning("%s", error)
        return _lost(describe(pin), previous, error)
    if previous is None:
        return dataclasses.replace(yardstick, notes=(f"{describe(pin)} is now pinned as the yardstick.",))
    return yardstick


def describe(pin: Pin) -> str:
    separate_files = pin.commit and not pin.build.startswith("git:")
    return f"{pin.build} with the files of {pin.commit:.12}" if separate_files else pin.build


def _lost(name: str, previous: Pin | None, error: Exception) -> Yardstick:
    cause = f"{error.cause}." if isinstance(error, StepError) else str(error).partition("\n")[0]
    return Yardstick(previous, None, (f"The yardstick {name} could not be had: {cause} {_ABSOLUTE}",))


def _opened(pin: Pin, config: Config, stack: ExitStack) -> Yardstick:
    build = stack.enter_context(open_pin(pin, config))
    return Yardstick(pin.model_copy(update={"runtime": build.runtime}), build)


def measure_against_yardstick(
    planned: PlannedRow, workspace: Workspace, timing: Timing, tell: Callable[[str], None]
) -> Comparison:
    """Measures a row whose old side may take no code from the working tree, as that would hide a change."""
    old = planned.old
    if old.case is None or old.build.checkout or old.build.built_in:
        return measure_row(planned, workspace, timing, tell)
    # It is not run if its variant names such files. Any others, its workers refuse.
    unpinned = files_named_by(old.variant.settings)
    old = dataclasses.replace(
        old, build=StandingBuild(**vars(old.build)), case=None if unpinned else old.case
    )
    row = measure_row(dataclasses.replace(planned, old=old), workspace, timing, tell)
    if unpinned:
        row.notes.append(f"The yardstick has no {unpinned[0]} of its own. Make it a commit: git:REF.")
    return row
