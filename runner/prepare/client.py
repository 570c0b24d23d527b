"""The parent's handle on the preparing process."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from fusewatch.runner.config.schema import Feeding
from fusewatch.runner.prepare.prepared import Census, Outline, Prepared
from fusewatch.runner.processes.child import Child, without_secrets
from fusewatch.runner.zoo import fetching
from fusewatch.runner.zoo.cases import Case, ExportedSource, FileSource, HubSource, Source
from fusewatch.runner.zoo.fetching import exported_model

log = logging.getLogger(__name__)

# A model's own `timeout` is about the runtime. Ours is longer, as big models take a while to copy and fold.
TIMEOUT_S = 900


class Preparer:
    """One process serves a whole run, since importing onnx takes over a second. A dead one is replaced."""

    def __init__(self) -> None:
        self._child = _start()

    def fetch(self, case: Case, folder: Path) -> Path:
        """The case's model: downloaded, exported, built and converted, as far as the caches lack it."""
        model = self._fetch_source(case.source, folder)
        if (conversion := case.settings.convert) is None:
            return model
        asked = {"model": model, "conversion": conversion, "feeding": _feeding(case), "batch": case.batch}

        def convert(path: Path) -> None:
            log.info("Converting %s to %s.", case.source.name, conversion)
            self._call("convert", **asked, converted=path)

        identity = self._call("conversion_identity", **asked)
        return fetching.stored_model("converted", f"{case.source.name} ({conversion})", identity, convert)

    def external_files(self, model: Path) -> list[str]:
        return list(self._call("external_files", model=model))

    def outline(self, case: Case, folder: Path) -> Outline:
        """Converting keeps the inputs, so the source serves."""
        model = self._fetch_source(case.source, folder)
        return Outline.model_validate(
            self._call("outline", model=model, feeding=_feeding(case), batch=case.batch)
        )

    def prepare(self, case: Case, folder: Path, other_side: Prepared | None = None) -> Prepared:
        """The other side's inputs are used wherever they fit."""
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
        """A copy of the model whose free dimensions have the sizes of the timed inputs."""
        pinned = prepared.inputs.with_name("fusewatch-pinned.onnx")
        if not pinned.exists():
            self._call("pin", model=prepared.source, shapes=prepared.shapes, pinned=pinned)
        return pinned

    def nudge(
        self, model: Path, inputs: Sequence[Path], folder: Path, precision: str, seed: int, boost: float
    ) -> tuple[Path, dict[Path, Path]]:
        """Copies of a model and of sets of inputs, each value moved by `boost` roundings."""
        nudged = folder / "fusewatch-nudged.onnx"
        copies = [folder / f"fusewatch-inputs-{number}.npz" for number in range(len(inputs))]
        pairs = list(zip(inputs, copies, strict=True))
        self._call("nudge", model=[model, nudged], inputs=pairs, precision=precision, seed=seed, boost=boost)
        return nudged, dict(pairs)

    def fold(self, model: Path, folded: Path) -> None:
        self._call("fold", model=model, folded=folded)

    def fuse(self, optimised: Path, types: dict[str, Any], fused: Path, disabled_passes: list[str]) -> Path:
        """Returns the library that the fused model needs."""
        return Path(
            self._call("fuse", optimised=optimised, types=types, fused=fused, disabled_passes=disabled_passes)
        )

    def expose(self, graph: Path, folder: Path) -> tuple[Path, dict[str, str]]:
        """A copy in which every tensor is an output, and the op that computes each."""
        exposed = folder / "fusewatch-exposed.onnx"
        return exposed, self._call("expose", graph=graph, exposed=exposed)

    def write_trivial(self, path: Path) -> None:
        self._call("write_trivial", path=path)

    def census(self, graph: Path) -> Census:
        return Census.model_validate(self._call("census", graph=graph))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.close()

    def _fetch_source(self, source: Source, folder: Path) -> Path:
        if isinstance(source, FileSource):
            return source.path.absolute()
        if isinstance(source, HubSource):
            return fetching.download(source, self.external_files)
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
