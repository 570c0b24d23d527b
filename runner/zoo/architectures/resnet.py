"""ResNet-18 at half its width."""

import onnx

from fusewatch.runner.zoo.architectures.graph import RELU_GAIN, Graph, classifier, conv_batch_norm

IMAGE = (3, 128, 128)
CLASSES = 1000
STEM = 32
# Channels and stride of each block.
BLOCKS = ((32, 1), (32, 1), (64, 2), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1))


def build() -> onnx.ModelProto:
    graph = Graph("resnet")
    x = graph.op(
        "Relu", conv_batch_norm(graph, graph.input("image", IMAGE), IMAGE[0], STEM, kernel=7, stride=2)
    )
    x = graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = STEM
    for channels_out, stride in BLOCKS:
        x = _basic_block(graph, x, channels, channels_out, stride)
        channels = channels_out
    graph.output("logits", classifier(graph, x, channels, CLASSES, gain=4.0), [CLASSES])
    return graph.model


def _basic_block(graph: Graph, x: str, channels_in: int, channels_out: int, stride: int) -> str:
    branch = graph.op("Relu", conv_batch_norm(graph, x, channels_in, channels_out, kernel=3, stride=stride))
    branch = conv_batch_norm(graph, branch, channels_out, channels_out, kernel=3, gain=RELU_GAIN)
    if stride != 1:
        x = conv_batch_norm(graph, x, channels_in, channels_out, kernel=1, stride=stride)
    return graph.op("Relu", graph.op("Add", branch, x))
