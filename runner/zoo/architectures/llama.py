"""A Llama-style decoder reading a prompt: RMSNorm, rotary positions, grouped-query attention and SwiGLU."""

import math
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from fusewatch.runner.zoo.architectures.graph import Graph, embedding, norm_scale, projection

VOCABULARY = 2048
TOKENS = 64
LAYERS = 4
WIDTH = 256
HEADS = 8
KEY_VALUE_HEADS = 2
HEAD_WIDTH = WIDTH // HEADS
FEED_FORWARD = 704
ROTARY_BASE = 10000.0


class _Rotation(NamedTuple):
    cos: str
    sin: str


def build() -> onnx.ModelProto:
    graph = Graph("llama")
    x = embedding(graph, graph.input("input_ids", [TOKENS], TensorProto.INT64), VOCABULARY, WIDTH)
    penalty = _causal_penalty(graph, graph.input("attention_mask", [TOKENS], TensorProto.INT64))
    rotation = _rotation(graph)
    for _ in range(LAYERS):
        x = graph.op("Add", x, _attention(graph, _rms_norm(graph, x), rotation, penalty))
        x = graph.op("Add", x, _swiglu(graph, _rms_norm(graph, x)))
    graph.output("logits", projection(graph, _rms_norm(graph, x), WIDTH, VOCABULARY), [TOKENS, VOCABULARY])
    return graph.model


def _causal_penalty(graph: Graph, attention_mask: str) -> str:
    lowest = np.finfo(np.float32).min
    future = graph.floats(np.triu(np.full((TOKENS, TOKENS), lowest), k=1))
    present = graph.op("Cast", graph.op("Unsqueeze", attention_mask, graph.ints([1, 2])), to=TensorProto.BOOL)
    return graph.op("Where", present, future, graph.floats(lowest))


def _rotation(graph: Graph) -> _Rotation:
    # The graph computes the tables, since NumPy's last bit of a power or a cosine varies with the CPU.
    exponents = np.tile(np.arange(0, HEAD_WIDTH, 2) / -HEAD_WIDTH, 2)
    frequencies = graph.op("Pow", graph.floats(ROTARY_BASE), graph.floats(exponents))
    angles = graph.op("Mul", graph.floats(np.arange(TOKENS).reshape(TOKENS, 1)), frequencies)
    return _Rotation(graph.op("Cos", angles), graph.op("Sin", angles))


def _attention(graph: Graph, x: str, rotation: _Rotation, penalty: str) -> str:
    query = _rotate(graph, _heads(graph, x, HEADS), rotation)
    key = _repeat_heads(graph, _rotate(graph, _heads(graph, x, KEY_VALUE_HEADS), rotation))
    value = _repeat_heads(graph, _heads(graph, x, KEY_VALUE_HEADS))
    scores = graph.op("MatMul", query, graph.op("Transpose", key, perm=[0, 1, 3, 2]))
    scores = graph.op("Div", scores, graph.floats(math.sqrt(HEAD_WIDTH)))
    shares = graph.op("Softmax", graph.op("Add", scores, penalty), axis=-1)
    context = graph.op("Transpose", graph.op("MatMul", shares, value), perm=[0, 2, 1, 3])
    return projection(graph, graph.reshape(context, [TOKENS, WIDTH]), WIDTH, WIDTH)


def _heads(graph: Graph, x: str, count: int) -> str:
    split = graph.reshape(projection(graph, x, WIDTH, count * HEAD_WIDTH), [TOKENS, count, HEAD_WIDTH])
    return graph.op("Transpose", split, perm=[0, 2, 1, 3])


def _rotate(graph: Graph, x: str, rotation: _Rotation) -> str:
    first, second = (
        graph.op("Slice", x, graph.ints([start]), graph.ints([start + HEAD_WIDTH // 2]), graph.ints([3]))
        for start in (0, HEAD_WIDTH // 2)
    )
    turned = graph.op("Concat", graph.op("Neg", second), first, axis=3)
    return graph.op("Add", graph.op("Mul", x, rotation.cos), graph.op("Mul", turned, rotation.sin))


def _repeat_heads(graph: Graph, x: str) -> str:
    repeats = graph.ints([1, 1, HEADS // KEY_VALUE_HEADS, 1, 1])
    repeated = graph.op("Expand", graph.op("Unsqueeze", x, graph.ints([2])), repeats)
    return graph.reshape(repeated, [HEADS, TOKENS, HEAD_WIDTH])


def _swiglu(graph: Graph, x: str) -> str:
    gate = projection(graph, x, WIDTH, FEED_FORWARD)
    gate = graph.op("Mul", gate, graph.op("Sigmoid", gate))
    gated = graph.op("Mul", gate, projection(graph, x, WIDTH, FEED_FORWARD))
    return projection(graph, gated, FEED_FORWARD, WIDTH)


def _rms_norm(graph: Graph, x: str) -> str:
    mean_square = graph.op("ReduceMean", graph.op("Pow", x, graph.floats(2.0)), axes=[-1])
    normal = graph.op("Div", x, graph.op("Sqrt", graph.op("Add", mean_square, graph.floats(1e-5))))
    return graph.op("Mul", norm_scale(graph, WIDTH), normal)
