"""Derives the model file that a side loads from the case's own. Each step runs once for a case."""

import dataclasses
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from fusewatch.runner.builds.repository_files import whereabouts
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.launch import Launch

MAX_TOOL_CHARS = 200


class Derivation:
    def __init__(self, preparer: Preparer, new_folder: Callable[[], Path], notes: list[str]) -> None:
        self._preparer, self._new_folder, self._notes = preparer, new_folder, notes
        self._folded: dict[Path, Path] = {}
        self._transformed: dict[str, tuple[Path, str] | ChildError] = {}
        self._fused: dict[str, Launch] = {}
        self._files_used: dict[str, dict[str, str]] = {}

    def derive(self, launch: Launch) -> Launch:
        """Each step gives the launch another model. One that raises ChildError fails the side."""
        if launch.variant.fold_constants:
            launch = self._fold(launch)
        if launch.variant.transform:
            launch = self._transform(launch)
        if launch.variant.own_passes:
            launch = self._fuse(launch)
        return launch

    def files_used(self, launch: Launch) -> dict[str, str]:
        """The digests of the code that transformed the launch's model."""
        return self._files_used.get(_transform_key(launch), {})

    def _fold(self, launch: Launch) -> Launch:
        model = launch.model
        if model not in self._folded:
            self._folded[model] = self._new_folder() / "folded.onnx"
            try:
                self._preparer.fold(model, self._folded[model])
            except ChildError as error:
                self._folded[model] = model
                self._notes.append(f"Constants could not be folded, so the graph ran as it is: {error}")
        return dataclasses.replace(launch, model=self._folded[model])

    def _transform(self, launch: Launch) -> Launch:
        key = f"{_transform_key(launch)} {launch.model}"
        if key not in self._transformed:
            try:
                self._transformed[key] = self._run_transform(launch)
            except ChildError as error:
                self._transformed[key] = error
        if isinstance(outcome := self._transformed[key], ChildError):
            raise outcome
        return dataclasses.replace(launch, model=outcome[0], made_by=(*launch.made_by, outcome[1]))

    def _run_transform(self, launch: Launch) -> tuple[Path, str]:
        # It gets a copy, since the model may be the user's own file, and the other side's too.
        source, target = self._new_folder() / "model.onnx", self._new_folder() / "model.onnx"
        shutil.copyfile(launch.model, source)
        self._bring_external_data(source, launch.model.parent)
        with launch.build.start_worker(launch.timeout, launch.variant.environment, preload=False) as worker:
            worker.call("load_transform", transform=launch.variant.transform, **whereabouts(launch.build))
            try:
                start = time.perf_counter()
                tool = worker.call("transform", source=source, target=target)
                seconds = time.perf_counter() - start
                if not target.is_file():
                    raise ChildError("error", "transform", "it wrote no model", "")
                self._bring_external_data(target, source.parent)
                self._files_used[_transform_key(launch)] = worker.call("files_used")
            except ChildError as error:
                raise ChildError(error.kind, "transform", str(error), worker.log()) from error
        if not target.is_symlink():
            shutil.rmtree(source.parent)
        name = f"transform, {tool[:MAX_TOOL_CHARS]}," if tool else "transform"
        return target, f"{name} took {seconds:.3g} s"

    def _fuse(self, launch: Launch) -> Launch:
        """Custom ops are opaque to the runtime's own fusions, so those come first."""
        if (key := repr(launch)) not in self._fused:
            optimised, fused = self._new_folder() / "model.onnx", self._new_folder() / "model.onnx"
            with launch.start() as worker:
                launch.save_graph(worker, optimised)
                types = worker.call(
                    "output_types", model=self._preparer.expose(optimised, optimised.parent)[0]
                )
            start = time.perf_counter()
            library = self._preparer.fuse(optimised, types, fused, launch.variant.disabled_passes)
            step = f"own passes, with compiling their kernels, took {time.perf_counter() - start:.2g} s"
            shutil.rmtree(optimised.parent)
            libraries = [*launch.variant.custom_op_libraries, str(library)]
            variant = launch.variant.model_copy(
                update={"optimization": "off", "custom_op_libraries": libraries}
            )
            self._fused[key] = dataclasses.replace(
                launch, model=fused, variant=variant, made_by=(*launch.made_by, step)
            )
        return self._fused[key]

    def _bring_external_data(self, model: Path, origin: Path) -> None:
        """A tool that rewrites only the graph leaves it pointing at the weights that it came with."""
        for location in self._preparer.external_files(model):
            if not (file := model.parent / location).exists() and (origin / location).is_file():
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(origin / location, file)


def _transform_key(launch: Launch) -> str:
    return repr((launch.build, launch.variant.transform, launch.variant.environment))
