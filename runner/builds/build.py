"""A build, ready to start workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fusewatch.db.errors import JobError
from fusewatch.runner import worker
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.processes.environment import without_secrets
from fusewatch.runner.worker.terms import PRELOAD_VARIABLE

BOOT_SCRIPT = Path(worker.__file__).with_name("boot.py")
START_TIMEOUT_S = 120


class NoRuntimeError(JobError):
    pass


@dataclass(frozen=True)
class Build:
    # As the user would type it, and safe to show.
    name: str
    python: Path
    # ONNX Runtime and its version. Empty in a build that has only another back end.
    runtime: str
    commit: str | None = None
    # The checkout in which the repository's own files are found, for a build made from a commit.
    checkout: Path | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    # The checkout in which its set-up command ran. Unlike `checkout`, it is known on a cluster's worker too.
    built_in: Path | None = None

    def start_worker(
        self, timeout: float, variables: Mapping[str, str] | None = None, preload: bool = True
    ) -> Child:
        """`variables` are a variant's. With `preload`, it imports ONNX Runtime at once."""
        return _start_worker(self.python, {**self.environment, **(variables or {})}, timeout, preload)


def runtime_of(python: Path, environment: Mapping[str, str], optional: bool = False) -> str:
    """The ONNX Runtime that a worker finds there. Finding none is an error, unless `optional`."""
    try:
        with _start_worker(python, environment, START_TIMEOUT_S, preload=False) as child:
            return str(child.call("runtime", optional=optional))
    except (ChildError, OSError) as error:
        needs = "NumPy" if optional else "NumPy and onnxruntime"
        raise NoRuntimeError(f"{python} cannot import {needs}: {error}") from error


def _start_worker(python: Path, environment: Mapping[str, str], timeout: float, preload: bool) -> Child:
    ours = {
        # NumPy's own thread pool is never used, and would spin for a while after the import.
        "OPENBLAS_NUM_THREADS": "1",
        "OPENVINO_TELEMETRY_OPTOUT": "1",
        PRELOAD_VARIABLE: "1" if preload else "",
    }
    return Child([python, BOOT_SCRIPT], {**without_secrets(), **ours, **environment}, timeout)
