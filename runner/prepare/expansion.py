"""Refuses a small file that would grow out of bounds as it loads."""

import graphlib
import math

import onnx

from fusewatch.db.errors import InputError
from fusewatch.runner.prepare.graphs import all_graphs, all_nodes
from fusewatch.runner.worker.tensors import MAX_TENSOR_BYTES

MAX_NODES = 1_000_000

# A function's domain, name and overload.
_Function = tuple[str, str, str]


def require_bounded(model: onnx.ModelProto, file_name: str) -> None:
    try:
        nodes = _inlined_nodes(model)
    except graphlib.CycleError as error:
        raise InputError(f"In {file_name}, the function {error.args[1][0][1]} calls itself.") from error
    if nodes > MAX_NODES:
        raise InputError(f"With its functions inlined, {file_name} passes the limit of {MAX_NODES:,} nodes.")
    sparse = [tensor for graph in all_graphs(model) for tensor in graph.sparse_initializer]
    if sum(map(_dense_bytes, sparse)) > MAX_TENSOR_BYTES:
        raise InputError(
            f"Made dense, the sparse weights of {file_name} pass the limit of {MAX_TENSOR_BYTES >> 30} GiB."
        )


def _inlined_nodes(model: onnx.ModelProto) -> int:
    calls = {(each.domain, each.name, each.overload): _calls(each) for each in model.functions}
    nodes: dict[_Function, int] = {}
    for function in graphlib.TopologicalSorter(calls).static_order():
        if function in calls:
            nodes[function] = min(sum(nodes.get(called, 1) for called in calls[function]), MAX_NODES + 1)
    return sum(nodes.get(called, 1) for called in _calls(model.graph))


def _calls(body: onnx.GraphProto | onnx.FunctionProto) -> list[_Function]:
    return [(node.domain, node.op_type, node.overload) for node in all_nodes(body)]


def _dense_bytes(sparse: onnx.SparseTensorProto) -> int:
    return math.prod(sparse.dims) * onnx.helper.tensor_dtype_to_np_dtype(sparse.values.data_type).itemsize
