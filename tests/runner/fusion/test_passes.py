"""Each pass, before and after. In an outline, {A B} is a region and <2×3> a computed value."""

import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.fusion.inference import read
from fusewatch.runner.fusion.pipeline import run_passes
from fusewatch.runner.fusion.regions import MAX_STEPS
from support.fusing import after, always_ours, outline, parse

REWRITES = {
    "a chain with a repeated input and scalars": (
        "pointwise",
        """g (float[4,8] x) => (float[4,8] y) <float[1,1] two = {2}, float[2] ones = {1, 1}> {
          a = Mul(x, x)
          b = Add(a, two)
          y = Sub(b, x)
        }""",
        ["{Mul Add Sub}(x)"],
    ),
    "a broadcast scalar": (
        "pointwise",
        """g (float[2,2] x) => (float[2,2] y)
        <float half = {0.5}, int64[2] shape = {2, 2}, float[2] ones = {1, 1}> {
          halves = Expand(half, shape)
          a = Mul(x, halves)
          y = Add(a, ones)
        }""",
        ["{Mul Add}(x)"],
    ),
    "a diamond": (
        "pointwise",
        "g (float[8] x) => (float[8] y) { a = Neg(x) b = Exp(a) c = Abs(a) y = Mul(b, c) }",
        ["{Neg Exp Abs Mul}(x)"],
    ),
    "an input that has a default stays an input": (
        "pointwise",
        "g (float[8] x, float gain = {2}) => (float[8] y) { a = Mul(x, gain) y = Abs(a) }",
        ["{Mul Abs}(x, gain)"],
    ),
    "common dimensions": (
        "through_reshapes",
        """g (float[6,4] x, float[6,1] bias, float[12] gain) => (float[2,12] y) <int64[2] shape = {2, 12}> {
          a = Add(x, bias)
          b = Reshape(a, shape)
          y = Mul(b, gain)
        }""",
        ["{Add Mul}(x, bias, gain)"],
    ),
    "squeeze, unsqueeze and flatten": (
        "through_reshapes",
        """g (float[n,1,4] x, float[4] gain) => (float[n,4] y) <int64[1] one = {1}, int64[1] last = {-1}> {
          a = Neg(x)
          b = Squeeze(a, one)
          c = Mul(b, gain)
          d = Unsqueeze(c, last)
          e = Abs(d)
          f = Flatten(e)
          y = Exp(f)
        }""",
        ["{Neg Mul Abs Exp}(x, gain)"],
    ),
    "several inputs with the same reshape": (
        "push_reshapes",
        """g (float[6,4] a, float[6,4] b, float[4] c) => (float[2,3,4] y) <int64[3] shape = {2, 3, 4}> {
          wide_a = Reshape(a, shape)
          wide_b = Reshape(b, shape)
          diff = Sub(wide_a, wide_b)
          y = Mul(diff, c)
        }""",
        ["Sub(a, b)", "Mul(<6×4>, c)", "Reshape(<6×4>, [2, 3, 4])"],
    ),
    "a symbolic dimension": (
        "push_reshapes",
        """g (float[n,6] x, float[2,3] bias) => (float[n,2,3] y) <int64[3] shape = {-1, 2, 3}> {
          wide = Reshape(x, shape)
          y = Add(wide, bias)
        }""",
        ["Reshape(bias, [1, 6])", "Add(x, <1×6>)", "Reshape(<n×6>, [-1, 2, 3])"],
    ),
    "transposes that cancel": (
        "layout_chains",
        """g (float[2,6,5] x) => (float[60] y) <int64[4] split = {5, 2, 2, 3}, int64[1] flat = {-1}> {
          a = Transpose<perm = [2, 0, 1]>(x)
          b = Reshape(a, split)
          c = Transpose<perm = [1, 2, 3, 0]>(b)
          y = Reshape(c, flat)
        }""",
        ["Reshape(x, [60])"],
    ),
    "transposes that make one": (
        "layout_chains",
        """g (float[n,3,4] x) => (float[4,3,n] y) {
          a = Transpose<perm = [1, 0, 2]>(x)
          y = Transpose<perm = [2, 0, 1]>(a)
        }""",
        ["Transpose(x)"],
    ),
    "a transpose and a gather of size-1 dimensions": (
        "unit_dims",
        """g (float[1,3,1,4] x) => (float[3,4,1] y) <int64 first = {0}> {
          a = Transpose<perm = [1, 0, 3, 2]>(x)
          y = Gather<axis = 1>(a, first)
        }""",
        ["Reshape(x, [3, 4, 1])"],
    ),
    "a shape query and a duplicate": (
        "pointwise",
        """g (float[n,4] x) => (float[n,4] y, int64[2] shape, int64[1] width) {
          a = Neg(x)
          again = Neg(x)
          shape = Shape(a)
          width = Shape<start = 1>(again)
          y = Mul(a, again)
        }""",
        ["Shape(x)", "Identity([4])", "{Neg Mul}(x)"],
    ),
}

