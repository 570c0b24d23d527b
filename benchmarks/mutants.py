"""Makes synthetic faults in the zoo's models, and decides which of them count. escapes.py runs this.

Only onnxruntime and NumPy decide. The original and its mutant, both of one precision, run with optimisation
off on 50 synthetic inputs: many batch sizes and lengths, masks padded left and right, token types, and four
spreads of float values.

- Distance is relative, in two measures: RMS error over the original's RMS, and the largest error over its
  largest value. The original's size is taken over all inputs of a spread, as one probability can be near 0.
  Padded positions of left-padded inputs are left out, since nobody reads them.
- Noise, for each measure and spread, is the original's largest distance from itself with optimisation on, and
  from its fp32 source. It is at least 2.5e-4.
- A mutant counts if on some input it moves an output by more than 4 times the noise, and so by more than
  1e-3, or gives another shape or a value that is not finite, or fails to run.
- A mutant that does not load, with optimisation off or on, or crashes the runtime, is left out: any tool
  catches it.

Grading stops at the first input that convicts, so the recorded movement is the least that the mutant can do.
The runtime's fusions undo some faults, such as a wrong exponent in a LayerNorm. Such a graph is still wrong
and counts, but is marked as hidden, since a tool that runs it only with optimisation on cannot see the fault.
"""

import itertools
import math
import multiprocessing
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

INPUTS = 50
MULTIPLE = 4
LEAST_NOISE = 1e-3 / MULTIPLE

PRECISIONS = ("fp32", "fp16", "int8")
# How many mutants of each precision are to count. MiniLM is slow.
QUOTAS = dict.fromkeys(("resnet", "mobilenet", "bert", "llama", "lstm", "gru", "dlrm", "unet"), 22)
QUOTAS["minilm"] = 12
# Where int8 itself moves the outputs by a third, hardly any fault stands out, and the quota is never met.
MOST_TRIES = 60
CONVOLUTIONAL = ("resnet", "mobilenet", "unet")
VOCABULARIES = {"bert": 4096, "llama": 2048, "lstm": 4096, "gru": 4096, "dlrm": 1000, "minilm": 30522}
MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "751bff37182d3f1213fa05d7196b954e230abad9")

BATCHES = (1, 2, 3, 1, 4, 2, 5, 1, 8, 2, 3)
LENGTHS = (16, 7, 33, 128, 2, 64, 12, 1, 48, 24, 200, 5, 96)
PADDINGS = ("none", "right", "left")
SPREADS = ("normal", "unit", "small", "large")
# The batch and length at which a faulty pass might have seen the model.
TRACED_SIZES = ((1, 16), (1, 128), (2, 32))

OTHER_OPS = {
    "Add": ("Sub", "Mul", "Max"),
    "Sub": ("Add",),
    "Mul": ("Add", "Div"),
    "Div": ("Mul",),
    "Pow": ("Mul",),
    "Relu": ("LeakyRelu", "Elu", "Abs", "Softplus", "HardSwish"),
    "Clip": ("Relu", "HardSwish"),
    "Sigmoid": ("HardSigmoid", "Tanh"),
    "Erf": ("Tanh", "Softsign"),
    "Sqrt": ("Abs",),
    "Neg": ("Abs",),
    "Sin": ("Cos",),
    "Cos": ("Sin",),
    "Softmax": ("Hardmax", "LogSoftmax", "Sigmoid"),
    "ReduceMean": ("ReduceSum", "ReduceMax"),
    "MaxPool": ("AveragePool",),
    "GlobalAveragePool": ("GlobalMaxPool",),
}
UNARY_OPS = ("Relu", "HardSwish", "Sigmoid")
RECURRENT_OPS = ("LSTM", "GRU", "DynamicQuantizeLSTM")
BIAS_INPUTS = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "BatchNormalization": 2}
BIAS_INPUTS |= dict.fromkeys(RECURRENT_OPS, 3)
SWAPS = dict.fromkeys(("Sub", "Div", "Pow", "MatMul", "Concat"), (0, 1))
SWAPS |= {"Where": (1, 2), "BatchNormalization": (2, 3), "LSTM": (1, 2), "GRU": (1, 2)}

