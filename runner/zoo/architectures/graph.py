"""Writes an ONNX graph node by node, with seeded weights and the layers that architectures share.

Each layer has the ops that PyTorch's exporter emits for it.

NumPy promises the raw stream of PCG64, but not the distributions drawn from it. So these weights are
integers from that stream, scaled with arithmetic that IEEE 754 rounds exactly.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import TensorProto, helper, numpy_helper

_BITS = 24
_DRAW_STD = 2**_BITS / math.sqrt(12)

# Restores unit variance after a ReLU, which leaves a standard normal a variance of 1/2 − 1/2π.
RELU_GAIN = 1.7

# Old enough for onnxruntime 1.17.
OPSET = 17
IR_VERSION = 8


class Weights:
    def __init__(self, seed: int) -> None:
        self._stream = np.random.PCG64(seed)

    def uniform(self, shape: Sequence[int], std: float, mean: float = 0.0) -> NDArray[np.float64]:
        return np.asarray(self._draw(shape) * (std / _DRAW_STD) + mean)

    def filters(self, shape: Sequence[int], gain: float = 1.0) -> NDArray[np.float64]:
        """Returns one filter along the first axis for each output, scaling its inputs' deviation by `gain`.

        Each sums to zero. Otherwise the positive mean of every ReLU piles up, layer on layer, until
        the model's output hardly depends on its input.
        """
        fan_in = math.prod(shape[1:])
        draws = self._draw((shape[0], fan_in))
        draws -= draws.sum(axis=1, keepdims=True) // fan_in
        return np.reshape(draws * (gain / math.sqrt(fan_in) / _DRAW_STD), shape)

    def _draw(self, shape: Sequence[int]) -> NDArray[np.int64]:
        raw = self._stream.random_raw(tuple(shape))
        return np.asarray((raw >> np.uint64(64 - _BITS)).astype(np.int64) - 2 ** (_BITS - 1))


class Graph:
    def __init__(self, name: str) -> None:
        self.weights = Weights(seed=zlib.crc32(name.encode()))
        self.model = helper.make_model(
            helper.make_graph([], name, [], []),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="fusewatch",
            doc_string="Synthetic: the weights are seeded, not trained.",
        )

    def input(self, name: str, sample_shape: Sequence[int], element_type: int = TensorProto.FLOAT) -> str:
        self.model.graph.input.append(
            helper.make_tensor_value_info(name, element_type, ["batch", *sample_shape])
        )
        return name

    def output(self, name: str, value: str, sample_shape: Sequence[int]) -> None:
        """Renames `value` and makes it an output."""
        for node in self.model.graph.node:
            for values in (node.input, node.output):
                values[:] = [name if each == value else each for each in values]
        self.model.graph.output.append(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *sample_shape])
        )

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.model.graph.node)}"
        output = f"{name}_output"
        self.model.graph.node.append(helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def floats(self, values: ArrayLike) -> str:
        return self._initializer(values, np.float32)

    def ints(self, values: ArrayLike) -> str:
        return self._initializer(values, np.int64)

    def uniform(self, shape: Sequence[int], std: float, mean: float = 0.0) -> str:
        return self.floats(self.weights.uniform(shape, std, mean))

    def reshape(self, value: str, sample_shape: Sequence[int]) -> str:
        # To Reshape, 0 means "as in the input", which keeps the batch symbolic.
        return self.op("Reshape", value, self.ints([0, *sample_shape]))

    def _initializer(self, values: ArrayLike, dtype: DTypeLike) -> str:
        name = f"constant_{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name


def bias(graph: Graph, width: int) -> str:
    return graph.uniform([width], std=0.05)


def norm_scale(graph: Graph, width: int) -> str:
    return graph.uniform([width], std=0.05, mean=1.0)


def embedding(graph: Graph, ids: str, rows: int, width: int) -> str:
    return graph.op("Gather", graph.uniform([rows, width], std=1.0), ids)


def projection(graph: Graph, x: str, fan_in: int, fan_out: int, gain: float = 1.0) -> str:
    """Returns a linear layer without a bias."""
    return graph.op("MatMul", x, graph.floats(graph.weights.filters([fan_out, fan_in], gain).T))


def linear(graph: Graph, x: str, fan_in: int, fan_out: int, gain: float = 1.0) -> str:
    """Returns a linear layer on a sequence."""
    return graph.op("Add", projection(graph, x, fan_in, fan_out, gain), bias(graph, fan_out))


def gemm(graph: Graph, x: str, fan_in: int, fan_out: int, gain: float = 1.0) -> str:
    """Returns a linear layer on a matrix."""
    weight = graph.floats(graph.weights.filters([fan_out, fan_in], gain))
    return graph.op("Gemm", x, weight, bias(graph, fan_out), transB=1)


def conv_batch_norm(
    graph: Graph,
    x: str,
    channels_in: int,
    channels_out: int,
    *,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    gain: float = 1.0,
) -> str:
    x = conv(
        graph, x, channels_in, channels_out, kernel=(kernel, kernel), stride=stride, groups=groups, gain=gain
    )
    return batch_norm(graph, x, channels_out)


def conv(
    graph: Graph,
    x: str,
    channels_in: int,
    channels_out: int,
    *,
    kernel: tuple[int, int],
    stride: int = 1,
    groups: int = 1,
    pad: bool = True,
    gain: float = 1.0,
) -> str:
    weight = graph.floats(graph.weights.filters([channels_out, channels_in // groups, *kernel], gain))
    pads = [side // 2 if pad else 0 for side in kernel] * 2
    return graph.op("Conv", x, weight, kernel_shape=kernel, strides=[stride] * 2, pads=pads, group=groups)


def batch_norm(graph: Graph, x: str, channels: int) -> str:
    scale, shift = norm_scale(graph, channels), bias(graph, channels)
    mean = graph.uniform([channels], std=0.05)
    variance = graph.uniform([channels], std=0.1, mean=1.0)
    return graph.op("BatchNormalization", x, scale, shift, mean, variance)


def classifier(graph: Graph, x: str, channels: int, classes: int, gain: float) -> str:
    return gemm(graph, graph.op("Flatten", graph.op("GlobalAveragePool", x)), channels, classes, gain)
