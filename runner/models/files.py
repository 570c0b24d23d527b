"""Reads a model's files within limits, and writes copies that every runtime will accept."""

import fcntl
import graphlib
import hashlib
import math
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from fusewatch.db.errors import InputError
from fusewatch.runner.models.graphs import (
    all_graphs,
    all_nodes,
    forget_declared_shapes,
    nodes_as_written,
    unlist_weights,
)
from fusewatch.runner.models.suffixes import is_ort, is_text
from fusewatch.runner.worker.tensors import MAX_TENSOR_BYTES

MAX_NODES = 1_000_000

# A function's domain, name and overload.
_Function = tuple[str, str, str]

MAX_BINARY_BYTES = 2 << 30  # Protobuf's own limit. Larger models keep their weights as external data.
MAX_TEXT_BYTES = 64 << 20
# Protobuf reads messages 100 deep, and each subgraph takes three.
MAX_NESTING = 31
_FICLONE = 0x40049409  # Python names it from 3.12 on.


def read_model(path: Path) -> onnx.ModelProto:
    """Reads and checks a model that is to be rewritten. Its external data stays on disk."""
    if is_ort(path):
        raise InputError(
            f"{path.name} is in ONNX Runtime's own format, which cannot be pinned, converted or rewritten. "
            "Name the .onnx file that it was made from."
        )
    return inspect_model(path)


def inspect_model(path: Path) -> onnx.ModelProto:
    """Reads and checks a model in any format, only to look at it."""
    limit = MAX_TEXT_BYTES if is_text(path) else MAX_BINARY_BYTES
    if path.stat().st_size > limit:
        size = f"{limit >> 20} MiB" if is_text(path) else f"{limit >> 30} GiB"
        raise InputError(f"{path.name} is larger than the limit of {size}. Use external data.")
    content = path.read_bytes()
    if not content:
        raise InputError(f"{path.name} is empty.")
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path.name} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    model = _parse(path, content)
    if not model.graph.output:
        raise InputError(f"{path.name} is not an ONNX model: it has no graph with outputs.")
    _require_text_names(model, path)
    _require_bounded(model, path.name)
    return model


def _parse(path: Path, content: bytes) -> onnx.ModelProto:
    if is_ort(path):
        # Imported here, as it needs the runtime.
        from fusewatch.runner.models.ort_format import read_ort

        return read_ort(path, content)
    if content[4:8] == b"ORTM":
        raise InputError(f"{path.name} is in ONNX Runtime's own format, so its name must end in .ort.")
    try:
        if is_text(path):
            return onnx.parser.parse_model(path.read_text(encoding="utf-8-sig"))
        return onnx.load_model_from_string(content)
    except onnx.parser.ParseError as error:
        # Between the place and the cause stands the whole line, which may be the whole file.
        place, *_, cause = error.args[0].decode(errors="replace").strip().splitlines()
        raise InputError(f"{path.name} is not valid ONNX text: {place} {cause}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8: {error}") from error
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise InputError(f"{path.name} nests subgraphs past the limit of {MAX_NESTING} deep.") from error
        raise InputError(
            f"{path.name} is corrupt or not a binary ONNX model (ONNX text ends in .onnxtxt): {error}"
        ) from error


def _require_text_names(model: onnx.ModelProto, path: Path) -> None:
    """Refuses names that are not UTF-8, for which protobuf gives bytes."""
    names: list[object] = [value.name for value in (*model.graph.input, *model.graph.output)]
    names += (name for node in nodes_as_written(model) for name in (node.name, *node.output))
    for name in (name for name in names if isinstance(name, bytes)):
        raise InputError(f"{path.name} holds the name {name!r}, which is not UTF-8, as ONNX requires.")


def _require_bounded(model: onnx.ModelProto, file_name: str) -> None:
    try:
        nodes = _inlined_nodes(model)
    except graphlib.CycleError as error:
        raise InputError(f"In {file_name}, the function {error.args[1][0][1]} calls itself.") from error
    if nodes > MAX_NODES:
        raise InputError(f"With its functions inlined, {file_name} passes the limit of {MAX_NODES:,} nodes.")
    sparse = [tensor for graph in all_graphs(model) for tensor in graph.sparse_initializer]
    if sum(map(_dense_bytes, sparse)) > MAX_TENSOR_BYTES:
        raise InputError(
            f"Made dense, the sparse weights of {file_name} pass the limit of {MAX_TENSOR_BYTES >> 30} GiB."
        )