Tensors = dict[str, np.ndarray]


class Edit(NamedTuple):
    """A mutant's recipe. `node` is a position in the original's graph."""

    kind: str
    node: int
    action: str
    arguments: list[Any]


class Grade(NamedTuple):
    # "moves", "other shape", "fails on some", "fails on all", "within noise", "does not load" or
    # "crashes the runtime".
    outcome: str
    # As a multiple of the noise. None where it is not finite, or nothing could be compared.
    movement: float | None = None
    # The input that convicted it.
    input: int | None = None
    # It counts, but would not with optimisation on.
    hidden: bool = False

    @property
    def counts(self) -> bool:
        return self.input is not None


class Sample(NamedTuple):
    feed: Tensors
    spread: str = "normal"
    # The positions of the outputs that somebody reads.
    read: Any = Ellipsis


def original_file(folder: Path, name: str, precision: str) -> Path:
    """Made once and kept, since recipes refer to its nodes."""
    path = folder / f"{name}-{precision}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        if precision == "fp32":
            model = _source(name)
        else:
            model = converted(onnx.load(original_file(folder, name, "fp32")), name, precision)
        # Recorded shapes would make the runtime refuse some mutants for their notes alone.
        del model.graph.value_info[:]
        onnx.save(model, partial := path.with_suffix(".partial"))
        partial.rename(path)
    return path


def _source(name: str) -> onnx.ModelProto:
    from huggingface_hub import hf_hub_download

    from fusewatch.runner.zoo import architectures

    if name == "minilm":
        return onnx.load(hf_hub_download(*MINILM[:2], revision=MINILM[2]))
    return architectures.build(name)


def converted(model: onnx.ModelProto, name: str, precision: str) -> onnx.ModelProto:
    """Not by Fusewatch's `convert`, so that the mutants stay the same whichever release is judged."""
    import onnx_ir
    from onnxruntime import quantization
    from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16

    with tempfile.TemporaryDirectory() as folder:
        source, merged, result = (Path(folder, f"{stem}.onnx") for stem in ("source", "merged", "result"))
        onnx.save(model, source)
        if precision == "fp16":
            # onnxruntime 1.32 crashes while it optimises these two if their Transposes are in fp16.
            kept = DEFAULT_OP_BLOCK_LIST + (["Transpose"] if name in ("lstm", "gru") else [])
            halved = onnx_ir.from_proto(
                convert_float_to_float16(str(source), keep_io_types=True, op_block_list=kept)
            )
            # The converter puts its casts last.
            halved.graph.sort()
            return onnx_ir.to_proto(halved)
        settings = {"per_channel": True, "reduce_range": True}
        if name in CONVOLUTIONAL:
            quantization.quant_pre_process(source, merged, skip_symbolic_shape=True)
            calibration = _Calibration(make_sample(model, name, np.random.default_rng(0), batch=8).feed)
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(merged, result, calibration, activation_type=unsigned, **settings)
        else:
            quantization.quantize_dynamic(source, result, **settings)
        return onnx.load(result)


class _Calibration:
    def __init__(self, feed: Tensors) -> None:
        self._feeds = [feed]

    def get_next(self) -> Tensors | None:
        return self._feeds.pop() if self._feeds else None


