"""Puts a small graph into the middle of a synthetic model, whose weights and names stand for private ones."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

SECRET = "secret"
# The layers work on three rows of this width, and so leave the graph most of the time.
WIDTH = 8


def buried(small, nodes):
    """Residual layers compute what is added to its first float input. Others follow its first output."""
    model, random = onnx.ModelProto.FromString(small.SerializeToString()), np.random.default_rng(0)
    graph, inner = model.graph, [*model.graph.node]
    entry = next(value for value in graph.input if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT)
    result = graph.output[0]
    del graph.node[:]

    def add(op, *inputs, **attributes):
        name = f"{SECRET}/{len(graph.node)}/{op}"
        graph.node.append(helper.make_node(op, inputs, [name], f"{name}/node", SECRET, **attributes))
        return name

    def constant(array):
        graph.initializer.append(numpy_helper.from_array(array, f"{SECRET}.weight{len(graph.initializer)}"))
        return graph.initializer[-1].name

    def layers(x, count):
        """Takes the tensor's first elements as rows."""
        end = len(graph.node) + count
        flat = add("Reshape", x, constant(np.array([-1])))
        x = add(
            "Reshape",
            add("Slice", flat, *(constant(np.array([each])) for each in (0, 3 * WIDTH))),
            constant(np.array([-1, WIDTH])),
        )
        while len(graph.node) + 5 <= end:
            weights, bias = (
                constant(random.standard_normal(shape, "f") / 8) for shape in ((WIDTH, WIDTH), WIDTH)
            )
            branch = add(
                random.choice(["Tanh", "Sigmoid", "Softsign"]), add("Add", add("MatMul", x, weights), bias)
            )
            x = add("Sub", x, add("Mul", branch, constant(np.float32(random.uniform(0.1, 0.2)))))
        while len(graph.node) < end:
            x = add("Neg", x)
        return x

    fed = f"{SECRET}_input"
    around = nodes - len(inner) - 2
    shift = add("ReduceMean", layers(fed, around // 2), keepdims=0)
    graph.node.append(helper.make_node("Add", [fed, shift], [entry.name]))
    graph.node.extend(inner)
    last = layers(result.name, around - around // 2)
    entry.name, model.doc_string = fed, SECRET
    result.CopyFrom(helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, [3, WIDTH]))
    helper.set_model_props(model, {"author": SECRET})
    return model