def _inlined_nodes(model: onnx.ModelProto) -> int:
    calls = {(each.domain, each.name, each.overload): _calls(each) for each in model.functions}
    nodes: dict[_Function, int] = {}
    for function in graphlib.TopologicalSorter(calls).static_order():
        if function in calls:
            nodes[function] = min(sum(nodes.get(called, 1) for called in calls[function]), MAX_NODES + 1)
    return sum(nodes.get(called, 1) for called in _calls(model.graph))


def _calls(body: onnx.GraphProto | onnx.FunctionProto) -> list[_Function]:
    return [(node.domain, node.op_type, node.overload) for node in all_nodes(body)]


def _dense_bytes(sparse: onnx.SparseTensorProto) -> int:
    return math.prod(sparse.dims) * onnx.helper.tensor_dtype_to_np_dtype(sparse.values.data_type).itemsize


def external_locations(model: onnx.ModelProto) -> list[str]:
    locations = sorted(_external_sizes(model))
    for location in locations:
        if PurePosixPath(location).is_absolute() or ".." in PurePosixPath(location).parts:
            raise InputError(f"External data {location!r} lies outside the model's folder.")
    return locations


def stage(path: Path, model: onnx.ModelProto, folder: Path) -> Path:
    """Returns the untouched graph as a binary file.

    External data is copied into `folder`, where the pinned graph will be. Runtimes refuse symbolic links
    to it, and onnx refuses a file with a second hard link, under both of its names.
    """
    locations, sizes = external_locations(model), _external_sizes(model)
    for location, file in [(location, _data_file(path, location)) for location in locations]:
        if (size := file.stat().st_size) < sizes[location]:
            raise InputError(
                f"External data {location!r} has {size:,} bytes, and the model needs {sizes[location]:,}. "
                "It is cut short, or a Git LFS pointer."
            )
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        _clone(file, folder / location)
    if not locations and not is_text(path):
        return path
    source = folder / "fusewatch-source.onnx"
    source.write_bytes(model.SerializeToString())
    return source


def digest_of(path: Path, model: onnx.ModelProto) -> str:
    """Returns a hash of the model's contents, its external data included."""
    graph = hashlib.sha256(model.SerializeToString()).digest() if is_text(path) else _hash(path)
    data = (_hash(_data_file(path, location)) for location in external_locations(model))
    return hashlib.sha256(b"".join((graph, *data))).hexdigest()[:32]


def _hash(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _clone(file: Path, copy: Path) -> None:
    """Copies a file. On Btrfs and XFS the two share their blocks, which takes no time and no room."""
    try:
        with file.open("rb") as original, copy.open("wb") as clone:
            fcntl.ioctl(clone, _FICLONE, original.fileno())
    except OSError:
        shutil.copyfile(file, copy)


def _data_file(model: Path, location: str) -> Path:
    file = (model.parent / location).resolve()
    homes = [model.parent.resolve(), model.resolve().parent]
    # In a Hugging Face cache, files are links into the repository's blobs, or on into the whole cache's.
    for snapshots in (folder for folder in homes[0].parents if folder.name == "snapshots"):
        homes += [snapshots.with_name("blobs"), snapshots.parent.parent / "blobs"]
    if not any(map(file.is_relative_to, homes)):
        raise InputError(f"External data {location!r} links to a file outside the model's folder.")
    if not file.is_file():
        raise InputError(f"External data {location!r} is missing from the model's folder.")
    return file


def _external_sizes(model: onnx.ModelProto) -> dict[str, int]:
    """Returns the bytes that each file of external data must have at least."""
    sizes: dict[str, int] = {}
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            location, end = (
                place.get("location", ""),
                int(place.get("offset", 0)) + int(place.get("length", 0)),
            )
            sizes[location] = max(end, sizes.get(location, 0))
    return sizes


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    sparse: list[onnx.SparseTensorProto] = []
    for graph in all_graphs(model):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for node in nodes_as_written(model):
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            sparse += (attribute.sparse_tensor, *attribute.sparse_tensors)
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def expose_tensors(graph: Path, exposed: Path) -> dict[str, str]:
    """Writes a copy in which every tensor is an output. Returns, in order, each one's name and op."""
    model = read_model(graph)
    if exposed.parent != graph.parent:
        stage(graph, model, exposed.parent)
    # The runtime saves such a graph with folded weights that it has not listed, and then refuses it.
    unlist_weights(model)
    forget_declared_shapes(model)
    producers = {name: node.op_type for node in model.graph.node for name in node.output if name}
    outputs = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in producers if name not in outputs)
    exposed.write_bytes(model.SerializeToString())
    return producers
