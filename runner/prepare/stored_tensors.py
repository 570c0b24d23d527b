"""Real inputs and expected outputs: .npz files, or ONNX's test_data_set folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import suggest
from fusewatch.runner.config.schema import Feeding
from fusewatch.runner.formats.archives import OversizedError, read_archive
from fusewatch.runner.models.files import MAX_BINARY_BYTES
from fusewatch.runner.models.graphs import dtype_of, fed_inputs, is_map, is_sequence
from fusewatch.runner.worker.tensors import MAX_TENSOR_BYTES, Tensors, flattened, item_names


def read_stored(settings: Feeding, graph: onnx.GraphProto) -> tuple[Tensors, Tensors]:
    """Returns inputs and expected outputs, by the graph's names."""
    if settings.inputs is None:
        return {}, {}
    path = Path(settings.inputs)
    inputs = _read(path, "input", fed_inputs(graph))
    if not inputs and fed_inputs(graph):
        raise InputError(f"{path} holds no inputs. `inputs` is a .npz file or a test_data_set folder.")
    if settings.outputs is None and not path.is_dir():
        return inputs, {}
    outputs = _read(Path(settings.outputs or path), "output", graph.output)
    if settings.outputs and not outputs:
        raise InputError(f"{settings.outputs} holds no outputs.")
    for value in graph.output:
        for name in _names_in(outputs, value):
            outputs[name] = _as_declared(outputs[name], dtype_of(value))
    return inputs, outputs


def _as_declared(stored: NDArray[Any], declared: np.dtype[Any] | None) -> NDArray[Any]:
    """Casts to the declared type, since NumPy computes in float64 and int64 unless told otherwise."""
    if declared is None or declared.kind not in "biuf" or stored.dtype.kind not in "biuf":
        return stored
    with np.errstate(over="ignore", invalid="ignore"):
        converted = stored.astype(declared)
    return converted if declared.kind == "f" or np.array_equal(converted, stored) else stored


def _names_in(tensors: Tensors, value: onnx.ValueInfoProto) -> list[str]:
    return item_names(value.name, tensors) if is_sequence(value) else [*tensors.keys() & {value.name}]


def _read(path: Path, role: str, values: Sequence[onnx.ValueInfoProto]) -> Tensors:
    names = [value.name for value in values]
    try:
        tensors = _read_folder(path, role, values) if path.is_dir() else _read_npz(path, names)
        tensors |= {
            name: np.char.decode(each, "utf-8") for name, each in tensors.items() if each.dtype.kind == "S"
        }
    except OversizedError as error:
        raise InputError(f"{path} unpacks to more than the limit of {MAX_TENSOR_BYTES >> 30} GiB.") from error
    except (ValueError, DecodeError, TypeError) as error:
        hint = " Save text with .astype(str)." if "allow_pickle" in str(error) else ""
        raise InputError(
            f"{path} is not a .npz file of plain arrays or a test_data_set: {error}.{hint}"
        ) from error
    for value in (value for value in values if value.name in tensors):
        _refuse_map(path, value)
        if is_sequence(value):
            first, second = (f"{value.name}[{index}]" for index in range(2))
            raise InputError(
                f"{value.name!r} is a sequence. In {path}, name its items {first!r}, {second!r}, ..."
            )
    for name in tensors.keys() - {name for value in values for name in _names_in(tensors, value)}:
        raise InputError(f"{path} holds {name!r}, which is no {role} of the model. {suggest(name, names)}")
    return tensors


def _refuse_map(path: Path, value: onnx.ValueInfoProto) -> None:
    if is_map(value):
        raise InputError(f"{path} holds {value.name!r}, but maps cannot be stored. Leave it out.")


def _read_npz(path: Path, names: list[str]) -> Tensors:
    # numpy.savez(file, a, b) names its arrays by position.
    by_position = {f"arr_{index}": name for index, name in enumerate(names)}
    arrays = read_archive(path, MAX_TENSOR_BYTES)
    return {key if key in names else by_position.get(key, key): array for key, array in arrays.items()}


def _read_folder(folder: Path, role: str, values: Sequence[onnx.ValueInfoProto]) -> Tensors:
    sets = sorted(folder.glob("test_data_set_*"))
    if len(sets) > 1:
        raise InputError(f"{folder} holds {len(sets)} test data sets. Name one, such as {sets[0]}.")
    files = {
        (sets[0] if sets else folder) / f"{role}_{index}.pb": value for index, value in enumerate(values)
    }
    files = {file: value for file, value in files.items() if file.exists()}
    sizes = [file.stat().st_size for file in files]
    if max(sizes, default=0) > MAX_BINARY_BYTES or sum(sizes) > MAX_TENSOR_BYTES:
        raise InputError(
            f"The {role}s in {folder} pass the limit of {MAX_BINARY_BYTES >> 30} GiB a file, "
            f"or of {MAX_TENSOR_BYTES >> 30} GiB in all."
        )
    names = {value.name for value in values}
    found = ((value.name, *_read_message(file, value)) for file, value in files.items())
    return flattened({own if own in names else by_position: stored for by_position, own, stored in found})


def _read_message(file: Path, value: onnx.ValueInfoProto) -> tuple[str, NDArray[Any] | list[NDArray[Any]]]:
    """Reads a .pb file's name and its tensor or sequence. Only the model says which of the two it holds."""
    _refuse_map(file, value)
    message: Any
    if value.type.HasField("optional_type"):
        optional = onnx.OptionalProto.FromString(file.read_bytes())
        message = optional.sequence_value if is_sequence(value) else optional.tensor_value
    else:
        message = (onnx.SequenceProto if is_sequence(value) else onnx.TensorProto).FromString(
            file.read_bytes()
        )
    tensors = list(message.tensor_values) if is_sequence(value) else [message]
    if not any(tensor.data_type for tensor in tensors):
        raise InputError(
            f"{file} holds no tensor for {value.name!r}. An empty or absent one cannot be stored."
        )
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors):
        raise InputError(f"{file} keeps its values in another file. Save them as a .npz instead.")
    if unknown := {tensor.data_type for tensor in tensors} - set(onnx.helper.get_all_tensor_dtypes()):
        raise InputError(f"{file} holds a tensor of the type {min(unknown)}, which ONNX does not know.")
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in tensors]
    return message.name, arrays if is_sequence(value) else arrays[0]