def make_sample(
    model: onnx.ModelProto,
    name: str,
    draw: np.random.Generator,
    batch: int,
    length: int = 16,
    padding: str = "none",
    spread: str = "normal",
) -> Sample:
    feed, read, has_floats = {}, Ellipsis, False
    for each in model.graph.input:
        declared = each.type.tensor_type
        shape = (batch, *(dim.dim_value or length for dim in declared.shape.dim[1:]))
        if declared.elem_type == onnx.TensorProto.FLOAT:
            values = draw.random(shape) if spread == "unit" else draw.standard_normal(shape)
            feed[each.name] = (values * {"small": 0.1, "large": 8}.get(spread, 1)).astype(np.float32)
            has_floats = True
        elif each.name == "attention_mask":
            mask = np.arange(shape[1]) < draw.integers(1, shape[1] + 1, (batch, 1))
            if padding == "left":
                mask = read = mask[:, ::-1]
            feed[each.name] = (mask | (padding == "none")).astype(np.int64, order="C")
        elif each.name == "token_type_ids":
            second_sentence = np.arange(shape[1]) >= draw.integers(1, 2 * shape[1], (batch, 1))
            feed[each.name] = second_sentence.astype(np.int64)
        else:
            feed[each.name] = draw.integers(0, VOCABULARIES[name], shape)
    return Sample(feed, spread if has_floats else "normal", read)


def make_samples(model: onnx.ModelProto, name: str, seed: int) -> list[Sample]:
    draw = np.random.default_rng(seed)
    # The four lengths share no factor, so no combination comes twice.
    plans = zip(*map(itertools.cycle, (BATCHES, LENGTHS, PADDINGS, SPREADS)), strict=False)
    return [make_sample(model, name, draw, *plan) for plan in itertools.islice(plans, INPUTS)]


def load(model: onnx.ModelProto, optimised: bool = False) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _run(session: onnxruntime.InferenceSession, sample: Sample) -> np.ndarray | None:
    """Each of these models has one output."""
    try:
        (output,) = session.run(None, sample.feed)
    except Exception:  # The runtime's errors have no common class.
        return None
    return output


def _rms_and_peak(values: np.ndarray) -> np.ndarray:
    return np.array([math.sqrt(np.square(values, dtype=np.float64).mean()), np.abs(values).max()])


class Examiner:
    """Knows one original's outputs and noise, and grades its mutants."""

    def __init__(self, original: onnx.ModelProto, source: onnx.ModelProto, samples: list[Sample]) -> None:
        plain = load(original)
        self._samples = samples
        self._outputs = [plain.run(None, sample.feed)[0] for sample in samples]
        by_spread = defaultdict(list)
        for sample, output in zip(samples, self._outputs, strict=True):
            by_spread[sample.spread].append(output[sample.read].ravel())
        self._sizes = {spread: _rms_and_peak(np.concatenate(parts)) for spread, parts in by_spread.items()}
        self.noise = {spread: np.full(2, LEAST_NOISE) for spread in by_spread}
        for peer in [load(original, optimised=True)] + ([] if source is original else [load(source)]):
            for number, sample in enumerate(samples):
                distance = self._distance(number, peer.run(None, sample.feed)[0])
                self.noise[sample.spread] = np.maximum(self.noise[sample.spread], distance)
        if not np.isfinite(list(self.noise.values())).all():
            raise ValueError("The original's outputs are not finite, so it has no noise to go by.")

    def grade(self, mutant: onnx.ModelProto) -> Grade:
        """In a forked process, since a wrong graph can take the runtime down."""
        context = multiprocessing.get_context("fork")
        grades = context.SimpleQueue()
        child = context.Process(target=lambda: grades.put(self._grade(mutant)))
        child.start()
        child.join()
        if child.exitcode > 0:
            raise RuntimeError("Grading failed.")
        return Grade("crashes the runtime") if grades.empty() else grades.get()

    def _grade(self, mutant: onnx.ModelProto) -> Grade:
        try:
            plain, optimised = load(mutant), load(mutant, optimised=True)
        except Exception:
            return Grade("does not load")
        grade = self._compare(plain)
        return grade._replace(hidden=grade.counts and not self._compare(optimised).counts)

    def _compare(self, session: onnxruntime.InferenceSession) -> Grade:
        largest = 0.0
        for number, sample in enumerate(self._samples):
            if (output := _run(session, sample)) is None:
                runs = number > 0 or any(_run(session, other) is not None for other in self._samples)
                return Grade("fails on some" if runs else "fails on all", None, number)
            if output.shape != self._outputs[number].shape:
                return Grade("other shape", None, number)
            movement = float((self._distance(number, output) / self.noise[sample.spread]).max())
            if not math.isfinite(movement):
                return Grade("moves", None, number)
            if movement > MULTIPLE:
                return Grade("moves", movement, number)
            largest = max(largest, movement)
        return Grade("within noise", largest)

    def _distance(self, number: int, output: np.ndarray) -> np.ndarray:
        sample = self._samples[number]
        return _rms_and_peak((output - self._outputs[number])[sample.read]) / self._sizes[sample.spread]


