"""A BERT encoder of BERT-Mini's size, with LayerNorm and Gelu spelled out for the runtime to find."""

import math

import onnx
from onnx import TensorProto

from fusewatch.runner.zoo.architectures.graph import Graph, bias, embedding, linear, norm_scale

VOCABULARY = 4096
TOKENS = 64
LAYERS = 4
WIDTH = 256
HEADS = 4
HEAD_WIDTH = WIDTH // HEADS
FEED_FORWARD = 1024


def build() -> onnx.ModelProto:
    graph = Graph("bert")
    input_ids = graph.input("input_ids", [TOKENS], TensorProto.INT64)
    attention_mask = graph.input("attention_mask", [TOKENS], TensorProto.INT64)
    token_type_ids = graph.input("token_type_ids", [TOKENS], TensorProto.INT64)

    x = _embeddings(graph, input_ids, token_type_ids)
    penalty = _padding_penalty(graph, attention_mask)
    for _ in range(LAYERS):
        x = _layer_norm(graph, graph.op("Add", _attention(graph, x, penalty), x))
        x = _layer_norm(graph, graph.op("Add", _feed_forward(graph, x), x))
    graph.output("last_hidden_state", x, [TOKENS, WIDTH])
    return graph.model


def _embeddings(graph: Graph, input_ids: str, token_type_ids: str) -> str:
    words = embedding(graph, input_ids, VOCABULARY, WIDTH)
    positions = embedding(graph, graph.ints([list(range(TOKENS))]), TOKENS, WIDTH)
    token_types = embedding(graph, token_type_ids, 2, WIDTH)
    return _layer_norm(graph, graph.op("Add", graph.op("Add", words, positions), token_types))


def _padding_penalty(graph: Graph, attention_mask: str) -> str:
    mask = graph.op("Unsqueeze", graph.op("Unsqueeze", attention_mask, graph.ints([1])), graph.ints([2]))
    padding = graph.op("Sub", graph.floats(1.0), graph.op("Cast", mask, to=TensorProto.FLOAT))
    return graph.op("Mul", padding, graph.floats(-10000.0))


def _attention(graph: Graph, x: str, penalty: str) -> str:
    def heads(perm: list[int]) -> str:
        split = graph.reshape(linear(graph, x, WIDTH, WIDTH), [0, HEADS, HEAD_WIDTH])
        return graph.op("Transpose", split, perm=perm)

    query, key, value = heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), heads([0, 2, 1, 3])
    scores = graph.op("Div", graph.op("MatMul", query, key), graph.floats(math.sqrt(HEAD_WIDTH)))
    shares = graph.op("Softmax", graph.op("Add", scores, penalty), axis=3)
    context = graph.op("Transpose", graph.op("MatMul", shares, value), perm=[0, 2, 1, 3])
    return linear(graph, graph.reshape(context, [0, WIDTH]), WIDTH, WIDTH, gain=0.5)


def _feed_forward(graph: Graph, x: str) -> str:
    return linear(graph, _gelu(graph, linear(graph, x, WIDTH, FEED_FORWARD)), FEED_FORWARD, WIDTH)


def _gelu(graph: Graph, x: str) -> str:
    erf = graph.op("Erf", graph.op("Div", x, graph.floats(math.sqrt(2))))
    return graph.op("Mul", graph.op("Mul", x, graph.op("Add", erf, graph.floats(1.0))), graph.floats(0.5))


def _layer_norm(graph: Graph, x: str) -> str:
    centred = graph.op("Sub", x, graph.op("ReduceMean", x, axes=[-1]))
    variance = graph.op("ReduceMean", graph.op("Pow", centred, graph.floats(2.0)), axes=[-1])
    normal = graph.op("Div", centred, graph.op("Sqrt", graph.op("Add", variance, graph.floats(1e-12))))
    return graph.op("Add", graph.op("Mul", normal, norm_scale(graph, WIDTH)), bias(graph, WIDTH))
