"""What the parent may ask of the preparing process."""

import hashlib
from pathlib import Path
from typing import Any

import onnx
import onnx.parser

from fusewatch.db.document import Phase
from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import Conversion
from fusewatch.runner.config.schema import Feeding
from fusewatch.runner.models.files import (
    digest_of,
    expose_tensors,
    external_locations,
    inspect_model,
    read_model,
    stage,
)
from fusewatch.runner.models.graphs import inlined_graph, pin, require_usable_types
from fusewatch.runner.prepare.census import (
    coarse_weights,
    draws_at_random,
    fine_outputs,
    precision_of,
    scatters,
    take_census,
)
from fusewatch.runner.prepare.check_inputs import write_checks
from fusewatch.runner.prepare.dimensions import has_phases
from fusewatch.runner.prepare.inputs import Feeder
from fusewatch.runner.prepare.nudging import ROUNDING, Nudge
from fusewatch.runner.prepare.prepared import Outline, Prepared
from fusewatch.runner.prepare.regions import Compiled, NodeTime, match_regions
from fusewatch.runner.prepare.stored_tensors import read_stored
from fusewatch.runner.prepare.torch_models import RECIPE, nudge_recipe
from fusewatch.runner.worker.tensors import flattened, load_tensors, save_tensors

_TRIVIAL = '<ir_version: 8, opset_import: ["" : 17]> trivial (float[1] x) => (float[1] y) { y = Neg(x) }'


