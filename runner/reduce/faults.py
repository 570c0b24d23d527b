"""What makes a cut's fault the same as the whole model's: its kind, its size, and what cures it."""

import contextlib
import difflib
import math
import re
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import onnx

from fusewatch.db.document import OutputCheck
from fusewatch.db.document.comparison import tolerance_used
from fusewatch.db.document.metrics import MODEL_SIZE, RATE, TRANSFORM_TIME, Metric
from fusewatch.runner.accuracy.tolerance import Limits, check_outputs
from fusewatch.runner.models.graphs import all_nodes
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.reduce.bench import Bench, Setup
from fusewatch.runner.reduce.cuts import Cut
from fusewatch.runner.timing.launch import SideError
from fusewatch.runner.timing.pace import Pace
from fusewatch.runner.timing.rounds import play_round
from fusewatch.runner.worker.onnx_runtime_internals import plain_cause
from fusewatch.runner.worker.tensors import Tensors

# A cut's error stays this many times its limit, if the model's was, lest rounding come to pass for the fault.
CLEAR_MISS = 30
# Errors whose words are this alike are the same.
ALIKE = 0.75
REPEAT_S = 0.25
# A smaller loss may be that of the call itself, which differs between releases too.
CLEAR_LOSS_MS = 0.1
# Each cut keeps this power of the best ratio of times so far.
KEPT_POWER = 0.7
QUICK_TIMING_S, CLOSE_TIMING_S, CLOSE_RATIO = 0.12, 1, 1.2


@dataclass(frozen=True)
class Sides:
    old: Setup
    new: Setup
    # The optimizers or passes without which the new side is well.
    culprits: Sequence[str]


@dataclass(frozen=True)
class Sighting:
    """The fault as one cut shows it."""

    kind: Literal["wrong", "failure", "worse"]
    # Of a wrong result: the reference's outputs, and an error between what rounding and the fault give.
    expected: Tensors = field(default_factory=dict)
    tolerance: float = 0
    error: ChildError | None = None
    # Of a metric. The rate stands as the milliseconds of a call.
    old: float = 0
    new: float = 0


class Malfunction:
    """A wrong result, or a failure to load or run. The first cut that shows one says which."""

    def __init__(self, bench: Bench, sides: Sides, limits: Limits, is_failure: bool, repeats: bool) -> None:
        self._bench, self.sides, self._limits, self._is_failure = bench, sides, limits, is_failure
        # Whether only some calls are wrong.
        self.repeats = repeats
        self._first: ChildError | list[OutputCheck] | None = None

    def sighting(self, cut: Cut) -> Sighting | None:
        bench, sides = self._bench, self.sides
        bench.put(cut)
        try:
            expected = bench.outputs("reference", bench.reference)
        except ChildError:
            return None
        found = self._misses("new", sides.new, expected)
        if not found or isinstance(found, ChildError) != self._is_failure:
            return None
        is_finite = all(np.isfinite(each).all() for each in expected.values() if each.dtype.kind == "f")
        if self._first is None:
            self._first, self._was_finite = found, is_finite
            self._clear_miss = (
                CLEAR_MISS if isinstance(found, ChildError) else min(CLEAR_MISS, _share_of_limit(found) / 2)
            )
            self._old_is_well = not self._misses("old", sides.old, expected)
        if not self._is_alike(found) or (self._was_finite and not is_finite and not self._is_failure):
            return None
        if self._old_is_well and self._misses("old", sides.old, expected):
            return None
        culprits = set(sides.culprits)
        if culprits and self._misses("new", sides.new.without(culprits), expected):
            return None
        # Each of them is still needed.
        fewer = (culprits - {name} for name in culprits if len(culprits) > 1)
        if not all(self._misses("new", sides.new.without(each), expected) for each in fewer):
            return None
        if isinstance(found, ChildError):
            return Sighting("failure", error=found)
        errors = [(each.max_abs_error or 0) / max(2, math.sqrt(each.element_error or 0)) for each in found]
        largest = max(
            (
                float(np.abs(each[np.isfinite(each)]).max(initial=0))
                for each in expected.values()
                if each.dtype.kind == "f"
            ),
            default=0,
        )
        return Sighting("wrong", expected, float(f"{max(errors) or 1e-2 * largest:.2g}"))

    def relax(self) -> None:
        """Asks for less, since the search has gone to the edge, where other values may well fall short."""
        self._clear_miss /= 3

    def _misses(self, role: str, setup: Setup, expected: Tensors) -> ChildError | list[OutputCheck]:
        try:
            outputs = self._bench.outputs(role, setup, REPEAT_S * (self.repeats and role == "new"))
        except ChildError as error:
            return error
        return [each for each in check_outputs(outputs, expected, self._limits) if not each.passed]

    def _is_alike(self, found: ChildError | list[OutputCheck]) -> bool:
        first = self._first
        if isinstance(found, ChildError) and isinstance(first, ChildError):
            likeness = difflib.SequenceMatcher(None, _words(first), _words(found)).ratio()
            return (found.kind, found.command) == (first.kind, first.command) and likeness >= ALIKE
        assert isinstance(found, list) and isinstance(first, list)
        # What is wrong inside a model may reach its outputs as anything, so only the error's size counts.
        return _share_of_limit(found) >= self._clear_miss


