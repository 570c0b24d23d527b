"""The machine's description, the cores to time on, and the lock that keeps other runs off them."""

import fcntl
import logging
import os
import platform
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal

import psutil

from fusewatch.db.document import Machine
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.processes.folders import locked_file
from fusewatch.runner.worker.providers import AMD_PROVIDERS, NVIDIA_PROVIDERS

log = logging.getLogger(__name__)

# The CPU flags that decide which kernels a runtime picks. Others come and go with the kernel's version.
_INSTRUCTION_SET = re.compile(r"sse4_\d|avx.*|fma|f16c|amx.*|asimd.*|sve.*|sme2?|i8mm|bf16|fphp")

ASK_DRIVER_S = 30
# In place of a device's number, it locks them all.
ANY_DEVICE = "any"
_ONE_DEVICE = re.compile(r"\d+|GPU-[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")


def describe_machine() -> Machine:
    cpuinfo = dict(re.findall(r"^(.+?)\s*: (.*)$", _read("/proc/cpuinfo").partition("\n\n")[0], re.MULTILINE))
    cpu = cpuinfo.get("model name") or f"{platform.machine()} {cpuinfo.get('CPU part', '')}".strip()
    if not re.search(r"\d{3}", cpu) and "cpu family" in cpuinfo:
        # A hypervisor may give every generation one name.
        cpu += f" (family {cpuinfo['cpu family']}, model {cpuinfo.get('model')})"
    flags = (cpuinfo.get("flags") or cpuinfo.get("Features", "")).split()
    return Machine(
        cpu=cpu,
        instruction_sets=sorted(filter(_INSTRUCTION_SET.fullmatch, flags)),
        cores=len(allowed_cores()),
        memory_mb=psutil.virtual_memory().total // 10**6,
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        host=platform.node(),
    )


def describe_gpu(provider: str, number: str, uuid: str | None = None) -> str:
    """Asks the driver's tool for the device's model. Failing that, returns the provider and the number."""
    names = []
    if provider in NVIDIA_PROVIDERS:
        names = _ask(
            "nvidia-smi", f"--id={uuid or number}", "--query-gpu=name", "--format=csv,noheader"
        ).splitlines()
    elif provider in AMD_PROVIDERS and number.isdigit():
        # It lists CPUs too, and within each agent the name comes before the type.
        agents = re.findall(r"Marketing Name: *(.*)\n(?:.*\n)*?\s*Device Type: *(\w+)", _ask("rocminfo"))
        names = [name for name, kind in agents if kind == "GPU"][int(number) :]
    return (names[0].strip() if names else "") or f"{provider.removesuffix('ExecutionProvider')} {number}"


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def timing_cores(threads: int | Literal["all"]) -> list[int]:
    """Picks a core for each thread: whole ones before hyperthreads, and core 0, with its interrupts, last."""
    allowed = allowed_cores()
    if threads == "all":
        return allowed
    if threads > len(allowed):
        raise InputError(f"{threads} threads were asked for, but this process may use {len(allowed)} cores.")
    return sorted(sorted(allowed, key=lambda core: (_is_second_hyperthread(core), -core))[:threads])


def free_memory_mb() -> float:
    free = int(psutil.virtual_memory().available)
    # In a container the limit is the control group's. Cached files count as used there, but give way.
    if (limit := _read("/sys/fs/cgroup/memory.max").strip()).isdigit():
        used = re.search(r"^anon (\d+)", _read("/sys/fs/cgroup/memory.stat"), re.MULTILINE)
        free = min(free, int(limit) - (int(used[1]) if used else 0))
    return free / 1e6


@contextmanager
def machine_to_ourselves(devices: Iterable[str] = ()) -> Iterator[None]:
    """Locks every core that we may run on, since loading and checking would disturb another run's timing."""
    with _holding({f"core-{core}": fcntl.LOCK_EX for core in allowed_cores()}), devices_to_ourselves(devices):
        yield


def devices_to_ourselves(devices: Iterable[str]) -> AbstractContextManager[None]:
    """Locks the devices, each named by its number or its whole UUID. The cores must be ours already."""
    wanted = sorted(set(devices))
    # Any other name may stand for any of them.
    if not all(map(_ONE_DEVICE.fullmatch, wanted)):
        return _holding({"devices": fcntl.LOCK_EX})
    own = {f"device-{device}": fcntl.LOCK_EX for device in wanted}
    return _holding({"devices": fcntl.LOCK_SH} | own if own else {})


@contextmanager
def _holding(locks: dict[str, int]) -> Iterator[None]:
    # Not $TMPDIR, which differs between users and between CI jobs.
    folder = Path(os.environ.get("FUSEWATCH_LOCK_DIR") or "/tmp")
    awaited: list[str] = []

    def on_wait(name: str) -> None:
        if not awaited:
            log.warning("Another Fusewatch run is timing on %s: waiting for it.", name)
        awaited.append(name)

    with ExitStack() as held:
        try:
            for name, how in locks.items():  # Everybody locks in this order, so nobody deadlocks.
                held.enter_context(
                    locked_file(folder / f"fusewatch-{name}.lock", how, partial(on_wait, name))
                )
        except OSError as error:
            raise JobError(
                f"Cannot lock the cores: {error}. Set FUSEWATCH_LOCK_DIR to another folder."
            ) from error
        yield


def _is_second_hyperthread(core: int) -> bool:
    siblings = re.match(r"\d+", _read(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"))
    return siblings is not None and int(siblings[0]) != core


def _ask(*command: str) -> str:
    # The number is the whole machine's, and this variable would make rocminfo count otherwise.
    variables = {name: value for name, value in os.environ.items() if name != "ROCR_VISIBLE_DEVICES"}
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command, env=variables, capture_output=True, text=True, check=True, timeout=ASK_DRIVER_S
        ).stdout
    return ""


def _read(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""
