"""Fused attention in fp32: the product of queries and keys, a scale and masks, Softmax, and the context."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from fusewatch.runner.fusion.accesses import (
    MAX_CHAIN,
    Access,
    Matrices,
    MatrixOperand,
    as_matrices,
    in_result,
    is_layout_op,
    known_dims,
    matrix_operands,
)
from fusewatch.runner.fusion.graph import (
    dims_of,
    first_input,
    is_op,
    is_reshape,
    made_by,
    part_of,
    put_fused,
    scalar_of,
    sole_user,
    usable_dims,
)
from fusewatch.runner.fusion.layouts import dense
from fusewatch.runner.fusion.matmul import (
    SUM,
    depth_of,
    factors_of,
    furthest_operand,
    is_runtime_matmul,
    require_sizes,
    scaled,
)
from fusewatch.runner.fusion.regions import C_TYPES, FLOAT, BodyBuilder, Step, UnsupportedError, compute
from fusewatch.runner.fusion.sizes import ONE, Dims, Size, are_static, total

FUSED_ATTENTION = "FusedAttention"

# As in kernels/c/attention.h.
MAX_HEAD_WIDTH = 256
MAX_MASKS = 4
# What may lie between the scores and Softmax: scales, masks, biases and soft caps.
_SCORE_OPS = ("Add", "Sub", "Mul", "Div", "Where", "Max", "Min", "Tanh")
# Keeps the pass linear.
MAX_SEARCHED = 256


@dataclass(frozen=True)
class Mask:
    """An input that is broadcast to `frame` as ONNX does, by the sizes that it has when the model runs."""

    input: int
    frame: Dims


@dataclass(frozen=True)
class Factor:
    # The inputs and then the outputs of the node are numbered together.
    array: int
    matrices: Matrices


@dataclass(frozen=True)
class Stage:
    """What the kernel writes before it attends: the rows of a cache, then new ones, perhaps rotated."""

    shape: Dims
    new: Factor
    new_rows: Size
    past: int | None
    # The cosines and the sines of a rotary embedding.
    rotation: tuple[Mask, ...]


@dataclass(frozen=True)
class Attention:
    """Its outputs are one for each stage, and then the context."""

    batch: Size
    queries: Size
    keys: Size
    width: Size
    value_width: Size
    # Queries × width, width × keys, and keys × value width.
    factors: tuple[Factor, ...]
    stages: tuple[Stage, ...]
    masks: tuple[Mask, ...]
    # From a product to what Softmax gets, which is the last step.
    steps: tuple[Step, ...]
    # Whether weights that are NaN become zero, as PyTorch has it for a row that is all masked.
    zeroes_nan: bool
    context: Matrices
    shape: Dims


@dataclass(frozen=True)
class _Staging:
    """A stage in terms of the graph's values."""

    result: ir.Value
    new: MatrixOperand
    new_shape: Dims
    past: ir.Value | None
    rotation: tuple[ir.Value, ...]

    @property
    def inputs(self) -> list[ir.Value]:
        return [self.new.value, *filter(None, [self.past]), *self.rotation]


def fuse_attention(softmax: ir.Node) -> Attention | None:
    """Replaces the attention around a Softmax. Returns None if it does not lie between two products."""
    chain = _chain_to(first_input(softmax))
    weights, zeroes_nan = _weights_from(softmax.outputs[0])
    second = next((user for user in weights.consumers() if is_runtime_matmul(user)), None)
    if chain is None or second is None:
        return None
    first = chain[0]
    _check(chain, softmax, weights, second)
    scores, context = factors_of(first), factors_of(second)
    batch, queries, keys = total(scores.stacks), scores.rows, scores.columns
    if (total(context.stacks), context.rows, context.depth, scores.depth) != (
        batch,
        queries,
        keys,
        depth_of(first),
    ):
        raise UnsupportedError("its queries, keys and values are not known to fit each other")
    widths = scores.depth, context.columns
    if not are_static(widths) or max(size.factor for size in widths) > MAX_HEAD_WIDTH:
        raise UnsupportedError(f"a head's width is symbolic, or over {MAX_HEAD_WIDTH}")
    operands = [
        furthest_operand(scores.left, (batch, queries, scores.depth)),
        furthest_operand(scores.right, (batch, scores.depth, keys)),
        furthest_operand(context.right, (batch, keys, context.columns)),
    ]
    masks, steps = _score_steps(chain)
    stagings = _stagings([each.value for each in operands], [value for value, _ in masks], {*chain, second})
    staged = [each.result for each in stagings]
    plain = [*(each.value for each in operands if each.value not in staged), *(value for value, _ in masks)]
    inputs = [*dict.fromkeys([*plain, *(value for each in stagings for value in each.inputs)])]
    arrays = [*inputs, *staged]

    def stage(each: _Staging) -> Stage:
        new = Factor(arrays.index(each.new.value), each.new.matrices)
        past = None if each.past is None else arrays.index(each.past)
        rotation = tuple(Mask(arrays.index(table), each.new_shape) for table in each.rotation)
        return Stage(known_dims(each.result), new, each.new_shape[-2], past, rotation)

    last, matrices = _context_from(second.outputs[0], (batch, queries, context.columns), arrays)
    attention = Attention(
        *(batch, queries, keys, scores.depth, context.columns),
        factors=tuple(Factor(arrays.index(each.value), each.matrices) for each in operands),
        stages=tuple(map(stage, stagings)),
        masks=tuple(Mask(arrays.index(value), frame) for value, frame in masks),
        steps=steps,
        zeroes_nan=zeroes_nan,
        context=matrices,
        shape=known_dims(last),
    )
    walked = [size for each in operands for size in each.matrices.sizes]
    require_sizes(arrays, [batch, queries, keys, *walked, *(size for _, frame in masks for size in frame)])
    shapes = [*(each.shape for each in attention.stages), attention.shape]
    put_fused(FUSED_ATTENTION, attention, inputs, [*staged, last], shapes).meta["attention"] = attention
    return attention


