"""One turn of a command that times itself: running it on its side, and what its figures are worth."""

import dataclasses
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median, pvariance
from typing import IO, Any

from fusewatch.db.document.comparison import FailedStep
from fusewatch.db.document.metrics import CPU_TIME, RATE, is_custom
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.directions import GivenDirections
from fusewatch.runner.formats.format import MAX_CHARS
from fusewatch.runner.formats.reading import Reading
from fusewatch.runner.formats.results import read_results
from fusewatch.runner.processes.child import without_secrets
from fusewatch.runner.processes.commands import Ending, run_to_the_end
from fusewatch.runner.processes.redaction import LOG_TAIL_CHARS, redacted, redacted_tail, secrets_in
from fusewatch.runner.timing.calls import BIAS_PER_WAIT_SHARE
from fusewatch.runner.timing.statistics import Observation
from fusewatch.runner.timing.stopping import Rule

SHELL = ("bash", "-e", "-o", "pipefail", "-c")
# What bash ends with when it cannot find or start the program.
_CANNOT_START = (126, 127)
_PLACEHOLDER = re.compile(r"(?<!\$)\{(output|threads|variant)\}")
MAX_LOG_BYTES = 1 << 30

# A command has only computed if one thread used nearly all its CPU time, and hardly ever slept.
OWN_SHARE, MOST_SLEEPS, MOST_SLEPT_SHARE = 0.95, 30, 0.05
# The part of a run that the command times may get this many times its share of the waits.
WAITS_CLUSTER = 3
CLOCK_ERROR = 0.002
# A few rounds that a neighbour hit alike can scatter this many times less than they are off.
STEADY_BY_LUCK = 10
# A stray round lies this many median distances from the median, which is four standard deviations.
STRAY_DISTANCES, ROUNDS_TO_TELL_A_STRAY = 6, 12


class CommandError(Exception):
    def __init__(self, cause: str, log: str = "", step: FailedStep = "running") -> None:
        super().__init__(cause)
        self.log, self.step = log, step


@dataclass(frozen=True)
class Turn:
    readings: list[Reading]
    # Seconds since the epoch.
    began: float
    seconds: float
    # Of its time, what other processes took and its rates may still hold.
    wait_share: float
    log: str
    secrets: set[str]


