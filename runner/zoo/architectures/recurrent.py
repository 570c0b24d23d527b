"""Word language models: an embedding, stacked LSTM or GRU layers, and a projection onto the vocabulary."""

import onnx
from onnx import TensorProto

from fusewatch.runner.zoo.architectures.graph import Graph, embedding, linear

VOCABULARY = 4096
TOKENS = 35
LAYERS = 2
WIDTH = 256
# Gates shrink the state well below 1, so the layers that read it scale it up again.
STATE_GAIN = 3.0


def build_lstm() -> onnx.ModelProto:
    return _language_model("LSTM", gates=4)


def build_gru() -> onnx.ModelProto:
    return _language_model("GRU", gates=3, linear_before_reset=1)


def _language_model(op_type: str, gates: int, **attributes: int) -> onnx.ModelProto:
    graph = Graph(op_type.lower())
    x = embedding(graph, graph.input("input_ids", [TOKENS], TensorProto.INT64), VOCABULARY, WIDTH)
    # The runtime's CPU kernels take time as the first axis.
    x = graph.op("Transpose", x, perm=[1, 0, 2])
    for gain in [1.0] + [STATE_GAIN] * (LAYERS - 1):
        weight = graph.floats(graph.weights.filters([gates * WIDTH, WIDTH], gain)[None])
        recurrence = graph.floats(graph.weights.filters([gates * WIDTH, WIDTH])[None])
        biases = graph.uniform([1, 2 * gates * WIDTH], std=0.05)
        states = graph.op(op_type, x, weight, recurrence, biases, hidden_size=WIDTH, **attributes)
        x = graph.op("Squeeze", states, graph.ints([1]))
    x = graph.op("Transpose", x, perm=[1, 0, 2])
    graph.output("logits", linear(graph, x, WIDTH, VOCABULARY, STATE_GAIN), [TOKENS, VOCABULARY])
    return graph.model
