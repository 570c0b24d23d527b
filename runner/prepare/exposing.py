"""Makes a graph's inner tensors visible."""

from pathlib import Path

import onnx

from fusewatch.runner.prepare.graphs import forget_declared_shapes, unlist_weights
from fusewatch.runner.prepare.model_files import read_model, stage


def expose_tensors(graph: Path, exposed: Path) -> dict[str, str]:
    """Writes a copy in which every tensor is an output. Returns, in order, each one's name and op."""
    model = read_model(graph)
    if exposed.parent != graph.parent:
        stage(graph, model, exposed.parent)
    # The runtime saves such a graph with folded weights that it has not listed, and then refuses it.
    unlist_weights(model)
    forget_declared_shapes(model)
    producers = {name: node.op_type for node in model.graph.node for name in node.output if name}
    outputs = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in producers if name not in outputs)
    exposed.write_bytes(model.SerializeToString())
    return producers
