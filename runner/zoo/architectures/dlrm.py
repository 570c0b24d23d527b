"""DLRM, a click predictor: dense features and embedded categories meet in pairwise dot products."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import onnx
from onnx import TensorProto

from fusewatch.runner.zoo.architectures.graph import RELU_GAIN, Graph, gemm

DENSE_FEATURES = 13
TABLES = 26
TABLE_ROWS = 1000
WIDTH = 64
BOTTOM = (512, 256, WIDTH)
TOP = (1024, 1024, 512, 256)
VECTORS = TABLES + 1
PAIRS = math.comb(VECTORS, 2)


def build() -> onnx.ModelProto:
    graph = Graph("dlrm")
    dense = _mlp(graph, graph.input("dense", [DENSE_FEATURES]), [DENSE_FEATURES, *BOTTOM])
    category_ids = graph.input("category_ids", [TABLES], TensorProto.INT64)
    embedded = [_look_up(graph, category_ids, column) for column in range(TABLES)]
    features = graph.op("Concat", dense, _interaction(graph, [dense, *embedded]), axis=1)
    logit = gemm(graph, _mlp(graph, features, [WIDTH + PAIRS, *TOP]), TOP[-1], 1, RELU_GAIN)
    graph.output("click_probability", graph.op("Sigmoid", logit), [1])
    return graph.model


def _look_up(graph: Graph, category_ids: str, column: int) -> str:
    # The dot product of two such rows has unit variance.
    table = graph.uniform([TABLE_ROWS, WIDTH], std=1 / math.sqrt(math.sqrt(WIDTH)))
    return graph.op("Gather", table, graph.op("Gather", category_ids, graph.ints(column), axis=1))


def _interaction(graph: Graph, vectors: Sequence[str]) -> str:
    stacked = graph.reshape(graph.op("Concat", *vectors, axis=1), [VECTORS, WIDTH])
    products = graph.op("MatMul", stacked, graph.op("Transpose", stacked, perm=[0, 2, 1]))
    below_diagonal = graph.ints(np.flatnonzero(np.tri(VECTORS, k=-1)))
    return graph.op("Gather", graph.op("Flatten", products), below_diagonal, axis=1)


def _mlp(graph: Graph, x: str, widths: Sequence[int]) -> str:
    gain = 1.0
    for fan_in, fan_out in pairwise(widths):
        x = graph.op("Relu", gemm(graph, x, fan_in, fan_out, gain))
        gain = RELU_GAIN
    return x