REFUSALS = {
    "an output is kept": (
        "pointwise",
        "g (float[8] x) => (float[8] a, float[8] y) { a = Neg(x) y = Abs(a) }",
        "Neg a: its result is needed in more than one place",
    ),
    "the runtime rounds the constants of FastGelu in fp64": (
        "pointwise",
        "g (double[8] x) => (double[8] y) <double[8] a> { a = com.microsoft.FastGelu(x) y = Neg(a) }",
        "FastGelu a: the runtime computes it to the precision of fp32 only",
    ),
    "merging would make a cycle": (
        "pointwise",
        "g (float[8,8] x) => (float[8,8] y) { a = Neg(x) b = Softmax(a) y = Add(a, b) }",
        "Neg a: its result is needed in more than one place",
    ),
    "a subgraph reads the value": (
        "pointwise",
        """g (float[8] x, bool c) => (float[8] y, float[8] z) {
          a = Neg(x)
          y = Abs(a)
          z = If<then_branch = t () => (float[8] p) { q = Exp(a) p = Neg(q) },
                 else_branch = e () => (float[8] r) { r = Abs(x) }>(c)
        }""",
        "Neg a: its result is needed in more than one place",
    ),
    "work would be repeated": (
        "pointwise",
        "g (float[8,8] x, float[8] v) => (float[8,8] y) { a = Exp(v) y = Mul(x, a) }",
        "Exp a: its user broadcasts it, so its work would be repeated",
    ),
    "another type": (
        "pointwise",
        "g (float16[8] x) => (float16[8] y) { a = Neg(x) y = Abs(a) }",
        "Neg a: there is no kernel for float16 tensors",
    ),
    "an unknown rank": (
        "pointwise",
        "g (float[] x) => (float[] y) { a = Neg(x) y = Abs(a) }",
        "Neg a: a tensor is empty, or its rank is unknown or too high",
    ),
    "no common dimensions": (
        "through_reshapes",
        """g (float[4,6] x, float[6] bias, float[4] gain) => (float[6,4] y) <int64[2] shape = {6, 4}> {
          a = Add(x, bias)
          b = Reshape(a, shape)
          y = Mul(b, gain)
        }""",
        "Reshape b: 4×6 and 6×4 have no common dimensions",
    ),
    "a partial broadcast": (
        "push_reshapes",
        """g (float[6,4] x, float[3,1] column) => (float[2,3,4] y) <int64[3] shape = {2, 3, 4}> {
          wide = Reshape(x, shape)
          y = Sub(wide, column)
        }""",
        "Sub y: column varies along only part of 2×3, which it would merge",
    ),
    "transposes with no common dimensions": (
        "layout_chains",
        """g (float[2,3] x) => (float[3,2] y) <int64[2] shape = {2, 3}> {
          a = Transpose(x)
          b = Reshape(a, shape)
          y = Transpose(b)
        }""",
        "Transpose y: the shapes between its transposes have no common dimensions",
    ),
    "a symbolic result that no constant describes": (
        "unit_dims",
        "g (float[1,n,m] x) => (float[n,m,1] y) { y = Transpose<perm = [1, 2, 0]>(x) }",
        "Transpose y: no constant shape describes its symbolic result",
    ),
}


@pytest.mark.parametrize(("name", "before", "expected"), REWRITES.values(), ids=REWRITES)
def test_rewrites(name, before, expected):
    model, reports = after(before, name)
    assert outline(model) == expected
    assert reports[name].changes
    assert [value.name for value in model.graph.outputs] == [
        value.name for value in parse(before).graph.output
    ]


@pytest.mark.parametrize(("name", "before", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(name, before, reason):
    model, reports = after(before, name)
    assert outline(model) == outline(read(parse(before)))
    assert (reports[name].changes, reports[name].declined) == ([], [reason])


def test_a_scalar_keeps_its_own_type():
    model, _ = after("g (bool[4] x) => (bool[4] y) <bool yes = {1}> { a = And(x, yes) y = Not(a) }")
    (literal,) = (step for step in model.graph[0].meta["region"].steps if step.op == "literal")
    assert (literal.dtype.name, literal.expression) == ("BOOL", "((_Bool)1ULL)")


def test_a_long_chain_becomes_kernels_of_bounded_size():
    steps = " ".join(
        f"t{index + 1} = {'Neg' if index % 2 else 'Exp'}(t{index})" for index in range(3 * MAX_STEPS)
    )
    model, _ = after(f"g (float[4] t0) => (float[4] t{3 * MAX_STEPS}) {{ {steps} }}")
    assert sorted(len(node.meta["region"].steps) for node in model.graph) == [
        4,
        MAX_STEPS,
        MAX_STEPS,
        MAX_STEPS,
    ]


def test_a_pass_that_does_not_exist():
    with pytest.raises(InputError, match=r"no pass 'pointwse'. Did you mean 'pointwise'"):
        run_passes(read(parse(REWRITES["a diamond"][1])), always_ours, ["pointwse"])
