"""The parent's handle on the preparing process, and listing or fetching a zoo's cases through it."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from fusewatch.db.document.regions import Declined, Region
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.config.schema import Feeding
from fusewatch.runner.prepare.prepared import Census, Outline, Prepared
from fusewatch.runner.prepare.torch_models import outline_of
from fusewatch.runner.processes.child import Child, ChildError, without_secrets
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.zoo.cases import (
    Case,
    ExportedSource,
    FileSource,
    HubSource,
    Source,
    TorchHub,
    TorchSource,
    require_files,
)
from fusewatch.runner.zoo.fetching import (
    DownloadError,
    download,
    download_weights,
    exported_model,
    stored_model,
)

log = logging.getLogger(__name__)

# A model's own `timeout` is about the runtime. Ours is longer, as big models take a while to copy and fold.
TIMEOUT_S = 900


class Preparer:
    """One process serves a whole run, since importing onnx takes over a second. A dead one is replaced."""

    def __init__(self) -> None:
        self._child = _start()

    def fetch(self, case: Case, folder: Path) -> Path:
        """Downloads, exports, builds and converts the case's model, as far as the caches lack it."""
        model = self._fetch_source(case.source, folder)
        if (conversion := case.settings.convert) is None:
            return model
        asked = {"model": model, "conversion": conversion, "feeding": _feeding(case), "batch": case.batch}

        def convert(path: Path) -> None:
            log.info("Converting %s to %s.", case.source.name, conversion)
            self._call("convert", **asked, converted=path)

        identity = self._call("conversion_identity", **asked)
        return stored_model("converted", f"{case.source.name} ({conversion})", identity, convert)

    def external_files(self, model: Path) -> list[str]:
        return list(self._call("external_files", model=model))

    def outline(self, case: Case, folder: Path) -> Outline:
        """Reads the model's free dimensions. Converting keeps the inputs, so the source serves."""
        if isinstance(case.source, TorchSource):
            return outline_of(case.source)
        model = self._fetch_source(case.source, folder)
        return Outline.model_validate(
            self._call("outline", model=model, feeding=_feeding(case), batch=case.batch)
        )

    def prepare(self, case: Case, folder: Path, other_side: Prepared | None = None) -> Prepared:
        """Stages the model and writes its inputs. The other side's are used wherever they fit."""
        reply = self._call(
            "prepare",
            model=self.fetch(case, folder),
            feeding=_feeding(case),
            batch=case.batch,
            folder=folder,
            phase=case.phase,
            other_side=other_side.model_dump() if other_side else None,
        )
        prepared = Prepared.model_validate(reply)
        return prepared.model_copy(update={"precision": case.settings.precision or prepared.precision})

    def pin(self, prepared: Prepared) -> Path:
        """Returns a copy of the model whose free dimensions have the sizes of the timed inputs."""
        pinned = prepared.inputs.with_name("fusewatch-pinned.onnx")
        if not pinned.exists():
            self._call("pin", model=prepared.source, shapes=prepared.shapes, pinned=pinned)
        return pinned

    def nudge(
        self, model: Path, inputs: Sequence[Path], folder: Path, precision: str, seed: int, boost: float
    ) -> tuple[Path, dict[Path, Path]]:
        """Copies a model and sets of inputs, with each value moved by `boost` roundings."""
        nudged = folder / f"fusewatch-nudged{model.suffix}"
        copies = [folder / f"fusewatch-inputs-{number}.npz" for number in range(len(inputs))]
        pairs = list(zip(inputs, copies, strict=True))
        self._call("nudge", model=[model, nudged], inputs=pairs, precision=precision, seed=seed, boost=boost)
        return nudged, dict(pairs)

    def fold(self, model: Path, folded: Path) -> None:
        self._call("fold", model=model, folded=folded)

    def fuse(
        self, optimised: Path, types: dict[str, Any], fused: Path, disabled_passes: list[str], cached: bool
    ) -> tuple[Path, float, list[Declined]]:
        """Returns the fused model's library, the seconds that making both took, and what was declined."""
        library, seconds, declined = self._call(
            "fuse",
            optimised=optimised,
            types=types,
            fused=fused,
            disabled_passes=disabled_passes,
            cached=cached,
        )
        return Path(library), seconds, [*map(Declined.model_validate, declined)]

    def expose(self, graph: Path, folder: Path) -> tuple[Path, dict[str, str]]:
        """Writes a copy in which every tensor is an output. Returns it, and the op that computes each."""
        exposed = folder / "fusewatch-exposed.onnx"
        return exposed, self._call("expose", graph=graph, exposed=exposed)

    def write_trivial(self, path: Path) -> None:
        self._call("write_trivial", path=path)

    def census(self, graph: Path) -> Census:
        return Census.model_validate(self._call("census", graph=graph))

    def regions(
        self,
        sides: Sequence[tuple[Path, object]],
        shapes: dict[str, list[int]],
        direction: int,
        wrong: str | None,
    ) -> list[Region]:
        found = self._call("regions", sides=sides, shapes=shapes, direction=direction, wrong=wrong)
        return [*map(Region.model_validate, found)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.close()

    def _fetch_source(self, source: Source, folder: Path) -> Path:
        if isinstance(source, TorchHub):
            return download_weights(source) or folder
        if isinstance(source, FileSource):
            return source.path.absolute()
        if isinstance(source, HubSource):
            return download(source, self.external_files)
        if isinstance(source, ExportedSource):
            return exported_model(source.name)
        path = folder / "seeded.onnx"
        self._call("build_seeded", name=source.name, path=path)
        return path

    def _call(self, command: str, /, **arguments: Any) -> Any:
        if not self._child.alive:
            self._child.close()
            self._child = _start()
        return self._child.call(command, **arguments)


def _feeding(case: Case) -> dict[str, Any]:
    return case.settings.model_dump(include=set(Feeding.model_fields))


def _start() -> Child:
    # -P: a folder named onnx in the user's repository must not shadow the package.
    return Child([sys.executable, "-P", "-m", "fusewatch.runner.prepare"], without_secrets(), TIMEOUT_S)


@dataclass(frozen=True)
class Listed:
    case: str
    batch: int | None
    precision: str | None
    source: str


def list_cases(cases: list[Case]) -> list[Listed]:
    """Describes the cases without downloading, exporting or converting. What needs that stays unknown."""
    with Preparer() as preparer:
        return [_listed(case, preparer) for case in cases]


def fetch_cases(cases: list[Case]) -> None:
    """Goes on after a model that cannot be had, and names all such at the end."""
    wanted = [case for case in cases if case.settings.convert or _is_remote(case)]
    require_files(wanted)
    problems = {}
    with Preparer() as preparer:
        for number, case in enumerate(wanted, 1):
            try:
                with scratch_folder() as folder:
                    model = preparer.fetch(case, folder)
                log.info("[%d/%d] %s is at %s", number, len(wanted), case.name, model)
            except (DownloadError, ChildError) as error:
                log.info("[%d/%d] %s cannot be had.", number, len(wanted), case.name)
                problems[case.name] = f"{case.name}: {error}"
    if problems:
        raise JobError("\n".join(problems.values()))


def _is_remote(case: Case) -> bool:
    is_seeded = isinstance(case.source, TorchHub) and not case.source.has_weights
    return isinstance(case.source, HubSource | ExportedSource) and not is_seeded


def _listed(case: Case, preparer: Preparer) -> Listed:
    batch, settings = case.batch, case.settings
    precision = settings.precision or (settings.convert.removesuffix("-static") if settings.convert else None)
    try:
        require_files([case])
        if None in (batch, precision) and not (_is_remote(case) or case.is_torch):
            unconverted = replace(case, settings=settings.model_copy(update={"convert": None}))
            with scratch_folder() as folder:
                prepared = preparer.prepare(unconverted, folder)
            batch, precision = prepared.batch, precision or prepared.precision
    except InputError as error:
        log.warning("%s", error)
    except ChildError as error:
        log.warning("%s cannot be read or fed: %s", case.name, error)
    return Listed(case.name, batch, precision, str(case.source))
