"""Inception-v3: parallel branches of small and factorised convolutions, joined by concatenation."""

from typing import NamedTuple

import onnx

from fusewatch.runner.zoo.architectures.graph import Graph, batch_norm, classifier, conv

IMAGE = (3, 299, 299)
CLASSES = 1000
# Pooling raises the variance, so less than a ReLU's full gain keeps it level.
GAIN = 1.6
ONE, THREE, FIVE = (1, 1), (3, 3), (5, 5)
ROW, COLUMN = (1, 7), (7, 1)


class _Features(NamedTuple):
    graph: Graph
    value: str
    channels: int

    def conv(self, channels: int, kernel: tuple[int, int], stride: int = 1, pad: bool = True) -> "_Features":
        graph = self.graph
        x = conv(graph, self.value, self.channels, channels, kernel=kernel, stride=stride, pad=pad, gain=GAIN)
        return _Features(graph, graph.op("Relu", batch_norm(graph, x, channels)), channels)

    def halving_conv(self, channels: int) -> "_Features":
        return self.conv(channels, THREE, stride=2, pad=False)

    def max_pool(self) -> "_Features":
        return self._replace(value=self.graph.op("MaxPool", self.value, kernel_shape=THREE, strides=[2, 2]))

    def average_pool(self) -> "_Features":
        x = self.graph.op("AveragePool", self.value, kernel_shape=THREE, pads=[1] * 4, count_include_pad=1)
        return self._replace(value=x)


def build() -> onnx.ModelProto:
    graph = Graph("inception-v3")
    x = _Features(graph, graph.input("image", IMAGE), IMAGE[0])
    x = x.halving_conv(32).conv(32, THREE, pad=False).conv(64, THREE).max_pool()
    x = x.conv(80, ONE).conv(192, THREE, pad=False).max_pool()
    for pooled in (32, 64, 64):
        x = _joined(
            x.conv(64, ONE),
            x.conv(48, ONE).conv(64, FIVE),
            x.conv(64, ONE).conv(96, THREE).conv(96, THREE),
            x.average_pool().conv(pooled, ONE),
        )
    x = _joined(x.halving_conv(384), x.conv(64, ONE).conv(96, THREE).halving_conv(96), x.max_pool())
    for width in (128, 160, 160, 192):
        x = _joined(
            x.conv(192, ONE),
            x.conv(width, ONE).conv(width, ROW).conv(192, COLUMN),
            x.conv(width, ONE).conv(width, COLUMN).conv(width, ROW).conv(width, COLUMN).conv(192, ROW),
            x.average_pool().conv(192, ONE),
        )
    x = _joined(
        x.conv(192, ONE).halving_conv(320),
        x.conv(192, ONE).conv(192, ROW).conv(192, COLUMN).halving_conv(192),
        x.max_pool(),
    )
    for _ in range(2):
        x = _joined(
            x.conv(320, ONE),
            _forked(x.conv(384, ONE)),
            _forked(x.conv(448, ONE).conv(384, THREE)),
            x.average_pool().conv(192, ONE),
        )
    graph.output("logits", classifier(graph, x.value, x.channels, CLASSES, gain=2.0), [CLASSES])
    return graph.model


def _forked(x: _Features) -> _Features:
    return _joined(x.conv(384, (1, 3)), x.conv(384, (3, 1)))


def _joined(*branches: _Features) -> _Features:
    graph = branches[0].graph
    value = graph.op("Concat", *(branch.value for branch in branches), axis=1)
    return _Features(graph, value, sum(branch.channels for branch in branches))