def _words(error: ChildError) -> list[str]:
    """Leaves out the names and sizes, which change from cut to cut."""
    return [word for word in re.findall(r"\w+", plain_cause(error)) if word.isalpha()]


def _share_of_limit(misses: list[OutputCheck]) -> float:
    return max(tolerance_used([each]) or math.inf if each.fault == "values" else math.inf for each in misses)


class WorseMetric:
    repeats = False

    def __init__(
        self,
        bench: Bench,
        sides: Sides,
        metric: Metric,
        threshold_pct: float,
        whole: Sighting,
        op: str | None,
    ) -> None:
        """`whole` is what the model shows, and `op` the one that holds its lost time."""
        self._bench, self.sides, self.metric, self._threshold_pct, self._op = (
            bench,
            sides,
            metric,
            threshold_pct,
            op,
        )
        self._least_ratio = max(1 + threshold_pct / 100, self._ratio(whole.old, whole.new) ** KEPT_POWER)
        # Other costs add up, so their ratio falls as the graph shrinks.
        self._raises_the_bar, lost = metric is RATE, whole.new - whole.old
        self._least_loss = (
            min(CLEAR_LOSS_MS, 0.3 * lost) if metric is RATE else min(2 * metric.least_change, 0.8 * lost)
        )

    def sighting(self, cut: Cut) -> Sighting | None:
        self._bench.put(cut)
        with contextlib.suppress(ChildError, SideError):
            return self._sighting()
        return None

    def relax(self) -> None:
        self._least_loss /= 2
        self._least_ratio = max(1 + self._threshold_pct / 100, self._least_ratio**KEPT_POWER)
        self._raises_the_bar = False

    def _sighting(self) -> Sighting | None:
        sides, seen = self.sides, []
        if not self._has_the_op():
            return None
        # Twice, since a cut that was kept by chance would mislead all that follows.
        for _ in range(2):
            seen.append(old_and_new := self._measure(sides.old, sides.new))
            if (
                self._ratio(*old_and_new) < self._least_ratio
                or old_and_new[1] - old_and_new[0] < self._least_loss
            ):
                return None
        old, new = min(seen, key=lambda pair: self._ratio(*pair))
        ratio = self._ratio(old, new)
        if sides.culprits and self._ratio(
            *self._measure(sides.old, sides.new.without(sides.culprits))
        ) > math.sqrt(ratio):
            return None
        if self._raises_the_bar:
            self._least_ratio = max(self._least_ratio, ratio**KEPT_POWER)
        return Sighting("worse", old=old, new=new)

    def _ratio(self, old: float, new: float) -> float:
        return self.metric.floored(new) / self.metric.floored(old) if old or self.metric.floor else math.inf

    def _has_the_op(self) -> bool:
        launch = self._bench.launch(self.sides.new)
        if self._op is None:
            return True
        with self._bench.worker("new", launch) as worker:
            if not launch.variant.is_onnx_runtime:
                launch.compile(worker)
                return self._op in (worker.call("op_counts") or [self._op])
            launch.save_graph(worker, graph := launch.inputs.with_name("compiled.onnx"))
        return any(
            node.op_type == self._op for node in all_nodes(onnx.load(graph, load_external_data=False).graph)
        )

    def _measure(self, old: Setup, new: Setup) -> tuple[float, float]:
        bench, metric = self._bench, self.metric
        if metric is RATE:
            return self._calls_ms(old, new)
        launches = [bench.launch(old), bench.launch(new)]
        if metric not in (TRANSFORM_TIME, MODEL_SIZE):
            played = play_round({"old": launches[0], "new": launches[1]}, Pace())
            values = [side.values()[metric.name] for side in played.sides]
        elif metric is TRANSFORM_TIME:
            values = [made.seconds if (made := bench.derived(each)) else 0 for each in (old, new)]
        else:
            sizes = (each.model.stat().st_size / 1e6 for each in launches)
            values = [
                made.size_mb if (made := bench.derived(each)) else size
                for each, size in zip((old, new), sizes, strict=True)
            ]
        return values[0], values[1]

    def _calls_ms(self, old: Setup, new: Setup) -> tuple[float, float]:
        with contextlib.ExitStack() as lent:
            workers = []
            for role, setup in (("old", old), ("new", new)):
                launch = self._bench.launch(setup)
                workers.append(worker := lent.enter_context(self._bench.worker(role, launch)))
                launch.compile(worker)
                worker.call("first_call", inputs=launch.inputs)
                worker.pause()
            turns: list[list[float]] = []
            end = time.monotonic() + (CLOSE_TIMING_S if self._least_ratio < CLOSE_RATIO else QUICK_TIMING_S)
            while len(turns) < 5 or time.monotonic() < end:
                turns.append([])
                for worker in workers:
                    calls_s = worker.call("time", seconds=0.003, rewarm_calls=1)["calls_s"]
                    turns[-1].append(1e3 * statistics.fmean(calls_s))
                    worker.pause()
        old_ms = statistics.median(turn[0] for turn in turns)
        return old_ms, old_ms * statistics.median(new_ms / own for own, new_ms in turns)


Fault = Malfunction | WorseMetric