def _constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    inline = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return inline | {tensor.name: tensor for tensor in graph.initializer}


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _changed(values: np.ndarray, how: str, by: Any) -> np.ndarray:
    match how:
        case "times":
            result = values * by
        case "plus":
            result = values.astype(np.float64) + by
        case "set to":
            result = np.broadcast_to(by, values.shape)
        case "swap axes":
            result = values.swapaxes(*by).reshape(values.shape)
        case "reverse axis":
            result = np.flip(values, by)
        case "rotate axis":
            # By a quarter, as when gates or heads are packed in another order.
            result = np.roll(values, max(1, values.shape[by] // 4), by)
        case "zero the last along":
            result = values.copy()
            np.moveaxis(result, by, 0)[-1] = 0
        case "repeat the first":
            result = np.full_like(values, values.flat[0])
        case _:
            raise ValueError(f"No such change: {how}")
    limits = np.finfo(values.dtype) if values.dtype.kind == "f" else np.iinfo(values.dtype)
    return np.asarray(np.clip(result, limits.min, limits.max), values.dtype)


def mutate(original: onnx.ModelProto, edit: Edit) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    node = graph.node[edit.node]
    added = itertools.count(1)

    def constant(values: Any) -> str:
        name = f"edit_{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def rewrite(op_type: str, inputs: list[str], **attributes: Any) -> None:
        node.CopyFrom(helper.make_node(op_type, inputs, node.output[:1], node.name, **attributes))

    def detach() -> tuple[str, str]:
        """Gives the node's result another name, so that more nodes can follow it."""
        result, node.output[0] = node.output[0], "edit_result"
        return node.output[0], result

    def follow(op_type: str, inputs: list[str], output: str, **attributes: Any) -> str:
        graph.node.insert(edit.node + next(added), helper.make_node(op_type, inputs, [output], **attributes))
        return output

    match edit.action, *edit.arguments:
        case "becomes", op_type if op_type in UNARY_OPS:
            rewrite(op_type, node.input[:1])
        case "becomes", op_type:
            node.op_type = op_type
        case "set attribute", name, value:
            attributes = _attributes(node) | {name: value}
            del node.attribute[:]
            node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
        case "swap inputs", one, other:
            node.input[one], node.input[other] = node.input[other], node.input[one]
        case "pass on input", position:
            rewrite("Identity", [node.input[position]])
        case "drop input", position:
            node.input[position] = ""
            while not node.input[-1]:
                node.input.pop()
        case "change input", position, how, by:
            # A copy, since other nodes may share the constant.
            with np.errstate(over="ignore"):
                values = _changed(numpy_helper.to_array(_constants(graph)[node.input[position]]), how, by)
            node.input[position] = constant(values)
        case "fold to", values:
            rewrite("Identity", [constant(np.array(values, np.int64))])
        case "fix shape at", shape:
            value, result = detach()
            follow("Reshape", [value, constant(np.array(shape, np.int64))], result)
        case "repeat the first along", axis:
            value, result = detach()
            first = follow("Gather", [value, constant(np.array([0], np.int64))], "edit_first", axis=axis)
            follow("Expand", [first, follow("Shape", [value], "edit_shape")], result)
        case "reverse result along", axis:
            value, result = detach()
            bounds = [constant(np.array([each], np.int64)) for each in (-1, -(2**62), axis, -1)]
            follow("Slice", [value, *bounds], result)
        case "transpose result", permutation:
            value, result = detach()
            moved = follow("Transpose", [value], "edit_moved", perm=permutation)
            follow("Reshape", [moved, follow("Shape", [value], "edit_shape")], result)
        case _:
            raise ValueError(f"No such edit: {edit}")
    _prune(graph)
    return model


def _prune(graph: onnx.GraphProto) -> None:
    needed = {each.name for each in graph.output}
    for position in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[position].output):
            del graph.node[position]
        else:
            needed.update(filter(None, graph.node[position].input))
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]


