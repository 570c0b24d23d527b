"""TF32 is emulated: the graph rounds the factors of each product to 10 bits of mantissa."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node

from fusewatch.runner.accuracy.tolerance import Limits, check_outputs
from fusewatch.runner.config.schema import Feeding, Tolerance
from fusewatch.runner.prepare.inputs import Feeder
from fusewatch.runner.zoo.architectures import build

PRODUCTS = ("MatMul", "Gemm", "Conv")


def rounded(model, bits):
    """Veltkamp's splitting leaves a float's leading bits."""
    graph, nodes = (copy := onnx.ModelProto.FromString(model.SerializeToString())).graph, []
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(2 ** (23 - bits) + 1), "splitter"))
    for node in graph.node:
        for place in range(2 if node.op_type in PRODUCTS else 0):
            large, rest, short = (f"{node.output[0]}/{place}/{step}" for step in range(3))
            nodes += [
                make_node("Mul", [node.input[place], "splitter"], [large]),
                make_node("Sub", [large, node.input[place]], [rest]),
                make_node("Sub", [large, rest], [short]),
            ]
            node.input[place] = short
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    return copy


def outputs(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return {each.name: got for each, got in zip(session.get_outputs(), session.run(None, feed), strict=True)}


@pytest.mark.parametrize("name", ["bert", "llama", "resnet"])
def test_the_limits_of_tf32_take_its_rounding_and_no_more(name):
    model = build(name)
    feeder = Feeder(model.graph, Feeding(), {})
    feed = feeder.packed(feeder.timed(None, None, {}).items)
    wanted, in_tf32 = outputs(model, feed), outputs(rounded(model, 10), feed)
    fp32 = Limits("fp32", Tolerance(), fine_outputs=frozenset(wanted))

    def passes(got, limits):
        return all(each.passed for each in check_outputs(got, wanted, limits))

    assert not passes(in_tf32, fp32)
    assert passes(in_tf32, fp32.with_tf32())
    # Factors with the mantissa of bf16, and a scale that is off by 2%.
    assert not passes(outputs(rounded(model, 7), feed), fp32.with_tf32())
    assert not passes({key: np.float32(1.02) * got for key, got in in_tf32.items()}, fp32.with_tf32())
