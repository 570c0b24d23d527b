"""What the parent may ask of the preparing process."""

import hashlib
from pathlib import Path
from typing import Any

import onnx
import onnx.parser

from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import Conversion
from fusewatch.runner.config.schema import Feeding
from fusewatch.runner.prepare.census import draws_at_random, precision_of, take_census
from fusewatch.runner.prepare.declared import pin, require_usable_types
from fusewatch.runner.prepare.exposing import expose_tensors
from fusewatch.runner.prepare.graphs import inlined_graph
from fusewatch.runner.prepare.inputs import make_feed
from fusewatch.runner.prepare.model_files import digest_of, external_locations, read_model, stage
from fusewatch.runner.prepare.prepared import Prepared
from fusewatch.runner.prepare.stored_tensors import read_stored
from fusewatch.runner.worker.tensors import flattened, load_tensors, save_tensors

_TRIVIAL = '<ir_version: 8, opset_import: ["" : 17]> trivial (float[1] x) => (float[1] y) { y = Neg(x) }'


class Preparation:
    def external_files(self, model: str) -> list[str]:
        return external_locations(read_model(Path(model)))

    def build_seeded(self, name: str, path: str) -> None:
        from fusewatch.runner.zoo.architectures import build

        onnx.save(build(name), path)

    def conversion_identity(
        self, model: str, conversion: Conversion, feeding: dict[str, Any], batch: int | None
    ) -> list[str]:
        """All that decides what the conversion gives, the converter's version apart."""
        proto = read_model(Path(model))
        inputs = flattened(_calibration(proto, conversion, feeding, batch)).values()
        hashes = [f"{each.shape} {hashlib.sha256(each.tobytes()).hexdigest()}" for each in inputs]
        return [digest_of(Path(model), proto), conversion, *hashes]

    def convert(
        self, model: str, conversion: Conversion, feeding: dict[str, Any], batch: int | None, converted: str
    ) -> None:
        from fusewatch.runner.prepare.converting import convert_file

        inputs = _calibration(read_model(Path(model)), conversion, feeding, batch)
        convert_file(Path(model), Path(converted), conversion, inputs)

    def prepare(
        self, model: str, feeding: dict[str, Any], batch: int | None, folder: str, share_inputs: str | None
    ) -> dict[str, Any]:
        settings, out = Feeding.model_validate(feeding), Path(folder)
        proto = read_model(Path(model))
        require_usable_types(proto.graph)
        graph = inlined_graph(proto)
        source, digest = stage(Path(model), proto, out), digest_of(Path(model), proto)
        stored_inputs, stored_outputs = read_stored(settings, graph)
        shared = load_tensors(share_inputs) if share_inputs else {}
        feed = make_feed(graph, settings, batch, stored_inputs, shared)
        if stored_outputs and feed.generated:
            raise InputError(
                f"Expected outputs cannot hold for made-up inputs. Add {feed.generated[0]!r} to `inputs`."
            )
        prepared = Prepared(
            source=source,
            pinned=source,
            inputs=out / "inputs.npz",
            stored_outputs=None,
            digest=digest,
            precision=precision_of(graph),
            draws_at_random=draws_at_random(graph),
            batch=feed.batch,
            shapes=feed.shapes,
            generated_inputs=feed.generated,
            notes=feed.notes,
        )
        save_tensors(prepared.inputs, feed.tensors)
        if stored_outputs:
            prepared.stored_outputs = out / "stored-outputs.npz"
            save_tensors(prepared.stored_outputs, stored_outputs)
        if not settings.dynamic and pin(proto.graph, feed.shapes):
            prepared.pinned = out / "fusewatch-pinned.onnx"
            prepared.pinned.write_bytes(proto.SerializeToString())
        return prepared.model_dump(mode="json")

    def fold(self, model: str, folded: str) -> None:
        from fusewatch.runner.prepare.folding import fold_file

        fold_file(Path(model), Path(folded))

    def fuse(self, optimised: str, types: dict[str, Any], fused: str, disabled_passes: list[str]) -> str:
        from fusewatch.runner.fusion.fused_model import fuse_optimised

        return str(fuse_optimised(Path(optimised), types, Path(fused), disabled_passes).library)

    def expose(self, graph: str, exposed: str) -> dict[str, str]:
        return expose_tensors(Path(graph), Path(exposed))

    def write_trivial(self, path: str) -> None:
        onnx.save(onnx.parser.parse_model(_TRIVIAL), path)

    def census(self, graph: str) -> dict[str, Any]:
        return take_census(onnx.load(graph, load_external_data=False).graph).model_dump()


def _calibration(
    model: onnx.ModelProto, conversion: Conversion, feeding: dict[str, Any], batch: int | None
) -> dict[str, Any]:
    if conversion != "int8-static":
        return {}
    require_usable_types(model.graph)
    settings, graph = Feeding.model_validate(feeding), inlined_graph(model)
    return make_feed(graph, settings, batch, read_stored(settings, graph)[0], {}).tensors