def describe(original: onnx.ModelProto, edit: Edit) -> str:
    node = original.graph.node[edit.node]
    return " ".join(map(str, [f"{node.op_type} {node.name or edit.node}:", edit.action, *edit.arguments]))


class Sites:
    """Lists every edit that suits a model."""

    def __init__(self, model: onnx.ModelProto, name: str) -> None:
        self._graph = model.graph
        self._constants = {key: numpy_helper.to_array(each) for key, each in _constants(model.graph).items()}
        self._shapes = _traced_shapes(model, name)
        # The model's inputs whose values each tensor depends on.
        self._sources = defaultdict(set, {each.name: {each.name} for each in model.graph.input})
        for node in model.graph.node:
            if node.op_type != "Shape":
                sources = set().union(*(self._sources[each] for each in node.input))
                self._sources.update(dict.fromkeys(node.output, sources))

    def edits(self) -> Iterator[Edit]:
        kinds = {
            "op": self._ops,
            "axis": self._axes,
            "constant": self._values,
            "permutation": self._permutations,
            "swap": self._swaps,
            "node": self._nodes,
            "mask": self._masks,
            "bias": self._biases,
            "shape": self._folds,
        }
        for position, node in enumerate(self._graph.node):
            if node.op_type != "Constant":
                for kind, edits_of in kinds.items():
                    for action, *arguments in edits_of(node):
                        yield Edit(kind, position, action, arguments)

    def _shape(self, tensor: str) -> tuple[int, ...]:
        return self._shapes[-1].get(tensor, ())

    def _fixed_inputs(self, node: onnx.NodeProto) -> list[tuple[int, np.ndarray]]:
        return [(at, self._constants[each]) for at, each in enumerate(node.input) if each in self._constants]

    def _is_mask(self, tensor: str) -> bool:
        return self._sources[tensor] == {"attention_mask"}

    def _ops(self, node: onnx.NodeProto) -> Iterator[tuple]:
        for op_type in OTHER_OPS.get(node.op_type, ()):
            yield "becomes", op_type
        if node.op_type in RECURRENT_OPS:
            for gate, state in (("HardSigmoid", "Tanh"), ("Sigmoid", "Softsign")):
                yield "set attribute", "activations", [gate] + [state] * (1 if node.op_type == "GRU" else 2)
        if node.op_type == "GRU":
            yield "set attribute", "linear_before_reset", 0

    def _axes(self, node: onnx.NodeProto) -> Iterator[tuple]:
        attributes, rank = _attributes(node), len(self._shape(node.output[0]))
        # Scales along another axis have the wrong length, so the model would never run.
        if "axis" in attributes and rank > 1 and node.op_type != "DequantizeLinear":
            yield from (
                ("set attribute", "axis", to) for to in range(rank) if to != attributes["axis"] % rank
            )
        if len(axes := attributes.get("axes", ())) == 1 and rank > 1:
            yield from (("set attribute", "axes", [to]) for to in range(rank) if to != axes[0] % rank)
        if node.op_type == "Unsqueeze" and len(node.input) > 1:
            yield "change input", 1, "plus", 1
        if node.op_type in RECURRENT_OPS:
            yield "set attribute", "direction", "reverse"
        if any(pads := attributes.get("pads", ())):
            # All of an axis's padding goes to one of its ends.
            top, left, bottom, right = pads
            yield "set attribute", "pads", [0, left, top + bottom, right]
            yield "set attribute", "pads", [top, left + right, bottom, 0]

    def _values(self, node: onnx.NodeProto) -> Iterator[tuple]:
        for at, values in self._fixed_inputs(node):
            if values.dtype.kind == "f":
                yield from (("change input", at, "times", by) for by in (1.01, 1.1, 0.5, 2))
                if values.size == 1 and abs(values.item()) < 1e-4:
                    yield from (("change input", at, "set to", to) for to in (1e-3, 1e-1))
                if values.ndim == 1 and values.size > 1:
                    yield "change input", at, "repeat the first", 0
            elif values.size == 1 or node.op_type in ("Gather", "DequantizeLinear"):
                yield "change input", at, "plus", 1
            if values.size > 8:
                yield from (("change input", at, "zero the last along", by) for by in {0, values.ndim - 1})
        if node.op_type == "BatchNormalization":
            yield from (("set attribute", "epsilon", to) for to in (1e-3, 1e-1))
        if node.op_type == "Gemm":
            yield from (("set attribute", name, 0.5) for name in ("alpha", "beta"))
        if node.op_type in RECURRENT_OPS:
            yield "set attribute", "clip", 3.0

    def _permutations(self, node: onnx.NodeProto) -> Iterator[tuple]:
        if node.op_type == "Transpose" and (right := _attributes(node).get("perm")):
            for wrong in map(list, itertools.permutations(range(len(right)))):
                if sum(one != other for one, other in zip(right, wrong, strict=True)) == 2:
                    yield "set attribute", "perm", wrong
        if node.op_type in ("Transpose", "Reshape", "Concat") and len(self._shape(node.output[0])) > 2:
            *leading, rows, columns = range(len(self._shape(node.output[0])))
            yield "transpose result", [*leading, columns, rows]
        for at, values in self._fixed_inputs(node):
            if values.ndim > 1 and min(values.shape[-2:]) > 1:
                yield "change input", at, "swap axes", [-2, -1]
                yield "change input", at, "reverse axis", -1
            if values.size > 8:
                yield "change input", at, "rotate axis", int(np.argmax(values.shape))

    def _swaps(self, node: onnx.NodeProto) -> Iterator[tuple]:
        if node.op_type in SWAPS and len(node.input) > 1:
            yield "swap inputs", *SWAPS[node.op_type]
        if node.op_type == "Concat" and len(node.input) > 2:
            yield "swap inputs", len(node.input) - 2, len(node.input) - 1
        if node.op_type == "BatchNormalization":
            yield "swap inputs", 1, 4
        if node.op_type == "DynamicQuantizeLSTM":
            # The two weights, or their scales.
            yield from (("swap inputs", 1, 2), ("swap inputs", 8, 10))

    def _nodes(self, node: onnx.NodeProto) -> Iterator[tuple]:
        # Without these, the types would not fit.
        if "Quantize" in node.op_type or node.op_type in ("Cast", "DequantizeLinear", "MatMulInteger"):
            return
        if any(self._biases(node)) and node.op_type == "Add":
            return
        if any(map(self._is_mask, node.input)):
            return
        for at, each in enumerate(node.input):
            if self._sources[each] and self._shape(each) == self._shape(node.output[0]):
                yield "pass on input", at

    def _masks(self, node: onnx.NodeProto) -> Iterator[tuple]:
        if not any(masks := [self._is_mask(each) for each in node.input]):
            return
        if not self._is_mask(node.output[0]):
            yield "pass on input", masks.index(False)
        elif node.op_type == "Where":
            # Without the padding, and without the causal part.
            yield from (("pass on input", 1), ("change input", 1, "set to", 0))
        elif node.op_type == "Mul":
            yield from (("change input", 1, "set to", to) for to in (0, -1, -5))
        if "attention_mask" in node.input:
            yield "reverse result along", -1
            yield from (("repeat the first along", axis) for axis in (0, -1))

    def _biases(self, node: onnx.NodeProto) -> Iterator[tuple]:
        at = BIAS_INPUTS.get(node.op_type)
        if node.op_type == "BatchNormalization":
            yield "change input", at, "set to", 0
        elif at is not None and len(node.input) > at:
            yield "drop input", at
        elif node.op_type == "Add":
            yield from (("pass on input", 1 - at) for at, each in self._fixed_inputs(node) if each.size > 1)

    def _folds(self, node: onnx.NodeProto) -> Iterator[tuple]:
        if node.op_type == "Shape":
            yield from (("fold to", list(shapes[node.input[0]])) for shapes in self._shapes)
        elif node.op_type in ("Reshape", "Flatten", "Squeeze", "Transpose", "Expand", "Concat", "Slice"):
            seen = [shapes[node.output[0]] for shapes in self._shapes]
            if len(set(seen)) > 1:
                yield from (("fix shape at", list(shape)) for shape in dict.fromkeys(seen))
        if node.op_type in ("Reshape", "Flatten", "Squeeze", "Gather", "ReduceMean", "MaxPool", "Softmax"):
            # A batch of 1 was taken for granted, and broadcasting hides it.
            one, two = self._shapes[0][node.output[0]], self._shapes[-1][node.output[0]]
            for axis, sizes in enumerate(zip(one, two, strict=True)):
                if sizes == (1, 2) and axis < 2:
                    yield "repeat the first along", axis


