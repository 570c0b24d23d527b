"""The files and untimed runs that the rows of one case share."""

import contextlib
import dataclasses
import functools
import itertools
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.repository_files import located
from fusewatch.runner.builds.resolve import own_build
from fusewatch.runner.config.variant_schema import VariantSettings
from fusewatch.runner.config.variants import REFERENCE, Variant
from fusewatch.runner.measure.derivation import Derivation
from fusewatch.runner.measure.plan import Side
from fusewatch.runner.measure.probing import TIMED_ONLY, Order, Probe, Prober
from fusewatch.runner.measure.runtimes import Runtimes
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.prepare.prepared import Census, Check, Prepared
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.zoo.cases import Case


class Workbench:
    def __init__(self, preparer: Preparer, folder: Path, cores: list[int], timeout: float) -> None:
        self.preparer, self._folder, self._cores, self._timeout = preparer, folder, cores, timeout
        self._numbers = itertools.count()
        self._prepared: dict[str, Prepared] = {}
        self._probes: dict[str, Probe | ChildError] = {}
        self._early: list[tuple[Build, Child]] = []
        self.notes: list[str] = []
        self.runtimes = Runtimes()
        self.derivation = Derivation(preparer, self.new_folder, self.notes)

    @contextlib.contextmanager
    def starting_early(self, *builds: Build) -> Iterator[None]:
        """Workers for the probes to come, which import their runtime while the case is being prepared."""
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
        """The other side's inputs are used wherever they fit."""
        if not (conversion := variant.settings.convert):
            return self._prepare(case, other_side)
        prepared = self._prepare(_with_settings(case, convert=conversion, precision=None), other_side)
        # Those are the outputs of the model before the conversion.
        return prepared.model_copy(update={"stored_outputs": None})

    def prepare_unconverted(self, case: Case, converted: Prepared) -> Prepared:
        timed_only = converted.model_copy(update={"checks": converted.checks[:1]})
        return self._prepare(_with_settings(case, convert=None), timed_only)

    def launch(self, side: Side, prepared: Prepared) -> Launch:
        """Raises ChildError if the variant's model cannot be derived."""
        model = self.preparer.pin(prepared) if self.pins(side, prepared) else prepared.source
        return self.derivation.derive(self._launch(side.build, side.variant.settings, model, prepared))

    def pins(self, side: Side, prepared: Prepared) -> bool:
        """Whether the side gets the model's free dimensions pinned."""
        assert side.case is not None
        is_dynamic = side.case.settings.dynamic and side.variant.settings.dynamic
        return bool(prepared.free_dims) and (not is_dynamic or self.runtimes.of(side).needs_static_shapes)

    def reference_launch(self, build: Build, variant: Variant, prepared: Prepared) -> Launch:
        """The untouched graph on ONNX Runtime with optimisation off, which is ours if the build has none."""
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
        prober = Prober(launch, self.new_folder(), self._worker_for(launch))
        try:
            return prober.run(order, functools.partial(self._census, launch))
        except ChildError as error:
            return error

    def probe_nudged(
        self, launch: Launch, checks: Sequence[Check], precision: str, seed: int, boost: float
    ) -> Probe | ChildError:
        """The timed inputs and the checks, with weights and inputs moved by `boost` roundings."""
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
        is_alone = other_side is None or (
            own in self._prepared and self._prepared[own].inputs == other_side.inputs
        )
        key = own if is_alone or other_side is None else f"{own} {other_side.inputs}"
        if key not in self._prepared:
            self._prepared[key] = self.preparer.prepare(case, self.new_folder(), other_side)
        return self._prepared[key]

    def _worker_for(self, launch: Launch) -> Child:
        early = next((entry for entry in self._early if entry[0] == launch.build), None)
        if early is None or not launch.variant.is_plain:
            return launch.start()
        self._early.remove(early)
        return early[1]

    def _launch(self, build: Build, settings: VariantSettings, model: Path, prepared: Prepared) -> Launch:
        return Launch(
            build,
            located(settings, build),
            model,
            prepared.inputs,
            prepared.batch,
            self._cores,
            self._timeout,
        )

    def _census(self, launch: Launch, worker: Child) -> Census | None:
        if not launch.variant.is_onnx_runtime:
            return None if (ops := worker.call("op_counts")) is None else Census(ops=ops, graph_id="")
        folder = self.new_folder()
        try:
            launch.save_graph(worker, folder / "graph.onnx")
            return self.preparer.census(folder / "graph.onnx")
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
