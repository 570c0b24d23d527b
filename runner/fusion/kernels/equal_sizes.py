"""The op that refuses a call whose inputs give one symbol two sizes, since the passes took them for equal."""

from collections import defaultdict

import onnx_ir as ir

from fusewatch.runner.fusion.graph import MAX_RANK, dims_of, is_needed, new_value
from fusewatch.runner.fusion.kernels.library import Source, c_array
from fusewatch.runner.fusion.sizes import ZERO

CHECK_SIZES = "CheckSizes"

# The number of one of the graph's inputs, and one of its axes.
Place = tuple[int, int]


def equal_axes(graph: ir.Graph) -> list[tuple[Place, Place]]:
    places = defaultdict(list)
    for number, value in enumerate(graph.inputs):
        shape = dims_of(value) or ()
        for axis, size in enumerate(shape if is_needed(value) and len(shape) <= MAX_RANK else ()):
            if size.symbols:
                places[size].append((number, axis))
    return [(first, other) for first, *others in places.values() for other in others]


def add_size_check(model: ir.Model, pairs: list[tuple[Place, Place]], source: Source) -> None:
    """Adds a node whose result nobody needs. The runtime runs it all the same."""
    numbers = sorted({number for pair in pairs for number, _ in pair})
    own = {number: position for position, number in enumerate(numbers)}
    inputs, result = [model.graph.inputs[number] for number in numbers], new_value(ir.DataType.FLOAT, (ZERO,))
    axes = [f"{{{number}, {own[number]}, {axis}}}" for pair in pairs for number, axis in pair]
    plan = source.define("plan", f"static const EqualSizes @ = {{{len(pairs)}, {c_array('Axis', axes)}}};")
    domain = source.add_kernel(CHECK_SIZES, "run_size_check", plan, inputs, [result])
    model.graph.append(ir.node(CHECK_SIZES, inputs, domain=domain, outputs=[result], name=result.name))
    model.opset_imports[domain] = 1