def _chain_to(value: ir.Value, room: int = MAX_CHAIN // 2) -> list[ir.Node] | None:
    """Returns a product and the ops that lead from it to the value."""
    node = value.producer()
    if node is None or not room:
        return None
    if is_runtime_matmul(node):
        return [node]
    sources = node.inputs[:1] if is_reshape(node) else node.inputs if is_op(node, *_SCORE_OPS) else ()
    # A bias may come from a product too. That of the scores has the same rank as they, and no other user.
    for source in sorted(
        filter(None, sources), key=lambda each: (sole_user(each) is None, -len(dims_of(each) or ()))
    ):
        if chain := _chain_to(source, room - 1):
            return [*chain, node]
    return None


def _weights_from(weights: ir.Value) -> tuple[ir.Value, bool]:
    """Follows Softmax's result through Where(IsNaN(x), 0, x), and says if that is there."""
    users = sorted(weights.consumers(), key=lambda user: user.op_type)
    if (
        len(users) == 2
        and is_op(users[0], "IsNaN")
        and is_op(users[1], "Where")
        and not weights.is_graph_output()
    ):
        test, zero, kept = users[1].inputs
        if test is users[0].outputs[0] and sole_user(test) is users[1] and kept is weights:
            result = users[1].outputs[0]
            if zero is not None and scalar_of(zero) == 0 and dims_of(result) == dims_of(weights):
                return result, True
    return weights, False


def _check(chain: list[ir.Node], softmax: ir.Node, weights: ir.Value, second: ir.Node) -> None:
    first, shape = chain[0], known_dims(weights)
    assert softmax.graph is not None
    axis = softmax.attributes.get_int("axis", -1 if softmax.graph.opset_imports.get("", 13) >= 13 else 1)
    if len(shape) < 2 or axis % len(shape) != len(shape) - 1:
        raise UnsupportedError("it does not run along the keys")
    if any(sole_user(node.outputs[0]) is None for node in chain) or sole_user(weights) is not second:
        raise UnsupportedError("its scores or weights are needed elsewhere too")
    is_plain = second.attributes.get_float("alpha", 1.0) == 1 and not any(
        second.attributes.get_int(name, 0) for name in ("transA", "transBatchA")
    )
    factors = [value for node in (first, second) for value in filter(None, node.inputs)]
    has_more = len(factors) > 4 or any("activation" in node.attributes for node in (first, second))
    if not is_plain or has_more or factors[2] is not weights or factors[3] is weights:
        raise UnsupportedError("one of its products does more than multiply")
    if min(len(known_dims(value)) for value in factors) < 2:
        raise UnsupportedError("a factor is a vector")
    # A mask may have another symbol for the keys. If it made them more, the second product would fail.
    for before, node in itertools.pairwise(chain):
        own, then = known_dims(before.outputs[0]), known_dims(node.outputs[0])
        is_kept = (
            own[-2:] == then[-2:] and total(own) == total(then) if is_reshape(node) else own[:-1] == then[:-1]
        )
        if not is_kept:
            raise UnsupportedError("a mask or a reshape may change the shape of its scores")


def _score_steps(chain: list[ir.Node]) -> tuple[list[tuple[ir.Value, Dims]], tuple[Step, ...]]:
    """Returns each mask with the shape that it is broadcast to, and the steps."""
    body, masks = BodyBuilder(), dict[tuple[ir.Value, Dims], int]()
    step = scaled(body.add(SUM), chain[0].attributes.get_float("alpha", 1.0), body)
    keys = known_dims(chain[0].outputs[0])[-1]
    for before, node in itertools.pairwise(chain):
        if is_reshape(node):
            continue
        frame, arguments = (*known_dims(node.outputs[0])[:-1], keys), list[int | None]()
        for value in filter(None, node.inputs):
            if value.dtype not in C_TYPES or node.outputs[0].dtype != FLOAT:
                raise UnsupportedError("its scores are not in fp32 throughout")
            if value is before.outputs[0]:
                arguments.append(step)
            elif total(known_dims(value)) == ONE and (scalar := scalar_of(value)) is not None:
                arguments.append(body.literal(scalar.item(), value.dtype))
            else:
                arguments.append(body.load(masks.setdefault((value, frame), len(masks)), value.dtype))
        step = compute(node, arguments, body)
    if len(masks) > MAX_MASKS:
        raise UnsupportedError(f"a kernel holds {MAX_MASKS} masks at most")
    return [*masks], tuple(body.steps[: step + 1])


def _context_from(
    value: ir.Value, shape: tuple[Size, Size, Size], arrays: Sequence[ir.Value]
) -> tuple[ir.Value, Matrices]:
    """Returns the last of the layout ops after the context that the kernel can write itself, and how."""
    layout, found = dense(total(shape)), None
    try:
        for _ in range(MAX_CHAIN):
            matrices = as_matrices(layout, shape)
            if matrices is not None and matrices.column_stride == ONE:
                require_sizes(arrays, [*matrices.sizes, *known_dims(value)])
                found = value, matrices
            if (user := sole_user(value)) is None or not is_layout_op(user):
                break
            layout, value = in_result(layout, user), user.outputs[0]
    except UnsupportedError:
        if found is None:
            raise
    assert found is not None
    return found


def _stagings(factors: list[ir.Value], masks: list[ir.Value], own: set[ir.Node]) -> list[_Staging]:
    """Returns the caches and rotations that the kernel can make, since nothing that it reads needs them."""
    found = [*filter(None, map(_staging, dict.fromkeys(factors)))]
    read = {*factors, *masks, *(value for each in found for value in each.inputs)}
    needed_first = {value for each in found for value in each.inputs} | set(masks)
    return [
        each for each in found if each.result not in needed_first and not _may_reach(each.result, read, own)
    ]


def _may_reach(start: ir.Value, targets: set[ir.Value], ends: set[ir.Node]) -> bool:
    """Tells whether a target may depend on `start`, other than through the nodes in `ends`."""
    pending, seen = [start], set[ir.Node]()
    while pending and len(seen) < MAX_SEARCHED:
        for user in pending.pop().consumers():
            if user.graph is not start.graph or targets.intersection(user.outputs):
                return True
            if user not in seen and user not in ends:
                seen.add(user)
                pending += user.outputs
    return bool(pending)


def _staging(result: ir.Value) -> _Staging | None:
    shape, new, past = usable_dims(result), result, None
    if shape is None or len(shape) < 2 or not shape[-1].is_static:
        return None
    if (concat := made_by(result, "Concat")) and len(concat.inputs) == 2:
        past, new = filter(None, concat.inputs)
        others = {
            (*sizes[:-2], *sizes[-1:]) for sizes in (shape, usable_dims(past) or (), usable_dims(new) or ())
        }
        if concat.attributes.get_int("axis", 0) % len(shape) != len(shape) - 2 or len(others) > 1:
            return None
    new_shape = known_dims(new)
    new, *rotation = _rotation(new) or (new,)
    if past is None and not rotation:
        return None
    ways = matrix_operands(
        Access(new, dense(total(new_shape))), (total(new_shape[:-2]), new_shape[-2], new_shape[-1])
    )
    operand = next(way for way in ways if way.matrices.column_stride == ONE)
    return _Staging(result, operand, new_shape, past, tuple(rotation))


def _rotation(value: ir.Value) -> tuple[ir.Value, ...] | None:
    """Returns x, cos and sin, if the value is x · cos + Concat(−second half, first half) · sin."""
    shape, add = known_dims(value), made_by(value, "Add")
    products = [*filter(None, (made_by(each, "Mul") for each in add.inputs))] if add else []
    for plain, turned in itertools.permutations(products, 2):
        orders = (itertools.permutations(filter(None, each.inputs)) for each in (plain, turned))
        for (x, cos), (halves, sin) in itertools.product(*orders):
            spans_rows = all((usable_dims(table) or ())[-1:] == shape[-1:] for table in (cos, sin))
            if dims_of(x) == shape and spans_rows and _swaps_halves(halves, x):
                return x, cos, sin
    return None


def _swaps_halves(value: ir.Value, x: ir.Value) -> bool:
    shape, concat = known_dims(x), made_by(value, "Concat")
    last, half = len(shape) - 1, shape[-1].over(Size(2))
    if concat is None or half is None or len(concat.inputs) != 2 or dims_of(value) != shape:
        return False
    negated, low = made_by(concat.inputs[0], "Neg"), concat.inputs[1]
    if (
        negated is None
        or low is None
        or any(dims_of(each) != (*shape[:-1], half) for each in (low, negated.outputs[0]))
    ):
        return False
    return [part_of(low), part_of(first_input(negated))] == [(x, last, 0), (x, last, half.factor)]
