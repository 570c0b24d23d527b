"""What the rows of one case share: derived model files, runtimes and untimed runs."""

import contextlib
import dataclasses
import functools
import itertools
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fusewatch.runner.builds.build import Build, located
from fusewatch.runner.builds.resolve import own_build
from fusewatch.runner.config.variants import REFERENCE, Variant, VariantSettings
from fusewatch.runner.measure.derivation import Derivation
from fusewatch.runner.measure.plan import Side
from fusewatch.runner.measure.probing import TIMED_ONLY, Order, Probe, Prober
from fusewatch.runner.measure.runtimes import Runtimes
from fusewatch.runner.measure.torch_sides import eager
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.prepare.prepared import Census, Check, Prepared
from fusewatch.runner.prepare.torch_models import prepare_torch
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.zoo.cases import Case


class Workspace:
    def __init__(self, preparer: Preparer, folder: Path, cores: list[int], timeout: float) -> None:
        self.preparer, self._folder, self.cores, self._timeout = preparer, folder, cores, timeout
        self._numbers = itertools.count()
        self._prepared: dict[str, Prepared] = {}
        self._probes: dict[str, Probe | ChildError] = {}
        self._early: list[tuple[Build, Child]] = []
        self._cold_compiles_s: dict[Path, float] = {}
        self.notes: list[str] = []
        self.runtimes = Runtimes()
        self.derivation = Derivation(preparer, self.new_folder, self.notes)

    @contextlib.contextmanager
    def starting_early(self, *builds: Build) -> Iterator[None]:
        """Starts workers for the probes to come, which import their runtime while the case is prepared."""
        with contextlib.ExitStack() as started:
            outer = self._early
            self._early = [
                (build, started.enter_context(build.start_worker(self._timeout))) for build in builds
            ]
            try:
                yield
            finally:
                self._early = outer

    def new_folder(self) -> Path:
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    def prepare(self, case: Case, variant: Variant, other_side: Prepared | None = None) -> Prepared:
        """Fetches the case's model and makes its inputs, or takes the other side's wherever they fit."""
        if not (conversion := variant.settings.convert):
            return self._prepare(case, other_side)
        prepared = self._prepare(_with_settings(case, convert=conversion, precision=None), other_side)
        # Those are the outputs of the model before the conversion.
        return prepared.model_copy(update={"stored_outputs": None})

    def prepare_side(self, side: Side, other_side: Prepared | None) -> Prepared:
        assert side.case is not None
        if not side.case.is_torch:
            return self.prepare(side.case, side.variant, other_side)
        settings = eager(side.variant.settings)

        def examine(recipe: Path, examples: list[Path]) -> dict[str, Any]:
            launch = Launch(side.build, settings, recipe, examples[0], 1, self.cores, self._timeout)
            with launch.start() as worker:
                launch.set_up(worker)
                worker.call("watch_files")
                facts = worker.call("examine", model=recipe, examples=examples)
                return {**facts, "files_used": worker.call("files_used")}

        make = functools.partial(prepare_torch, side.case, examine)
        return self._once(repr((side.case, side.build, settings)), other_side, make)

    def prepare_unconverted(self, case: Case, converted: Prepared) -> Prepared:
        timed_only = converted.model_copy(update={"checks": converted.checks[:1]})
        return self._prepare(_with_settings(case, convert=None), timed_only)

    def launch(self, side: Side, prepared: Prepared) -> Launch:
        """Returns how to run the side. Raises ChildError if the variant's model cannot be derived."""
        return self.derivation.derive(self.underived(side, prepared))

    def underived(self, side: Side, prepared: Prepared) -> Launch:
        """Returns the side's launch before folding, its transform and our passes."""
        model = self.preparer.pin(prepared) if self.pins(side, prepared) else prepared.source
        launch = self._launch(side.build, side.variant.settings, model, prepared)
        return dataclasses.replace(launch, gpu=self.runtimes.of(side).gpu)

    def pins(self, side: Side, prepared: Prepared) -> bool:
        """Says whether the side gets the model's free dimensions pinned."""
        assert side.case is not None
        is_dynamic = side.case.settings.dynamic and side.variant.settings.dynamic
        return bool(prepared.free_dims) and (not is_dynamic or self.runtimes.of(side).needs_static_shapes)

    def reference_launch(self, build: Build, variant: Variant, prepared: Prepared) -> Launch:
        """Returns how to run the untouched graph unoptimised, on our ONNX Runtime if the build has none."""
        if variant.settings.torch:
            return self._launch(build, eager(variant.settings), prepared.source, prepared)
        settings = REFERENCE.settings
        if variant.settings.custom_op_libraries:
            # The graph may need them, and they may need the variables to load.
            needs = variant.settings.model_dump(include={"custom_op_libraries", "environment"})
            settings = settings.model_copy(update=needs)
        return self._launch(build if build.runtime else self._own_build, settings, prepared.source, prepared)

    def probe(self, launch: Launch, order: Order = TIMED_ONLY) -> Probe | ChildError:
        key = repr((launch, order))
        if key not in self._probes:
            self._probes[key] = self.probe_again(launch, order)
        return self._probes[key]

    def probe_again(self, launch: Launch, order: Order = TIMED_ONLY) -> Probe | ChildError:
        folder = self.new_folder()
        prober = Prober(launch, folder, self._worker_for(launch))
        try:
            probe = prober.run(order, functools.partial(self._census, launch, folder))
        except ChildError as error:
            return error
        if launch.cache:
            # Only the first probe finds the cache empty.
            probe.compile_s = self._cold_compiles_s.setdefault(launch.cache, probe.compile_s)
        return probe

    def probe_nudged(
        self, launch: Launch, checks: Sequence[Check], precision: str, seed: int, boost: float
    ) -> Probe | ChildError:
        """Runs the timed inputs and the checks, with weights and inputs moved by `boost` roundings."""
        key = repr((launch, precision, seed, boost))
        known = self._probes.get(key)
        if known is None or (
            isinstance(known, Probe) and any(each.name not in known.outcomes for each in checks)
        ):
            folder = self.new_folder()
            inputs = [launch.inputs, *(each.inputs for each in checks if not each.is_exact)]
            try:
                with self.starting_early(launch.build):
                    model, copies = self.preparer.nudge(launch.model, inputs, folder, precision, seed, boost)
                    nudged = dataclasses.replace(launch, model=model, inputs=copies[launch.inputs])
                    fed = [
                        each.model_copy(update={"inputs": copies.get(each.inputs, each.inputs)})
                        for each in checks
                    ]
                    self._probes[key] = self.probe_again(nudged, Order(fed))
            except ChildError as error:
                self._probes[key] = error
            finally:
                shutil.rmtree(folder)
        return self._probes[key]

    def trivial_model(self) -> Path:
        path = self.new_folder() / "trivial.onnx"
        self.preparer.write_trivial(path)
        return path

    def _prepare(self, case: Case, other_side: Prepared | None) -> Prepared:
        own = repr((case.source, case.batch, case.settings, case.phase))
        return self._once(own, other_side, functools.partial(self.preparer.prepare, case))

    def _once(
        self, own: str, other_side: Prepared | None, make: Callable[[Path, Prepared | None], Prepared]
    ) -> Prepared:
        is_alone = other_side is None or (
            own in self._prepared and self._prepared[own].inputs == other_side.inputs
        )
        key = own if is_alone or other_side is None else f"{own} {other_side.inputs}"
        if key not in self._prepared:
            self._prepared[key] = make(self.new_folder(), other_side)
        return self._prepared[key]

    def _worker_for(self, launch: Launch) -> Child:
        early = next((entry for entry in self._early if entry[0] == launch.build), None)
        if early is None or not launch.variant.is_plain:
            return launch.start()
        self._early.remove(early)
        return early[1]

    def _launch(self, build: Build, settings: VariantSettings, model: Path, prepared: Prepared) -> Launch:
        settings = located(settings, build)
        if prepared.library and str(prepared.library) not in settings.custom_op_libraries:
            libraries = [*settings.custom_op_libraries, str(prepared.library)]
            settings = settings.model_copy(update={"custom_op_libraries": libraries})
        return Launch(
            build,
            settings,
            model,
            prepared.inputs,
            prepared.batch,
            self.cores,
            self._timeout,
            self.new_folder() if settings.needs_cache else None,
        )

    def _census(self, launch: Launch, kept_in: Path, worker: Child) -> Census | None:
        if not launch.variant.is_onnx_runtime:
            return None if (ops := worker.call("op_counts")) is None else Census(ops=ops, graph_id="")
        folder = self.new_folder()
        try:
            launch.save_graph(worker, folder / "graph.onnx")
            graph = (folder / "graph.onnx").rename(kept_in / "graph.onnx")
            return self.preparer.census(graph).model_copy(update={"graph": graph})
        finally:
            shutil.rmtree(folder)

    @functools.cached_property
    def _own_build(self) -> Build:
        build = own_build()
        self.notes.append(
            f"The build has no ONNX Runtime, so Fusewatch's {build.runtime} gave the reference."
        )
        return build


def _with_settings(case: Case, **settings: object) -> Case:
    return dataclasses.replace(case, settings=case.settings.model_copy(update=settings))
