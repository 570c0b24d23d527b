"""Runs graphs through the passes, without the runtime's own optimisation, and through the runtime."""

import copy
import dataclasses

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from fusewatch.runner.fusion.inference import read
from fusewatch.runner.fusion.kernels.library import FORMS, Source, build_library, find_compiler
from fusewatch.runner.fusion.kernels.lowering import lower
from fusewatch.runner.fusion.pipeline import PASSES, run_passes
from fusewatch.runner.models.graphs import forget_declared_shapes
from fusewatch.runner.worker.onnx_runtime import output_types

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n'


def always_ours(products):
    """A choice that does not depend on the CPU that runs the tests."""
    return ()


def parse(text):
    return onnx.parser.parse_model(text if text.lstrip().startswith("<") else HEADER + text)


def typed(proto):
    """The model as the passes get it: the runtime gives the shapes after its own ops, which ONNX cannot."""
    types = {}
    if not all(onnx.defs.has(node.op_type, node.domain) for node in proto.graph.node):
        exposed = copy.deepcopy(proto)
        forget_declared_shapes(exposed)
        inner = {name for node in proto.graph.node for name in node.output} - {""}
        inner -= {value.name for value in proto.graph.output}
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(inner))
        types = output_types(session(exposed))
    return read(copy.deepcopy(proto), types)


def after(text, *only):
    """The model after the named passes, or all of them, and their reports by name."""
    model = typed(parse(text))
    disabled = [each.name for each in PASSES if only and each.name not in only]
    return model, {report.name: report for report in run_passes(model, always_ours, disabled)}


def outline(model):
    """A line for each node. A region shows its steps, an input its name, and a computed value its shape."""

    def shown(value):
        if value.is_graph_input():
            return value.name
        if value.const_value is not None and value.dtype.is_integer():
            return str(value.const_value.numpy().tolist())
        dims = value.shape if value.const_value is not None else value.meta["dims"]
        return "?" if dims is None else f"<{'×'.join(map(str, dims))}>"

    def name(node):
        plans = node.meta.get("matmuls") or [*filter(None, [node.meta.get("region")])]
        ops = (
            " ".join(step.op for step in each.steps if step.op not in ("load", "literal")) for each in plans
        )
        return "".join(f"{{{each}}}" for each in ops) or node.op_type

    return [
        f"{name(node)}({', '.join(shown(value) for value in node.inputs if value)})" for node in model.graph
    ]


def session(model, library=None, threads=1, arena=True):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Or an idle session would keep the cores from the one beside it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_cpu_mem_arena = options.enable_mem_reuse = arena
    if library:
        options.register_custom_ops_library(str(library))
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def usable_forms():
    return [*FORMS][[*FORMS].index(find_compiler().forms[0]) :]


def compiler_for(form):
    return dataclasses.replace(find_compiler(), forms=(form,))


def compiled(models, compiler=None):
    """Models that the passes have run on, as protos, and one library for them all."""
    source = Source()
    for model in models:
        lower(model, source)
        ir.passes.common.NameFixPass()(model)
    return [*map(ir.to_proto, models)], build_library(source.text(), compiler or find_compiler())


def fused_session(text, threads=1, compiler=None):
    (proto,), library = compiled([after(text)[0]], compiler)
    return session(proto, library, threads)


def random_feed(text, **symbols):
    random, feed = np.random.default_rng(0), {}
    for value in parse(text).graph.input:
        tensor = value.type.tensor_type
        shape = [symbols[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        feed[value.name] = np.asarray(
            random.standard_normal(shape), onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
    return feed


def assert_same_results(text, *sizes, threads=1, tolerance=0):
    """The fused graph against the untouched one, for each mapping of symbols to sizes."""
    fused, untouched = fused_session(text, threads), session(parse(text))
    for symbols in sizes or [{}]:
        feed = random_feed(text, **symbols)
        for ours, theirs in zip(fused.run(None, feed), untouched.run(None, feed), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
