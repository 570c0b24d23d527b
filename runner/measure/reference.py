"""What a side's outputs should be on each check, and how far those move by themselves."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.document.comparison import TIMED
from fusewatch.runner.accuracy.tolerance import Limits, Magnitudes, check_outputs
from fusewatch.runner.measure.probing import REPEATS, Order, Probe, repadded
from fusewatch.runner.measure.sides import Attempt
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.check_inputs import LARGE_VALUES, SMALL_VALUES
from fusewatch.runner.prepare.prepared import Check, Prepared
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.worker.tensors import Tensors, load_tensors

# Small inputs can make an output small by cancellation, while the terms that were rounded keep their size.
# So it may be off by a few roundings of what the timed inputs give.
CANCELLATION = 2**-21


@dataclass(frozen=True)
class Reference:
    prepared: Prepared
    launch: Launch
    # An error where nothing runs, and only stored outputs can say what is right.
    probe: Probe | ChildError
    stored: Tensors
    # Whether it is a side as compiled, since the runtime cannot run the untouched graph.
    is_a_side: bool = False

    @property
    def exists(self) -> bool:
        return isinstance(self.probe, Probe) or bool(self.stored)

    @property
    def checks(self) -> list[Check]:
        """The checks, beyond the timed inputs, that the reference has an answer to."""
        probe = self.probe
        return [
            check for check in self.prepared.checks[1:] if isinstance(probe, Probe) and probe.ran(check.name)
        ]

    def outputs(self, check: str = TIMED) -> Tensors:
        """Returns the stored outputs where there are any, and computed ones for the rest."""
        check = fed_as(check)
        computed = self.probe.outputs(check) if isinstance(self.probe, Probe) else {}
        return computed | self.stored if check == TIMED else computed

    def comparable(self, check: str, outputs: Tensors, wanted: Tensors, precision: str) -> Tensors:
        """Returns `outputs` with the wanted values wherever the check's inputs leave the value open."""
        if fed_as(check) == TIMED or not isinstance(self.probe, Probe):
            return outputs
        other = self.probe.outputs(repadded(check)) if self.probe.ran(repadded(check)) else {}
        merged = dict(outputs)
        for name, got in outputs.items():
            right = wanted.get(name)
            if right is None or (right.shape, right.dtype) != (got.shape, got.dtype):
                continue
            # What the padding's own values move belongs to the padding, and nobody reads it.
            is_open = other[name] != right if name in other and other[name].shape == right.shape else False
            if right.dtype.kind == "f":
                # Such inputs are not what the model is for. In fp16 they overflow only on some devices.
                is_open = is_open | np.isnan(right)
                if check == LARGE_VALUES:
                    is_open |= np.isinf(right) | (precision == "fp16" and ~np.isfinite(got))
                if check == SMALL_VALUES and (usual := self.outputs().get(name)) is not None:
                    is_open |= np.isclose(
                        got, right, rtol=0, atol=CANCELLATION * min(Magnitudes(usual).rms, 1)
                    )
            if np.any(is_open):
                merged[name] = np.where(is_open, right, got)
        return merged

    def blank_outputs(self) -> str | None:
        """Says why agreeing with this reference shows nothing, if it does not."""
        first, advice = self.outputs(), "Give it `inputs` or `ranges` on which it has something to say."
        # A merged decoder hands back an empty cache for its encoder.
        empty = {name for name, tensor in first.items() if not tensor.size and not name.startswith("present")}
        nans = {name: np.isnan(tensor) for name, tensor in first.items() if tensor.dtype.kind == "f"}
        others = [check.name for check in self.checks if check.kind == "values"]
        is_constant = len(others) > 1
        for outputs in map(self.outputs, others):
            if not (empty or is_constant or any(map(np.any, nans.values()))):
                return None
            empty -= {name for name, tensor in outputs.items() if tensor.size}
            alike = {
                name: each
                for name, each in outputs.items()
                if name in first and each.shape == first[name].shape
            }
            nans = {name: nan & np.isnan(alike[name]) for name, nan in nans.items() if name in alike}
            is_constant &= all(name in alike and np.array_equal(alike[name], first[name]) for name in first)
        if not first:
            return "The reference gives no tensor: its outputs are empty or absent."
        if empty:
            return f"Output {min(empty)} is empty on every input. {advice}"
        # Where the user chose all values, some NaN may be what the model is meant to give.
        if blank := [name for name, nan in nans.items() if nan.any() and (others or nan.all())]:
            return f"Output {blank[0]} has NaN in the same places on every input. {advice}"
        # An output such as a shape tells of the inputs' sizes alone.
        resized = (self.outputs(check.name) for check in self.checks if check.kind == "size")
        if is_constant and not any(_has_other_values(first, outputs) for outputs in resized):
            return f"The model gives the same outputs on every input. {advice}"
        return None

    def rerun(
        self, checks: Collection[str], precision: str, seed: int, boost: float, workspace: Workspace
    ) -> "Rerun":
        fed = [check for check in self.checks if check.name in checks]
        return Rerun(self, workspace.probe_nudged(self.launch, fed, precision, seed, boost))


