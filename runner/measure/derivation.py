"""From a side's model to the one that it compiles: folding, its transform and our passes."""

import dataclasses
import functools
import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from fusewatch.db.document.regions import Declined
from fusewatch.runner.builds.build import whereabouts
from fusewatch.runner.models.suffixes import is_ort
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.launch import Launch

MAX_TOOL_CHARS = 200


@dataclass(frozen=True)
class Derived:
    """What a transform, our passes or both made of a model."""

    launch: Launch
    # Before them.
    source: Launch
    # The model, its external data and our kernels.
    files: list[Path]
    seconds: float
    # Worth telling, such as "transform took 2 s".
    steps: list[str]
    # The digests of the transform's code.
    files_used: dict[str, str] = field(default_factory=dict)
    declined: list[Declined] = field(default_factory=list)

    @property
    def size_mb(self) -> float:
        return sum(file.stat().st_size for file in self.files) / 1e6

    @functools.cached_property
    def digests(self) -> list[bytes]:
        found = []
        for file in self.files:
            with file.open("rb") as opened:
                found.append(hashlib.file_digest(opened, "sha256").digest())
        return found


class Derivation:
    def __init__(self, preparer: Preparer, new_folder: Callable[[], Path], notes: list[str]) -> None:
        self._preparer, self._new_folder, self._notes = preparer, new_folder, notes
        self._folded: dict[Path, Path] = {}
        self._transformed: dict[str, Derived | ChildError] = {}
        self._fused: dict[str, Derived] = {}
        self._by_model: dict[Path, Derived] = {}

    def derive(self, launch: Launch) -> Launch:
        """Folds, transforms and fuses the model as the variant asks. Raises ChildError on failure."""
        variant = launch.variant
        # The converter has folded a .ort file's.
        if variant.fold_constants and not is_ort(launch.model):
            launch = self._fold(launch)
        derived = Derived(launch, launch, [], 0, [])
        if variant.transform:
            key = repr((launch.build, variant.transform, variant.environment, launch.model))
            if key not in self._transformed:
                try:
                    self._transformed[key] = self._transform(launch)
                except ChildError as error:
                    self._transformed[key] = error
            if isinstance(outcome := self._transformed[key], ChildError):
                raise outcome
            # Another variant may have had the same transform.
            transformed = dataclasses.replace(launch, model=outcome.launch.model)
            derived = dataclasses.replace(outcome, launch=transformed, source=launch)
        if variant.own_passes:
            if (key := repr(derived.launch)) not in self._fused:
                self._fused[key] = self._fuse(derived, cached=True)
            derived = self._fused[key]
        if derived.files:
            self._by_model[derived.launch.model] = derived
        return derived.launch

    def of(self, launch: Launch) -> Derived | None:
        """Returns how the launch's model was made, if a transform or our passes made it."""
        return self._by_model.get(launch.model)

    def time_again(self, derived: Derived) -> float:
        """Makes the model once more, and returns the seconds that it took. Raises ChildError on failure."""
        source = derived.source
        made = [self._transform(source) if source.variant.transform else Derived(source, source, [], 0, [])]
        if source.variant.own_passes:
            made.append(self._fuse(made[0], cached=False))
        for each in made:
            if each.files:
                shutil.rmtree(each.launch.model.parent)
        return made[-1].seconds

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

    def _transform(self, launch: Launch) -> Derived:
        # It gets a copy, since the model may be the user's own file, and the other side's too.
        source, target = self._new_folder() / "model.onnx", self._new_folder() / "model.onnx"
        shutil.copyfile(launch.model, source)
        self._bring_external_data(source, launch.model.parent)
        with launch.build.start_worker(launch.timeout, launch.variant.environment, preload=False) as worker:
            worker.call("load_transform", transform=launch.variant.transform, **whereabouts(launch.build))
            try:
                tool, seconds = worker.call("transform", source=source, target=target)
                if not target.is_file():
                    raise ChildError("error", "transform", "it wrote no model", "")
                files = self._bring_external_data(target, source.parent)
                files_used = worker.call("files_used")
            except ChildError as error:
                raise ChildError(error.kind, "transform", str(error), worker.log()) from error
        if not target.is_symlink():
            shutil.rmtree(source.parent)
        name = f"transform, {tool[:MAX_TOOL_CHARS]}," if tool else "transform"
        steps = [f"{name} took {seconds:.3g} s"]
        return Derived(dataclasses.replace(launch, model=target), launch, files, seconds, steps, files_used)

    def _fuse(self, earlier: Derived, cached: bool) -> Derived:
        """Applies our passes after the runtime's own fusions, to which custom ops would be opaque."""
        launch = earlier.launch
        optimised, fused = self._new_folder() / "model.onnx", self._new_folder() / "model.onnx"
        with launch.start() as worker:
            launch.set_up(worker)
            optimising_s = worker.call("save_for_passes", model=launch.model, path=optimised)
            types = worker.call("output_types", model=self._preparer.expose(optimised, optimised.parent)[0])
        library, seconds, declined = self._preparer.fuse(
            optimised, types, fused, launch.variant.disabled_passes, cached
        )
        shutil.rmtree(optimised.parent)
        libraries = [*launch.variant.custom_op_libraries, str(library)]
        variant = launch.variant.model_copy(update={"custom_op_libraries": libraries})
        return dataclasses.replace(
            earlier,
            launch=dataclasses.replace(launch, model=fused, variant=variant),
            declined=declined,
            files=sorted(fused.parent.iterdir()),
            seconds=earlier.seconds + optimising_s + seconds,
            steps=[*earlier.steps, f"own passes, with compiling their kernels, took {seconds:.2g} s"],
        )

    def _bring_external_data(self, model: Path, origin: Path) -> list[Path]:
        """Copies from `origin` the weights that a model lacks, as after a rewrite. Returns all its files."""
        files = [model]
        for location in self._preparer.external_files(model):
            if not (file := model.parent / location).exists() and (origin / location).is_file():
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(origin / location, file)
            files += [file] * file.exists()
        return files
