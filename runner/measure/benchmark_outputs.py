"""The outputs that a benchmark's command gives for one row. The old side's first are the reference."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.document import OutputCheck
from fusewatch.db.document.comparison import TIMED, tolerance_used
from fusewatch.runner.accuracy.tolerance import Limits, check_outputs, outputs_with_new_nans
from fusewatch.runner.accuracy.verdict import judge_outputs
from fusewatch.runner.config.schema import BenchmarkSettings
from fusewatch.runner.formats.archives import read_archive
from fusewatch.runner.measure.findings import Judgement
from fusewatch.runner.timing.launch import SideName
from fusewatch.runner.worker.tensors import MAX_TENSOR_BYTES, Tensors, load_tensors, save_tensors

# A file's time may be this much coarser than the clock.
CLOCK_STEP_S = 0.02


class OutputsError(Exception):
    pass


class Outputs:
    def __init__(self, settings: BenchmarkSettings, stem: Path) -> None:
        self._settings, self._reference = settings, stem.with_suffix(".npz")
        self._has_reference = self._is_blank = False
        # Each side's errors in its worst round.
        self._worst: dict[SideName, list[OutputCheck]] = {"old": [], "new": []}
        self._new_nans: set[str] = set()
        self.new_gave_some = False

    def add(self, side: SideName, given: str | dict[str, Any] | None, folder: Path, began: float) -> None:
        """Takes one round's outputs. `began` is when its command did. Raises OutputsError."""
        outputs = _tensors(given, folder, began)
        self.new_gave_some |= side == "new" and bool(outputs)
        if side == "old" and outputs and not self._has_reference:
            save_tensors(self._reference, outputs)
            self._has_reference = True
            self._is_blank = any(not each.size or np.all(each != each) for each in outputs.values())
        elif self._has_reference:
            reference = load_tensors(self._reference)
            for name in outputs.keys() & reference.keys() if isinstance(given, dict) else ():
                # JSON does not tell 1 from 1.0.
                if outputs[name].dtype != reference[name].dtype and reference[name].dtype.kind in "iuf":
                    outputs[name], reference[name] = (
                        each[name].astype(np.float64) for each in (outputs, reference)
                    )
            found = check_outputs(outputs, reference, self._limits(reference))
            self._worst[side] = max(self._worst[side], found, key=_gravity)
            if side == "new":
                self._new_nans |= outputs_with_new_nans(outputs, {}, reference)

    def judge(self) -> Judgement:
        if not self._has_reference:
            why = (
                "the old side gives no outputs to compare with"
                if self.new_gave_some
                else "it gives no outputs"
            )
            return Judgement("skipped", f"Only speed was judged, since {why}.")
        old, new = (
            [each.model_copy(update={"check": TIMED}) for each in own] for own in self._worst.values()
        )
        accuracy, message = judge_outputs(old, new, self._settings.known_failure, self._new_nans)
        varying = {each.name for each in old if not each.passed}
        is_chance = all(each.passed or (each.name in varying and each.fault == "values") for each in new)
        if varying and is_chance and not self._settings.known_failure:
            message = "The old side's own outputs differ from run to run. Seed the command's inputs."
            return Judgement("unstable", message, old, new, [TIMED], "unstable")
        if accuracy == "passed" and self._is_blank:
            return Judgement("skipped", "An output is empty or all NaN on both sides.", doubt="unchecked")
        return Judgement(accuracy, message, old, new, [TIMED])

    def _limits(self, reference: Tensors) -> Limits:
        if self._settings.precision:
            return Limits(self._settings.precision, self._settings.tolerance)
        fine = frozenset(name for name, each in reference.items() if each.dtype != np.float16)
        return Limits("fp16", self._settings.tolerance, fine_outputs=fine)


def _gravity(checks: list[OutputCheck]) -> tuple[int, int, float, int]:
    missed = [each for each in checks if not each.passed]
    return (
        sum(each.fault != "values" for each in missed),
        len(missed),
        tolerance_used(checks) or 0,
        len(checks),
    )


def _numbers(values: Any) -> NDArray[Any]:
    """Whole numbers, such as tokens or a checksum, stay whole. Null is how JavaScript writes NaN."""
    array = np.asarray(values)
    return array if array.dtype.kind in "iub" else np.asarray(values, np.float64)


def _tensors(given: str | dict[str, Any] | None, folder: Path, began: float) -> Tensors:
    try:
        if not isinstance(given, str):
            return {name: _numbers(values) for name, values in (given or {}).items()}
        path = folder / given
        if path.stat().st_mtime < began - CLOCK_STEP_S:
            raise ValueError(f"{path.name} is older than this run of the command")
        return read_archive(path, MAX_TENSOR_BYTES)
    except (OSError, ValueError, TypeError, OverflowError, MemoryError) as error:
        raise OutputsError(str(error)) from error
