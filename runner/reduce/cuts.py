"""A part of a graph with the tensors that feed it, and ways to make it smaller. No name is the user's."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx_ir.passes import common

from fusewatch.db.errors import InputError
from fusewatch.runner.models.files import read_model
from fusewatch.runner.models.graphs import Declared, declared_shape, fed_inputs, nodes_as_written, subgraphs
from fusewatch.runner.models.ir_models import to_ir
from fusewatch.runner.worker.tensors import Tensors

# An integer constant of up to this many elements may be a shape, axes or pads.
MAX_SHAPE_ELEMENTS = 16
# All inputs of these but the first are such.
_SHAPED = ("Reshape", "Slice", "Squeeze", "Unsqueeze", "Expand", "Pad", "Tile", "Split", "Resize", "Col2Im")
# Protobuf holds 2 GiB.
MAX_INLINE_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class Step:
    """A node, with all that it and its subgraphs read from outside."""

    node: onnx.NodeProto
    reads: tuple[str, ...]

    @property
    def writes(self) -> list[str]:
        return [*filter(None, self.node.output)]


@dataclass(frozen=True)
class Cut:
    steps: tuple[Step, ...]
    # The values of its inputs and constants, and once it has been evaluated those of the tensors between.
    values: Tensors
    # Where a cut runs through one of these, it is stored in the model. Any other tensor becomes an input.
    constants: frozenset[str]
    # The tensors that hold trained weights or stored inputs, or are computed from them.
    private: frozenset[str]
    # The outputs of the whole model, and all tensors that it used.
    results: frozenset[str]
    used: frozenset[str]
    opsets: tuple[tuple[str, int], ...]
    ir_version: int
    # The shapes with free dimensions. Without any, the cut is pinned.
    free_shapes: Mapping[str, Declared] = field(default_factory=dict)

    @cached_property
    def leaves(self) -> list[str]:
        written = {name for step in self.steps for name in step.writes}
        return [*dict.fromkeys(name for step in self.steps for name in step.reads if name not in written)]

    @cached_property
    def outputs(self) -> list[str]:
        read = {name for step in self.steps for name in step.reads} - self.results
        return [name for step in self.steps for name in step.writes if name in self.used and name not in read]

    @property
    def feed(self) -> Tensors:
        return {name: self.values[name] for name in self.leaves if name not in self.constants}

    @property
    def can_be_fed(self) -> bool:
        return bool(self.outputs) and all(name in self.values for name in self.leaves)

    @property
    def is_free(self) -> bool:
        return any(name in self.free_shapes for name in self.feed)

    @property
    def elements(self) -> int:
        return sum(self.values[name].size for name in self.leaves)

    def keeping(self, steps: Collection[Step]) -> "Cut":
        return replace(self, steps=tuple(step for step in self.steps if step in steps))

    def pinned(self) -> "Cut":
        return replace(self, free_shapes={})

    def with_leaves(self, changed: Tensors) -> "Cut":
        """Returns it with other values, none of them private. It must be evaluated before it is cut again."""
        return replace(self, values={**self.values, **changed}, private=self.private - changed.keys())

    def with_sizes(self, resized: Callable[[int], int]) -> "Cut":
        """Returns it with a corner of each input and constant, and with its shape constants to match."""

        def corner(name: str) -> NDArray[Any]:
            value = self.values[name]
            if name in self.constants and is_shape_like(value):
                return np.array([resized(int(size)) for size in value.flat], value.dtype).reshape(value.shape)
            return np.array(value[tuple(slice(resized(size)) for size in value.shape)])

        return replace(self, values={name: corner(name) for name in self.leaves})

    def bypassing(self, step: Step) -> "Cut | None":
        """Returns it without the node, whose users read one of its inputs instead."""
        result = self.values.get(step.writes[0])
        if result is None or step.writes[0] in self.outputs:
            return None
        variables = (name for name in step.reads if name in self.values and name not in self.constants)
        alike = (
            name
            for name in variables
            if (self.values[name].shape, self.values[name].dtype) == (result.shape, result.dtype)
        )
        if (source := next(alike, None)) is None:
            return None
        others = (each.node for each in self.steps if each is not step)
        return replace(
            self,
            steps=tuple(
                _step(node, lambda name: source if name == step.writes[0] else name) for node in others
            ),
        )

    def as_standard_onnx(self) -> list["Cut"]:
        """Returns it at the first opset that has all its ops, if any does. The runtime has some earlier."""
        for opset in range(dict(self.opsets).get("", 1), onnx.defs.onnx_opset_version()):
            if all(not step.node.domain and onnx.defs.has(step.node.op_type, opset) for step in self.steps):
                return [replace(self, opsets=(("", opset),), ir_version=max(self.ir_version, 8))]
        return []

    def evaluated(self, values: Tensors, free_shapes: Mapping[str, Declared]) -> "Cut":
        """Returns it with the values of the tensors between its nodes, so that it can be cut anywhere."""
        constants, private = (set(each).intersection(self.leaves) for each in (self.constants, self.private))
        for step in self.steps:
            asks_shape = step.node.op_type in ("Shape", "Size")
            if (constants.issuperset(step.reads) and step.reads) or (asks_shape and not self.is_free):
                constants.update(step.writes)
            if (not asks_shape and private.intersection(step.reads)) or holds_weights(step.node):
                private.update(step.writes)
        return replace(
            self,
            values=values | {name: self.values[name] for name in self.leaves},
            constants=frozenset(constants),
            private=frozenset(private),
            free_shapes={**free_shapes, **self.free_shapes},
        )

    def cone(self, tensor: str) -> Iterator[Step]:
        """Yields the nodes that compute the tensor, the nearest first."""
        producers = {name: step for step in self.steps for name in step.writes}
        pending, seen = [tensor], set[Step]()
        for name in pending:
            if (step := producers.get(name)) and step not in seen:
                seen.add(step)
                pending += step.reads
                yield step

    def renumbered(self) -> "Cut":
        """Returns it with names that are easy to read: x1 for an input, c1 a constant, and y1 an output."""
        kinds = (
            dict.fromkeys(self.leaves, "c") | dict.fromkeys(self.feed, "x") | dict.fromkeys(self.outputs, "y")
        )
        counters = {kind: itertools.count(1) for kind in "cxyt"}
        names: dict[str, str] = {}

        def new(name: str) -> str:
            if name not in names:
                kind = kinds.get(name, "t")
                names[name] = f"{kind}{next(counters[kind])}"
            return names[name]

        steps = tuple(_step(step.node, new) for step in self.steps)

        def renamed(old: Iterable[str]) -> frozenset[str]:
            return frozenset(names[name] for name in old if name in names)

        return replace(
            self,
            steps=steps,
            values={names[name]: value for name, value in self.values.items() if name in names},
            free_shapes={names[name]: shape for name, shape in self.free_shapes.items() if name in names},
            constants=renamed(self.constants),
            private=renamed(self.private),
            results=renamed(self.results),
            used=renamed(self.used),
        )

    def model(self, exposing: Sequence[str] = ()) -> onnx.ModelProto:
        """Builds the model. With `exposing`, those tensors are its outputs."""

        def declared(name: str, is_input: bool) -> onnx.ValueInfoProto:
            if (value := self.values.get(name)) is None or (exposing and not is_input):
                return onnx.ValueInfoProto(name=name)
            # An output's sizes are left open, since they change with those of the inputs.
            shape: Declared = [*value.shape] if is_input else [None] * value.ndim
            if is_input and len(free := self.free_shapes.get(name, ())) == value.ndim:
                shape = [
                    own if isinstance(dim, int) else dim for own, dim in zip(value.shape, free, strict=True)
                ]
            return helper.make_tensor_value_info(name, _element_type(value), shape)

        graph = helper.make_graph(
            [step.node for step in self.steps],
            "reduced",
            [declared(name, is_input=True) for name in self.feed],
            [declared(name, is_input=False) for name in exposing or self.outputs],
            [
                numpy_helper.from_array(self.values[name], name)
                for name in self.leaves
                if name in self.constants
            ],
        )
        domains = {"", *(node.domain for step in self.steps for node in nested(step.node))}
        opsets = [helper.make_opsetid(*each) for each in self.opsets if each[0] in domains]
        return helper.make_model(graph, ir_version=self.ir_version, opset_imports=opsets)

    def save(self, path: Path, exposing: Sequence[str] = ()) -> None:
        is_large = (
            sum(self.values[name].nbytes for name in self.constants.intersection(self.leaves))
            > MAX_INLINE_BYTES
        )
        onnx.save(self.model(exposing), path, save_as_external_data=is_large, location=f"{path.stem}.data")


def read_cut(path: Path, inputs: Tensors, stored: Collection[str]) -> tuple[Cut, dict[str, str]]:
    """Reads a whole model, and says what became of each name. `stored` are the inputs that the user gave."""
    proto = read_model(path)
    for each in (*proto.opset_import, *nodes_as_written(proto)):
        each.domain = "" if each.domain == "ai.onnx" else each.domain
    model = to_ir(
        onnx.inliner.inline_local_functions(proto, convert_version=True) if proto.functions else proto,
        path.parent,
    )
    # A constant that a subgraph gives as its output would not be lifted.
    for graph in model.graph.subgraphs():
        for place, value in enumerate([*graph.outputs]):
            if (producer := value.producer()) is None or producer.op_type == "Constant":
                graph.append(copy := ir.node("Identity", [value]))
                graph.outputs[place], copy.outputs[0].type = copy.outputs[0], value.type
    common.NameFixPass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.LiftSubgraphInitializersToMainGraphPass()(model)
    model.graph.sort()
    names: dict[str, str] = {}
    symbols: dict[int | str | None, str] = {}

    def new(name: str | None) -> str:
        return names.setdefault(name or "", f"t{len(names)}")

    weights = {
        new(name): _array(value.const_value)
        for name, value in model.graph.initializers.items()
        if value.const_value
    }
    shapes = {value.name: declared_shape(value) for value in fed_inputs(proto.graph)}
    for name in shapes.keys() - inputs.keys():
        raise InputError(f"Input {name!r} is a sequence or a map, and only models of tensors can be reduced.")
    free_shapes: dict[str, Declared] = {
        new(name): [
            symbols.setdefault(dim, f"n{len(symbols)}") if isinstance(dim, str) else dim for dim in shape
        ]
        for name, shape in shapes.items()
        if shape and not all(isinstance(dim, int) for dim in shape)
    }
    steps = tuple(_step(ir.serde.serialize_node(node), new) for node in model.graph)
    results = frozenset(new(value.name) for value in model.graph.outputs)
    sizes = _shape_tensors(steps)
    learnt = (
        name
        for name, value in weights.items()
        if not (is_plain(value) or (name in sizes and is_shape_like(value)))
    )
    cut = Cut(
        steps,
        values=weights | {new(name): value for name, value in inputs.items()},
        constants=frozenset(weights),
        private=frozenset([*learnt, *map(new, stored)]),
        results=results,
        used=results.union(*(step.reads for step in steps)),
        opsets=tuple(model.opset_imports.items()),
        ir_version=model.ir_version,
        free_shapes=free_shapes,
    )
    return cut, names


def is_shape_like(value: NDArray[Any]) -> bool:
    return value.dtype in (np.int64, np.int32) and value.ndim < 2 and 0 < value.size <= MAX_SHAPE_ELEMENTS


def is_plain(constant: NDArray[Any]) -> bool:
    """Tells whether it is part of how the graph is written: one number, or a few round factors."""
    if not constant.size or constant.dtype.kind == "U":
        return not constant.size
    if (constant == constant.flat[0]).all():
        return True
    is_short = constant.dtype.kind == "f" and constant.size <= MAX_SHAPE_ELEMENTS
    return is_short and np.array_equal(constant, rounded(constant))


def _shape_tensors(steps: Sequence[Step]) -> set[str]:
    """Returns the tensors from which shapes, axes and pads are computed."""
    found = set[str]()
    for node in reversed([node for step in steps for node in nested(step.node)]):
        if node.op_type == "ConstantOfShape" or (
            found.intersection(node.output) and node.op_type not in ("Shape", "Size")
        ):
            found.update(node.input)
        elif node.op_type in _SHAPED or node.op_type.startswith("Reduce"):
            found.update(node.input[1:])
    return found


def rounded(value: NDArray[Any]) -> NDArray[Any]:
    """Keeps two significant digits of each number."""
    with np.errstate(over="ignore"):
        return (
            np.array([float(f"{float(each):.2g}") for each in value.flat])
            .astype(value.dtype)
            .reshape(value.shape)
        )


def holds_weights(node: onnx.NodeProto) -> bool:
    """Tells whether what was learnt lies in attributes, as in a tree ensemble or a vocabulary."""
    return any(
        each.domain == "ai.onnx.ml"
        or any(
            len(own.floats) + len(own.ints) > 4 * MAX_SHAPE_ELEMENTS
            or (own.strings and own.name != "activations")
            or (own.HasField("t") and math.prod(own.t.dims) > 1)
            or own.HasField("sparse_tensor")
            for own in each.attribute
        )
        for each in nested(node)
    )


def nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from nested(inner)


def _array(tensor: ir.TensorProtocol) -> NDArray[Any]:
    if tensor.dtype != ir.DataType.STRING:
        return tensor.numpy()
    texts = [each.decode(errors="replace") for each in tensor.numpy().flat]
    return np.array(texts, str).reshape(tensor.shape.numpy())


def _element_type(value: NDArray[Any]) -> int:
    return (
        onnx.TensorProto.STRING if value.dtype.kind == "U" else helper.np_dtype_to_tensor_dtype(value.dtype)
    )


def _step(source: onnx.NodeProto, new: Callable[[str], str]) -> Step:
    """Copies a node with other names for its tensors, and with no other name or note."""
    node = onnx.NodeProto.FromString(source.SerializeToString())
    read, local = [], set[str]()
    for each in nested(node):
        for text in ("name", "doc_string", "metadata_props", "device_configurations"):
            each.ClearField(text)
        for tensors in (each.input, each.output):
            tensors[:] = [name and new(name) for name in tensors]
        read += each.input
        local.update(() if each is node else each.output)
        for attribute in each.attribute:
            attribute.ClearField("doc_string")
            if attribute.HasField("tp"):
                _forget_dims(attribute.tp)
            if attribute.HasField("t"):
                attribute.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(attribute.t)))
        for graph in subgraphs(each):
            inputs, outputs = (
                [_bare(value, new(value.name)) for value in own] for own in (graph.input, graph.output)
            )
            for part in (
                "doc_string",
                "metadata_props",
                "value_info",
                "quantization_annotation",
                "input",
                "output",
            ):
                graph.ClearField(part)
            graph.name = "body"
            graph.input.extend(inputs)
            graph.output.extend(outputs)
            local.update(value.name for value in inputs)
            read += (value.name for value in outputs)
    return Step(node, tuple(name for name in dict.fromkeys(read) if name and name not in local))


def _bare(value: onnx.ValueInfoProto, name: str) -> onnx.ValueInfoProto:
    bare = onnx.ValueInfoProto(name=name, type=value.type if value.HasField("type") else None)
    if bare.HasField("type"):
        _forget_dims(bare.type)
    return bare


def _forget_dims(kind: onnx.TypeProto) -> None:
    kind.ClearField("denotation")
    if kind.HasField("tensor_type"):
        for dim in kind.tensor_type.shape.dim:
            dim.Clear()
    for holder, part in (
        ("sequence_type", "elem_type"),
        ("optional_type", "elem_type"),
        ("map_type", "value_type"),
    ):
        if kind.HasField(holder):
            _forget_dims(getattr(getattr(kind, holder), part))
