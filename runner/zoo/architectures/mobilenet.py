"""MobileNetV2: inverted residual blocks around depthwise convolutions."""

import onnx

from fusewatch.runner.zoo.architectures.graph import RELU_GAIN, Graph, classifier, conv_batch_norm

IMAGE = (3, 128, 128)
CLASSES = 1000
STEM = 32
HEAD = 1280
# Expansion, channels, blocks and first stride of each stage.
STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
# A branch that joins a shortcut adds to its variance, so it has to be the smaller part.
RESIDUAL_GAIN = 0.7


def build() -> onnx.ModelProto:
    graph = Graph("mobilenet")
    x = _relu6(graph, conv_batch_norm(graph, graph.input("image", IMAGE), IMAGE[0], STEM, kernel=3, stride=2))
    channels = STEM
    for expansion, channels_out, blocks, first_stride in STAGES:
        for stride in [first_stride] + [1] * (blocks - 1):
            x = _inverted_residual(graph, x, channels, channels_out, expansion, stride)
            channels = channels_out
    x = _relu6(graph, conv_batch_norm(graph, x, channels, HEAD, kernel=1))
    graph.output("logits", classifier(graph, x, HEAD, CLASSES, gain=4.0), [CLASSES])
    return graph.model


def _inverted_residual(
    graph: Graph, x: str, channels_in: int, channels_out: int, expansion: int, stride: int
) -> str:
    wide = channels_in * expansion
    branch = x if expansion == 1 else _relu6(graph, conv_batch_norm(graph, x, channels_in, wide, kernel=1))
    branch = conv_batch_norm(graph, branch, wide, wide, kernel=3, stride=stride, groups=wide, gain=RELU_GAIN)
    branch = _relu6(graph, branch)
    if stride != 1 or channels_in != channels_out:
        return conv_batch_norm(graph, branch, wide, channels_out, kernel=1, gain=RELU_GAIN)
    return graph.op(
        "Add", x, conv_batch_norm(graph, branch, wide, channels_out, kernel=1, gain=RESIDUAL_GAIN)
    )


def _relu6(graph: Graph, x: str) -> str:
    return graph.op("Clip", x, graph.floats(0.0), graph.floats(6.0))
