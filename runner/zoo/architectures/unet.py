"""U-Net for segmentation: an encoder and a decoder, joined at every resolution."""

import onnx

from fusewatch.runner.zoo.architectures.graph import RELU_GAIN, Graph, bias, conv_batch_norm

IMAGE = (3, 64, 64)
CLASSES = 4
LEVELS = (16, 32, 64)
BOTTOM = 128


def build() -> onnx.ModelProto:
    graph = Graph("unet")
    x, channels = graph.input("image", IMAGE), IMAGE[0]
    skips = []
    for width in LEVELS:
        skips.append(_double_conv(graph, x, channels, width))
        x, channels = graph.op("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2]), width
    x, channels = _double_conv(graph, x, channels, BOTTOM), BOTTOM
    for width in reversed(LEVELS):
        x = graph.op("Concat", skips.pop(), _upsample(graph, x, channels, width), axis=1)
        x, channels = _double_conv(graph, x, 2 * width, width), width
    weight = graph.floats(graph.weights.filters([CLASSES, channels, 1, 1], RELU_GAIN))
    logits = graph.op("Conv", x, weight, bias(graph, CLASSES), kernel_shape=[1, 1])
    graph.output("logits", logits, [CLASSES, *IMAGE[1:]])
    return graph.model


def _double_conv(graph: Graph, x: str, channels_in: int, channels_out: int) -> str:
    x = graph.op("Relu", conv_batch_norm(graph, x, channels_in, channels_out, kernel=3, gain=1.4))
    return graph.op("Relu", conv_batch_norm(graph, x, channels_out, channels_out, kernel=3, gain=RELU_GAIN))


def _upsample(graph: Graph, x: str, channels_in: int, channels_out: int) -> str:
    # An output pixel sees one of the four taps, hence twice the gain.
    filters = graph.weights.filters([channels_out, channels_in, 2, 2], gain=2.0)
    weight = graph.floats(filters.swapaxes(0, 1))
    return graph.op(
        "ConvTranspose", x, weight, bias(graph, channels_out), kernel_shape=[2, 2], strides=[2, 2]
    )
