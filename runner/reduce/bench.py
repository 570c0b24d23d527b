"""Runs one cut after another on a row's sides. Workers stay, since starting one outlasts most trials."""

import contextlib
import dataclasses
import itertools
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Self

from fusewatch.db.errors import InputError
from fusewatch.runner.measure.derivation import Derivation, Derived
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.reduce.cuts import Cut, read_cut
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.worker.tensors import Tensors, load_tensors, save_tensors

_NUMPY_TYPE = re.compile(r"tensor\((float|float16|double|bool|string|u?int(8|16|32|64))\)")


@dataclasses.dataclass(frozen=True)
class Setup:
    """How a side runs any model: its launch before folding, its transform and our passes."""

    launch: Launch
    pins: bool

    def without(self, culprits: Collection[str]) -> "Setup":
        variant = self.launch.variant
        key = "disabled_passes" if variant.own_passes else "disabled_optimizers"
        changed = variant.model_copy(update={key: [*getattr(variant, key), *sorted(culprits)]})
        return dataclasses.replace(self, launch=dataclasses.replace(self.launch, variant=changed))


class Bench:
    def __init__(self, workspace: Workspace, reference: Setup) -> None:
        self._workspace, self.reference = workspace, reference
        self._workers: dict[str, Child] = {}
        self._folder, self._numbers = workspace.new_folder(), itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def put(self, cut: Cut) -> None:
        """Makes the cut the one that the sides run, and removes the files of the last."""
        shutil.rmtree(self._folder)
        self._folder, self._cut = self._workspace.new_folder(), cut
        self._derivation = Derivation(self._workspace.preparer, self._new_folder, [])
        save_tensors(self._folder / "inputs.npz", cut.feed)

    def launch(self, setup: Setup) -> Launch:
        """Raises ChildError if the side's model cannot be derived."""
        pins = setup.pins and self._cut.is_free
        if not (model := self._folder / ("pinned.onnx" if pins else "model.onnx")).exists():
            (self._cut.pinned() if pins else self._cut).save(model)
        return self._derivation.derive(
            dataclasses.replace(setup.launch, model=model, inputs=self._folder / "inputs.npz")
        )

    def derived(self, setup: Setup) -> Derived | None:
        return self._derivation.of(self.launch(setup))

    @contextlib.contextmanager
    def worker(self, role: str, launch: Launch) -> Iterator[Child]:
        """Lends the role's worker. Another back end may not expect to be made twice, and gets a new one."""
        worker = self._workers.pop(role, None) or launch.start()
        is_sound = False
        try:
            yield worker
            is_sound = True
        except ChildError as error:
            is_sound = error.kind == "error"
            raise
        finally:
            if is_sound and launch.variant.is_onnx_runtime and worker.alive:
                worker.pause()
                self._workers[role] = worker
            else:
                worker.close()

    def outputs(self, role: str, setup: Setup, repeat_s: float = 0) -> Tensors:
        """Raises ChildError. With `repeat_s`, gives the call that lies furthest from the reference's."""
        return self._run(role, self.launch(setup), repeat_s)

    def evaluate(self, cut: Cut) -> Cut:
        """Has the reference compute every tensor. Where it cannot, the cut can only lose nodes at its end."""
        self.put(cut)
        launch = dataclasses.replace(self.launch(self.reference), model=self._folder / "exposed.onnx")
        names = [name for step in cut.steps for name in step.writes if name in cut.used]
        values, types = Tensors(), {}
        with contextlib.suppress(ChildError):
            cut.save(launch.model, names)
            if launch.variant.is_onnx_runtime:
                with self.worker("reference", launch) as worker:
                    launch.set_up(worker)
                    types = worker.call("output_types", model=launch.model)
                if len(usable := [name for name in names if _NUMPY_TYPE.fullmatch(types[name][0])]) < len(
                    names
                ):
                    cut.save(launch.model, usable)
            values = self._run("reference", launch)
        symbols = {dim for shape in cut.free_shapes.values() for dim in shape}
        free_shapes = {
            name: [dim if isinstance(dim, int) or dim in symbols else None for dim in shape]
            for name, (_, shape) in types.items()
            if cut.is_free and not all(isinstance(dim, int) for dim in shape)
        }
        return cut.evaluated(values, free_shapes)

    def compiled_forms(self, cut: Cut, setup: Setup) -> Iterator[Cut]:
        """Yields the cut as the side's optimizers leave it, where that is fewer nodes and standard ONNX."""
        variant = setup.launch.variant
        for level in ("extended", "basic") if variant.is_onnx_runtime and not variant.own_passes else ():
            self.put(cut)
            with contextlib.suppress(ChildError, InputError):
                launch = self.launch(setup)
                launch = dataclasses.replace(
                    launch, variant=variant.model_copy(update={"optimization": level})
                )
                with self.worker("new", launch) as worker:
                    launch.save_graph(worker, saved := self._new_folder() / "graph.onnx")
                form = read_cut(saved, cut.feed, cut.private & cut.feed.keys())[0]
                if len(form.steps) < len(cut.steps):
                    yield from form.as_standard_onnx()

    def _run(self, role: str, launch: Launch, repeat_s: float = 0) -> Tensors:
        outputs = self._folder / f"{role}.npz"
        with self.worker(role, launch) as worker:
            launch.compile(worker)
            if repeat_s:
                repeats = {"expected": self._folder / "reference.npz", "seconds": repeat_s, "calls": 2000}
                worker.call("run_repeatedly", inputs=launch.inputs, outputs=outputs, **repeats)
            else:
                worker.call("run", inputs=launch.inputs, outputs=outputs)
        return load_tensors(outputs)

    def _new_folder(self) -> Path:
        (folder := self._folder / str(next(self._numbers))).mkdir()
        return folder
