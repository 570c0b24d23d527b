"""Moves a model's weights and inputs by one rounding, which shows how far its outputs move by themselves."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from fusewatch.runner.models.files import inspect_model, stage
from fusewatch.runner.models.graphs import all_graphs, nodes_as_written
from fusewatch.runner.models.suffixes import is_ort
from fusewatch.runner.worker.tensors import load_tensors, save_tensors

# Relative to a value, for each precision whose rounding is coarser than that of the tensors' own type.
ROUNDING = {"tf32": 2**-11, "fp16": 2**-10, "bf16": 2**-7, "int8": 2**-8, "int4": 2**-8}
# Smaller weights are tables of frequencies and the like, which stay fp32 in a model of any precision.
LEAST_COARSE = 256
# Smaller constants are exponents, thresholds and scales for Resize, which no compiler may round.
LEAST_WEIGHT = 9
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
_PIECE = 1 << 20


class Nudge:
    """One seeded draw. `boost` multiplies its size."""

    def __init__(self, precision: str, seed: int, boost: float) -> None:
        self._coarse, self._boost = ROUNDING.get(precision, 0), max(boost, 1)
        # No value can move by less than its last digit, so a smaller nudge moves fewer of them.
        self._density = min(boost, 1) ** 2
        self._random = np.random.default_rng(seed)

    def inputs(self, source: Path, nudged: Path) -> None:
        tensors = load_tensors(source)
        for tensor in tensors.values():
            if tensor.dtype.kind == "f":
                # A table's column of categories is whole numbers among measurements.
                whole = (tensor == np.round(tensor)) & (np.abs(tensor) < 1 / np.finfo(tensor.dtype).eps / 16)
                kept = tensor[whole]
                self._move(tensor.reshape(-1), tensor.size >= LEAST_COARSE)
                tensor[whole] = kept
        save_tensors(nudged, tensors)

    def model(self, source: Path, nudged: Path) -> None:
        """Writes a nudged copy of the model. `nudged` needs a folder of its own, for the external data."""
        model = inspect_model(source)
        nodes = list(nodes_as_written(model))
        scales = {name for node in nodes if "Linear" in node.op_type for name in node.input[1:]}
        if is_ort(source):
            nudged.write_bytes(self._moved_ort(bytearray(source.read_bytes()), scales))
            return
        stage(source, model, nudged.parent)
        weights = [(tensor.name, tensor) for graph in all_graphs(model) for tensor in graph.initializer]
        weights += [(node.output[0], node.attribute[0].t) for node in nodes if node.op_type == "Constant"]
        for name, tensor in weights:
            size = math.prod(tensor.dims)
            if tensor.data_type in _FLOATS and size >= (1 if name in scales else LEAST_WEIGHT):
                self._move_weight(tensor, nudged.parent, name in scales)
        for graph in list(all_graphs(model))[::-1]:
            self._round_spectra(graph)
        nudged.write_bytes(model.SerializeToString())

    def _moved_ort(self, content: bytearray, scales: set[str]) -> bytearray:
        from fusewatch.runner.models.ort_format import weights_in

        for name, kind, raw in weights_in(content):
            if kind in _FLOATS:
                values, is_scale = raw.view(onnx.helper.tensor_dtype_to_np_dtype(kind)), name in scales
                if is_scale or values.size >= LEAST_WEIGHT:
                    self._move(values, is_scale or values.size >= LEAST_COARSE, is_scale)
        return content

    def _round_spectra(self, graph: onnx.GraphProto) -> None:
        """Adds one rounding of the largest bin to every bin of a Fourier transform.

        The imaginary part of the first bin is zero but for rounding, whose sign no nudge of the signal turns.
        Another compiler's may be the other, and the phase then jumps from π to −π.
        """
        make, step = onnx.helper.make_node, self._boost * float(np.finfo(np.float32).eps)
        for index, node in reversed(list(enumerate(graph.node))):
            if node.op_type in ("STFT", "DFT"):
                name, seed = node.output[0], float(self._random.integers(1 << 20))
                exact, size, top, draw, noise = (f"{name}/nudge-{number}" for number in range(5))
                node.output[0] = exact
                steps = [
                    make("Abs", [exact], [size]),
                    make("ReduceMax", [size], [top], keepdims=0),
                    make("RandomUniformLike", [exact], [draw], low=-step, high=step, seed=seed),
                    make("Mul", [draw, top], [noise]),
                    make("Add", [exact, noise], [name]),
                ]
                for offset, each in enumerate(steps, 1):
                    graph.node.insert(index + offset, each)

    def _move_weight(self, tensor: onnx.TensorProto, folder: Path, is_scale: bool) -> None:
        size = math.prod(tensor.dims)
        is_coarse = is_scale or size >= LEAST_COARSE
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            file, offset = folder / place["location"], int(place.get("offset", 0))
            self._move(np.memmap(file, dtype, "r+", offset, (size,)), is_coarse, is_scale)
        else:
            values = onnx.numpy_helper.to_array(tensor).copy()
            self._move(values.reshape(-1), is_coarse, is_scale)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))

    def _move(self, values: NDArray[Any], is_coarse: bool, is_scale: bool = False) -> None:
        """Nudges in place. Masks and counts stay: times a huge penalty, a mask's last digit moves all."""
        step = self._boost * max(float(np.finfo(values.dtype).eps), self._coarse if is_coarse else 0)
        pieces = [values[start : start + _PIECE] for start in range(0, values.size, _PIECE)]
        with np.errstate(all="ignore"):
            if not is_scale and all(np.array_equal(piece, np.round(piece)) for piece in pieces):
                return
            for piece in pieces:
                signs = self._random.integers(2, size=piece.size, dtype=np.int8) * 2 - 1
                if self._density < 1:
                    signs *= self._random.random(piece.size, np.float32) < self._density
                moved = (piece + piece * (signs * np.float32(step))).astype(piece.dtype)
                np.copyto(piece, moved, where=np.isfinite(moved) & (is_scale | (np.abs(piece) != 1)))