@dataclass(frozen=True)
class Command:
    line: str
    folder: Path
    variant: str
    # Those that its build and variant add to ours.
    variables: Mapping[str, str]
    cores: list[int]
    timeout: float
    better: GivenDirections = None

    @property
    def path(self) -> str:
        return os.pathsep.join(os.get_exec_path({**os.environ, **self.variables}))

    def words(self, output: Path) -> list[str]:
        values = {"output": str(output), "threads": str(len(self.cores)), "variant": self.variant}
        return [*SHELL, _PLACEHOLDER.sub(lambda found: shlex.quote(values[found[1]]), self.line)]

    def take_turn(self, scratch: Path, watch: Callable[[int], None] | None = None) -> Turn:
        """Runs it once, with an emptied `scratch` for what it writes. Raises CommandError."""
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        output, environment = scratch / "results.json", without_secrets() | dict(self.variables)
        secrets, began = secrets_in(os.environ, environment), time.time()
        with tempfile.TemporaryFile(dir=scratch) as out, tempfile.TemporaryFile(dir=scratch) as errors:
            try:
                ending = run_to_the_end(
                    self.words(output),
                    environment,
                    self.folder,
                    (out, errors),
                    self.timeout,
                    self.cores,
                    lambda: _size(out) + _size(errors) > MAX_LOG_BYTES,
                    watch,
                )
            except OSError as error:
                raise CommandError(f"could not start: {error}", step="starting") from error
            tails = (redacted_tail(each, secrets).strip()[-LOG_TAIL_CHARS // 2 :] for each in (out, errors))
            log = "\n".join(filter(None, tails))
            self._require_success(ending, log)
            # A driver may use the path only as the stem of another file, such as that of its outputs.
            with output.open("rb") if output.is_file() else nullcontext(out) as results:
                results.seek(0)
                text = results.read(MAX_CHARS + 1).decode("utf-8-sig", errors="replace")
            try:
                readings = read_results(text, self.better)
            except InputError as error:
                cause = redacted(str(error), secrets).removesuffix(".")
                raise CommandError(f"gave results that cannot be read: {cause}", log) from error
        readings = [_without_secrets(each, secrets) for each in readings]
        if unhindered := without_waits(readings, ending):
            return Turn(unhindered, began, ending.seconds, 0, log, secrets)
        return Turn(readings, began, ending.seconds, ending.wait_share(len(self.cores)), log, secrets)

    def _require_success(self, ending: Ending, log: str) -> None:
        if ending.status is None and ending.seconds < self.timeout:
            raise CommandError(f"printed more than the limit of {MAX_LOG_BYTES >> 30} GiB", log)
        if ending.status is None:
            raise CommandError(
                f"timed out after {self.timeout:g} s (raise its `timeout` if it needs longer)", log
            )
        if ending.status:
            raise CommandError(ending.fault, log, "starting" if ending.status in _CANNOT_START else "running")


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _without_secrets(reading: Reading, secrets: set[str]) -> Reading:
    def hidden(named: dict[str, Any]) -> dict[str, Any]:
        return {redacted(name, secrets): value for name, value in named.items()}

    return dataclasses.replace(
        reading,
        name=redacted(reading.name, secrets),
        values={
            redacted(name, secrets) if is_custom(name) else name: own for name, own in reading.values.items()
        },
        op_times_ms=hidden(reading.op_times_ms),
        outputs=hidden(reading.outputs) if isinstance(reading.outputs, dict) else reading.outputs,
        error=reading.error and redacted(reading.error, secrets),
    )


def without_waits(readings: list[Reading], ending: Ending) -> list[Reading] | None:
    """Leaves other processes' turns on the core out of the rates, as the timing of a model does.

    That takes a command that only computed, and whose CPU times fall short of its times by those turns alone.
    """
    slept_s = ending.seconds - ending.own_cpu_s - ending.waited_s
    is_one_thread = ending.own_cpu_s >= OWN_SHARE * ending.cpu_s > 0
    if not (is_one_thread and ending.sleeps <= MOST_SLEEPS and slept_s <= MOST_SLEPT_SHARE * ending.seconds):
        return None
    found, excesses = [], []
    for reading in readings:
        if rates := reading.values.get(RATE.name):
            if not (cpu_ms := median(reading.values.get(CPU_TIME.name, [0]))):
                return None
            rate = 1e3 * (reading.batch or 1) / cpu_ms
            excesses.append(rate / median(rates) - 1)
            reading = dataclasses.replace(reading, values=reading.values | {RATE.name: [rate]})
        found.append(reading)
    explained = WAITS_CLUSTER * ending.waited_s / ending.own_cpu_s
    return found if excesses and min(excesses) > -CLOCK_ERROR and fmean(excesses) <= explained else None


def disturbance_of(old_share: float, new_share: float) -> float:
    """The variance that waits bring to a round. Those that only one side had count in full."""
    return (old_share - new_share) ** 2 + BIAS_PER_WAIT_SHARE**2 * (old_share**2 + new_share**2)


def as_disturbed_as_seen(rounds: list[Observation]) -> list[Observation]:
    """Scales the disturbances down for a driver whose figures hardly move, such as a device's times."""
    assumed = fmean(each.disturbance for each in rounds)
    seen = sum(map(pvariance, zip(*(each.logs for each in rounds), strict=True)))
    share = min(STEADY_BY_LUCK**2 * seen / assumed, 1) if assumed else 0
    return [dataclasses.replace(each, disturbance=share * each.disturbance) for each in rounds]


def without_masking_strays(rounds: list[Observation], rule: Rule) -> list[Observation]:
    """Leaves out the rounds that lie far from the rest, if only they keep a loss from being sure.

    A VM's host takes time that no account here shows. A stray may also be the program's own stall, so one
    is never left out to find a row the same or faster.
    """
    if len(rounds) < ROUNDS_TO_TELL_A_STRAY or rule.change(RATE.name, rounds).verdict != "unsure":
        return rounds
    ratios = [new - old for old, new in (each.logs for each in rounds)]
    usual = median(ratios)
    reach = STRAY_DISTANCES * max(median(abs(each - usual) for each in ratios), RATE.bias_sd)
    steady = [each for each, ratio in zip(rounds, ratios, strict=True) if abs(ratio - usual) <= reach]
    return steady if rule.change(RATE.name, steady).verdict == "worse" else rounds