@dataclass(frozen=True)
class Rerun:
    """The reference again, with its weights and inputs nudged."""

    reference: Reference
    probe: Probe | ChildError

    def outputs(self, check: str) -> Tensors:
        check, first = fed_as(check), self.reference.probe
        if not (isinstance(self.probe, Probe) and isinstance(first, Probe) and self.probe.ran(check)):
            return {}
        outputs = self.probe.outputs(check)
        if check == TIMED and self.reference.stored:
            before = first.outputs()
            for name, stored in self.reference.stored.items():
                if name in outputs:
                    outputs[name] = _moved_alike(stored, before[name], outputs[name])
        return outputs


def fed_as(check: str) -> str:
    """Returns the name of the check whose inputs this one feeds."""
    return TIMED if check in REPEATS else check


def find_reference(
    owner: Attempt, heirs: Sequence[Attempt], limits: Limits, workspace: Workspace
) -> Reference:
    """Chooses what outputs are compared with: by default the owner's untouched graph.

    If that does not run, or contradicts the stored outputs, each of `heirs` is tried: the owner itself as
    compiled, and any other side's untouched graph.
    """
    stored = load_tensors(owner.model.stored_outputs) if owner.model.stored_outputs else {}
    found = []
    for side, is_a_side in [(owner, False), *((heir, heir is owner) for heir in heirs)]:
        if (
            side.prepared is None
            or (launch := side.launch if is_a_side else untouched(side, workspace)) is None
        ):
            continue
        probe = workspace.probe(launch, Order(side.prepared.checks[1:], chooses=True))
        found.append(Reference(side.prepared, launch, probe, stored, is_a_side))
        if isinstance(probe, Probe) and all(
            each.passed for each in check_outputs(probe.outputs(), stored, limits)
        ):
            return found[-1]
    return next((each for each in found if isinstance(each.probe, Probe)), found[0])


def untouched(side: Attempt, workspace: Workspace) -> Launch:
    return workspace.reference_launch(side.side.build, side.side.variant, side.model)


def _has_other_values(one: Tensors, other: Tensors) -> bool:
    return any(
        name in other and tensor.shape == other[name].shape and not np.array_equal(tensor, other[name])
        for name, tensor in one.items()
    )


def _moved_alike(stored: NDArray[Any], before: NDArray[Any], after: NDArray[Any]) -> NDArray[Any]:
    """Moves the stored outputs as far as the graph's own moved from `before` to `after`."""
    if not stored.shape == before.shape == after.shape or stored.dtype != before.dtype:
        return stored if before.shape == after.shape else after
    with np.errstate(all="ignore"):
        return np.where(
            after == before, stored, stored + (after - before) if stored.dtype.kind == "f" else after
        )