class Preparation:
    def external_files(self, model: str) -> list[str]:
        return external_locations(inspect_model(Path(model)))

    def build_seeded(self, name: str, path: str) -> None:
        from fusewatch.runner.zoo.architectures import build

        onnx.save(build(name), path)

    def conversion_identity(
        self, model: str, conversion: Conversion, feeding: dict[str, Any], batch: int | None
    ) -> list[str]:
        """Returns all that decides what the conversion gives, the converter's version apart."""
        proto = read_model(Path(model))
        inputs = flattened(_calibration(proto, conversion, feeding, batch)).values()
        hashes = [f"{each.shape} {hashlib.sha256(each.tobytes()).hexdigest()}" for each in inputs]
        method = "int8 per channel" if conversion == "int8" else conversion
        return [digest_of(Path(model), proto), method, *hashes]

    def convert(
        self, model: str, conversion: Conversion, feeding: dict[str, Any], batch: int | None, converted: str
    ) -> None:
        from fusewatch.runner.prepare.converting import convert_file

        inputs = _calibration(read_model(Path(model)), conversion, feeding, batch)
        convert_file(Path(model), Path(converted), conversion, inputs)

    def outline(self, model: str, feeding: dict[str, Any], batch: int | None) -> dict[str, Any]:
        feeder = _feeder(inspect_model(Path(model)), feeding)
        dimensions = feeder.dimensions(batch, None, {})
        return Outline(
            sizes=dimensions.sizes,
            batch_dims=sorted(dimensions.batch_dims),
            has_phases=has_phases(dimensions) and not feeder.fixes_shapes,
        ).model_dump()

    def prepare(
        self,
        model: str,
        feeding: dict[str, Any],
        batch: int | None,
        folder: str,
        phase: Phase | None = None,
        other_side: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Stages the model and writes its inputs, with those of the prepared `other_side` where they fit."""
        settings, out = Feeding.model_validate(feeding), Path(folder)
        other = Prepared.model_validate(other_side) if other_side else None
        proto = inspect_model(Path(model))
        require_usable_types(proto.graph)
        graph = inlined_graph(proto)
        source, digest = stage(Path(model), proto, out), digest_of(Path(model), proto)
        files = [source, *(out / location for location in external_locations(proto))]
        if library := _kernels_beside(Path(model), proto):
            files.append(library)
            digest = hashlib.sha256(digest.encode() + library.read_bytes()).hexdigest()
        stored_inputs, stored_outputs = read_stored(settings, graph)
        feeder = Feeder(graph, settings, stored_inputs)
        feed = feeder.timed(batch, phase, load_tensors(other.inputs) if other else {})
        if stored_outputs and feeder.generated:
            raise InputError(
                f"Expected outputs cannot hold for made-up inputs. Add {feeder.generated[0]!r} to `inputs`."
            )
        checks = write_checks(feeder, feed, out, other.checks if other else None)
        filled = ", ".join(f"{dim} = {size}" for dim, size in feed.dimensions.filled.items())
        prepared = Prepared(
            source=source,
            library=library,
            inputs=checks[0].inputs,
            checks=checks,
            stored_outputs=out / "stored-outputs.npz" if stored_outputs else None,
            digest=digest,
            size_mb=sum(file.stat().st_size for file in files) / 1e6,
            precision=(precision := precision_of(graph)),
            graph_precision=precision,
            fine_outputs=fine_outputs(graph),
            coarse_weights=coarse_weights(graph),
            draws_at_random=draws_at_random(graph),
            scatters=scatters(graph),
            batch=feed.dimensions.batch,
            shapes=feed.dimensions.shapes,
            free_dims=list(feed.dimensions.sizes),
            generated_inputs=feeder.generated,
            notes=[f"Free dimensions filled in: {filled}. Set `dims` or --dim to change them."]
            * bool(filled),
        )
        if prepared.stored_outputs:
            save_tensors(prepared.stored_outputs, stored_outputs)
        return prepared.model_dump(mode="json")

    def pin(self, model: str, shapes: dict[str, list[int]], pinned: str) -> None:
        """Writes a copy with fixed input shapes to `pinned`, which must lie beside the external data."""
        proto = read_model(Path(model))
        pin(proto.graph, shapes)
        Path(pinned).write_bytes(proto.SerializeToString())

    def nudge(
        self, model: list[str], inputs: list[list[str]], precision: str, seed: int, boost: float
    ) -> None:
        """Nudges the model and each set of inputs. Each is a pair: the file to read, and the one to write."""
        nudge = Nudge(precision, seed, boost)
        source, nudged = map(Path, model)
        if source.name == RECIPE:
            nudge_recipe(source, nudged, ROUNDING.get(precision, 0), boost, seed)
        else:
            nudge.model(source, nudged)
        for pair in inputs:
            nudge.inputs(*map(Path, pair))

    def fold(self, model: str, folded: str) -> None:
        from fusewatch.runner.models.folding import fold_file

        fold_file(Path(model), Path(folded))

    def fuse(
        self, optimised: str, types: dict[str, Any], fused: str, disabled_passes: list[str], cached: bool
    ) -> tuple[str, float, list[dict[str, Any]]]:
        from fusewatch.runner.fusion.pipeline import fuse_optimised

        made = fuse_optimised(Path(optimised), types, Path(fused), disabled_passes, cached)
        declined = [
            {"by": report.name, "reason": reason, "places": places, "example": report.examples[reason]}
            for report in made.passes
            for reason, places in report.reasons.most_common()
        ]
        return str(made.library), made.seconds, declined

    def expose(self, graph: str, exposed: str) -> dict[str, str]:
        return expose_tensors(Path(graph), Path(exposed))

    def write_trivial(self, path: str) -> None:
        onnx.save(onnx.parser.parse_model(_TRIVIAL), path)

    def regions(
        self, sides: list[Any], shapes: dict[str, list[int]], direction: int, wrong: str | None
    ) -> list[dict[str, Any]]:
        """Each of the two sides is the path of its compiled graph, and the times of its nodes."""
        old, new = (
            Compiled(
                side,
                onnx.load(path, load_external_data=False).graph,
                [NodeTime(*each) for each in times],
                shapes,
            )
            for side, (path, times) in enumerate(sides)
        )
        return [region.model_dump() for region in match_regions(old, new, direction, wrong)]

    def census(self, graph: str) -> dict[str, Any]:
        return take_census(onnx.load(graph, load_external_data=False).graph).model_dump()


def _calibration(
    model: onnx.ModelProto, conversion: Conversion, feeding: dict[str, Any], batch: int | None
) -> dict[str, Any]:
    if conversion != "int8-static":
        return {}
    feeder = _feeder(model, feeding)
    return feeder.packed(feeder.timed(batch, None, {}).items)


def _kernels_beside(path: Path, model: onnx.ModelProto) -> Path | None:
    """Returns the library that `fusewatch fuse` wrote with the model, if the model has such kernels."""
    if not any(node.domain.startswith("fusewatch.") for node in model.graph.node):
        return None
    if not (library := path.with_suffix(".so").absolute()).is_file():
        raise InputError(
            f"It has Fusewatch's own kernels, and their library {library.name} is not beside it."
        )
    return library


def _feeder(model: onnx.ModelProto, feeding: dict[str, Any]) -> Feeder:
    require_usable_types(model.graph)
    settings, graph = Feeding.model_validate(feeding), inlined_graph(model)
    return Feeder(graph, settings, read_stored(settings, graph)[0])
