"""A small optimiser: it rewrites Pow(x, 0.5) as Sqrt(x), which ONNX Runtime runs much faster."""

import onnx


def optimise(source: str, target: str) -> None:
    model = onnx.load(source)
    constants = {
        tensor.name: onnx.numpy_helper.to_array(tensor).tolist() for tensor in model.graph.initializer
    }
    for node in model.graph.node:
        if node.op_type == "Pow" and constants.get(node.input[1]) == 0.5:
            node.op_type = "Sqrt"
            del node.input[1]
    onnx.save(model, target)