def _traced_shapes(model: onnx.ModelProto, name: str) -> list[dict[str, tuple[int, ...]]]:
    """By running the model, since inference stops at the runtime's own ops and at computed shapes."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    names = [each for node in model.graph.node for each in node.output if each]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=each) for each in names)
    session, traces = load(exposed), []
    for size in TRACED_SIZES:
        feed = make_sample(model, name, np.random.default_rng(0), *size).feed
        tensors = feed | dict(zip(names, session.run(names, feed), strict=True))
        traces.append({key: tensor.shape for key, tensor in tensors.items()})
    return traces


def shuffled_edits(model: onnx.ModelProto, name: str, draw: random.Random) -> dict[str, list[Edit]]:
    """By kind. Within a kind the op types and actions take turns, so that the commonest do not fill it."""
    families = defaultdict(lambda: defaultdict(list))
    for edit in Sites(model, name).edits():
        families[edit.kind][model.graph.node[edit.node].op_type, edit.action].append(edit)
    queues = {}
    for kind, by_family in families.items():
        groups = [draw.sample(group, len(group)) for group in by_family.values()]
        draw.shuffle(groups)
        queues[kind] = [edit for turn in itertools.zip_longest(*groups) for edit in turn if edit]
    return queues


def make_mutants(
    folder: Path, name: str, precision: str, seed: int, graded: Mapping[str, dict], avoided: Container = ()
) -> Iterator[dict]:
    """Records of new mutants, until the quota counts. Those in `graded` are not graded again."""
    original = onnx.load(original_file(folder, name, precision))
    queues = shuffled_edits(original, name, random.Random(f"{seed} {name} {precision}"))
    examiner, counted, tried = None, Counter(), Counter()
    while counted.total() < QUOTAS[name] and tried.total() < MOST_TRIES and any(queues.values()):
        # The kind that lags goes next, but one that seldom counts gives way.
        kind = min(
            (each for each in queues if queues[each]), key=lambda each: counted[each] + tried[each] / 4
        )
        edit = queues[kind].pop(0)
        text = describe(original, edit)
        if (name, precision, text) in avoided:
            continue
        tried[kind] += 1
        key = f"{name}-{precision}-{tried.total():03}"
        if (record := graded.get(key)) is None:
            if examiner is None:
                source = original if precision == "fp32" else onnx.load(original_file(folder, name, "fp32"))
                examiner = Examiner(original, source, make_samples(original, name, seed))
            grade = examiner.grade(mutate(original, edit))
            record = {"id": key, "model": name, "precision": precision, "kind": kind, "edit": edit}
            record |= {"text": text, "counts": grade.counts, **grade._asdict()}
            record["noise"] = {spread: noise.round(5).tolist() for spread, noise in examiner.noise.items()}
            yield record
        elif record["text"] != text:
            raise ValueError(f"{key} was another edit when it was graded. Use an empty work folder.")
        counted[kind] += record["counts"]
