"""Walks a model's graphs, and makes the small edits that several readers need."""

from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner

from fusewatch.runner.prepare.declared import fed_inputs


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g
        yield from attribute.graphs


def all_nodes(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in body.node:
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    for node in nodes_as_written(model):
        yield from subgraphs(node)


def nodes_as_written(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those of a function come once, however often it is called."""
    bodies: Iterable[onnx.GraphProto | onnx.FunctionProto] = (model.graph, *model.functions)
    for body in bodies:
        yield from all_nodes(body)


def inlined_graph(model: onnx.ModelProto) -> onnx.GraphProto:
    """The graph with what its functions do in plain sight."""
    return (onnx.inliner.inline_local_functions(model) if model.functions else model).graph


def unlist_weights(model: onnx.ModelProto) -> None:
    """Until IR version 4 every weight had to be listed as an input, which keeps it from being folded."""
    if model.ir_version < 4:
        model.ir_version = 4
        for graph in all_graphs(model):
            inputs = fed_inputs(graph)
            del graph.input[:]
            graph.input.extend(inputs)


def forget_declared_shapes(model: onnx.ModelProto) -> None:
    """Only those of the inputs are checked when a model runs. The others are often stale, or share a symbol
    by accident, and inference would believe them."""
    inputs = {value.name for value in model.graph.input}
    for graph in all_graphs(model):
        for value in (*graph.value_info, *graph.output):
            if value.type.HasField("tensor_type") and value.name not in inputs:
                value.type.tensor_type.ClearField("shape")
