"""Carries a model into onnx-ir and back. By itself, that drops sparse weights and refuses maps."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper

from fusewatch.runner.models.graphs import all_graphs, is_map, unlist_weights


def to_ir(proto: onnx.ModelProto, folder: Path) -> ir.Model:
    """Changes `proto`. `folder` holds its external data."""
    unlist_weights(proto)
    for graph in all_graphs(proto):
        graph.initializer.extend(_dense(sparse, folder) for sparse in graph.sparse_initializer)
        del graph.sparse_initializer[:]
    maps = {}
    for value in filter(is_map, _typed_values(proto)):
        maps[value.name] = value.type.SerializeToString()
        value.ClearField("type")
    model = ir.serde.deserialize_model(proto)
    model.meta["map_types"] = maps
    ir.external_data.set_base_dir(model.graph, folder)
    return model


def save_in_one_file(model: ir.Model, path: Path) -> None:
    ir.save(ir.external_data.load_to_model(model), path)
    _restore_map_types(model, path)


def save_with_external_data(model: ir.Model, path: Path) -> None:
    # Small weights stay inside, where shape inference can read them.
    ir.save(model, path, external_data=f"{path.stem}.data", size_threshold_bytes=1024, alignment=4096)
    _restore_map_types(model, path)


def _restore_map_types(model: ir.Model, path: Path) -> None:
    if maps := model.meta.get("map_types"):
        proto = onnx.load(path, load_external_data=False)
        for value in _typed_values(proto):
            if value.name in maps and not value.HasField("type"):
                value.type.ParseFromString(maps[value.name])
        path.write_bytes(proto.SerializeToString())


def _typed_values(proto: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    for graph in all_graphs(proto):
        yield from (*graph.input, *graph.output, *graph.value_info)


def _dense(sparse: onnx.SparseTensorProto, folder: Path) -> onnx.TensorProto:
    values, places = (numpy_helper.to_array(part, str(folder)) for part in (sparse.values, sparse.indices))
    array = np.zeros(sparse.dims, values.dtype)
    # A place is a flat index, or a row of coordinates.
    array.put(places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), array.shape), values)
    return numpy_helper.from_array(array, sparse.values.name)
