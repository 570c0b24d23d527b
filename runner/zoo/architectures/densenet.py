"""DenseNet-121: each layer reads all earlier ones, and normalises before it convolves."""

import onnx

from fusewatch.runner.zoo.architectures.graph import (
    RELU_GAIN,
    Graph,
    batch_norm,
    classifier,
    conv,
    conv_batch_norm,
)

IMAGE = (3, 224, 224)
CLASSES = 1000
STEM = 64
GROWTH = 32
BOTTLENECK = 4 * GROWTH
BLOCKS = (6, 12, 24, 16)


def build() -> onnx.ModelProto:
    graph = Graph("densenet121")
    x = conv_batch_norm(graph, graph.input("image", IMAGE), IMAGE[0], STEM, kernel=7, stride=2)
    x = graph.op("MaxPool", graph.op("Relu", x), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = STEM
    for number, layers in enumerate(BLOCKS):
        if number:
            x = _norm_relu_conv(graph, x, channels, channels // 2, kernel=1)
            x, channels = graph.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]), channels // 2
        features = [x]
        for _ in range(layers):
            narrow = _norm_relu_conv(graph, x, channels, BOTTLENECK, kernel=1)
            features.append(_norm_relu_conv(graph, narrow, BOTTLENECK, GROWTH, kernel=3))
            x, channels = graph.op("Concat", *features, axis=1), channels + GROWTH
    x = graph.op("Relu", batch_norm(graph, x, channels))
    graph.output("logits", classifier(graph, x, channels, CLASSES, gain=2.0), [CLASSES])
    return graph.model


def _norm_relu_conv(graph: Graph, x: str, channels_in: int, channels_out: int, kernel: int) -> str:
    x = graph.op("Relu", batch_norm(graph, x, channels_in))
    return conv(graph, x, channels_in, channels_out, kernel=(kernel, kernel), gain=RELU_GAIN)
