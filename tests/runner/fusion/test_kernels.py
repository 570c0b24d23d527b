import dataclasses

import numpy as np
import onnx
import pytest
from scipy import special

from fusewatch.db.errors import JobError
from fusewatch.runner.fusion.inference import read
from fusewatch.runner.fusion.kernels.library import Source, build_library, find_compiler
from fusewatch.runner.fusion.kernels.lowering import lower
from fusewatch.runner.fusion.pipeline import run_passes
from support.fusing import (
    after,
    always_ours,
    assert_same_results,
    compiler_for,
    fused_session,
    outline,
    parse,
    usable_forms,
)

CHAIN = "g (float[a,b] x, float[c,d] v) => (float[?,?] y) { sum = Add(x, v) y = Abs(sum) }"
FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": special.erf,
    "Sin": np.sin,
    "Cos": np.cos,
    "Sigmoid": special.expit,
    "Softplus": lambda x: np.logaddexp(0, x),
}


@pytest.mark.parametrize("form", usable_forms())
def test_functions_are_within_a_few_ulps_over_all_magnitudes(form):
    nodes = " ".join(f"{op}_ = {op}(x) minus_{op} = Neg({op}_)" for op in FUNCTIONS)
    text = f"g (float[n] x) => ({', '.join(f'float[n] minus_{op}' for op in FUNCTIONS)}) {{ {nodes} }}"
    assert outline(after(text)[0]) == [f"{{{op} Neg}}(x)" for op in FUNCTIONS]
    kernels = fused_session(text, compiler=compiler_for(form))
    every_exponent = np.arange(0, 2**32, 2**32 // 200_003, dtype=np.int64).astype(np.uint32).view(np.float32)
    edges = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 88.7, 88.8, -103.9, 9, 3.92], np.float32)
    for x in (
        every_exponent,
        edges,
        np.linspace(-12, 12, 100_001, dtype=np.float32),
        np.arange(1, 2**20, 7, np.float32),
    ):
        for (op, exact), result in zip(FUNCTIONS.items(), kernels.run(None, {"x": x}), strict=True):
            with np.errstate(all="ignore"):
                expected = exact(x.astype(float)).astype(np.float32)
            np.testing.assert_allclose(-result, expected, rtol=6 * 2**-23, atol=1e-38, err_msg=op)


def test_sizes_and_broadcasts_are_settled_at_run_time():
    shapes = [(3, 700, 3, 700), (3, 700, 1, 700), (3, 700, 3, 1), (1, 1, 5, 9), (0, 4, 1, 4), (2, 1, 2, 1)]
    assert_same_results(CHAIN, *(dict(zip("abcd", shape, strict=True)) for shape in shapes))


def test_threads_share_large_tensors_without_a_gap():
    shapes = [(1, 300_007, 1, 300_007), (1031, 301, 1, 301), (5, 70_001, 5, 1)]
    assert_same_results(CHAIN, *(dict(zip("abcd", shape, strict=True)) for shape in shapes), threads=2)


def test_shapes_that_do_not_fit_are_an_error():
    with pytest.raises(Exception, match="do not have the shapes that the model declares"):
        fused_session(CHAIN).run(None, {"x": np.ones((2, 3), "f"), "v": np.ones((2, 4), "f")})


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_division_and_casts_are_defined_everywhere(dtype):
    kernels = fused_session(f"""
    g ({dtype}[4] x, {dtype}[4] by, float[4] real)
    => ({dtype}[4] quotient, {dtype}[4] rest, {dtype}[4] whole) {{
      a = Div(x, by) quotient = BitwiseNot(a)
      b = Mod(x, by) rest = BitwiseNot(b)
      c = Cast<to = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}>(real) whole = BitwiseNot(c)
    }}""")
    lowest = np.iinfo(dtype).min
    feed = {
        "x": np.array([7, lowest, -7, 7], dtype),
        "by": np.array([0, -1, 2, -2], dtype),
        "real": np.array([np.nan, np.inf, -1e30, -2.9], "f"),
    }
    results = [(~each).tolist() for each in kernels.run(None, feed)]
    assert results == [[0, lowest, -3, -3], [0, 0, 1, -1], [lowest, lowest, lowest, -2]]


def test_prelu_keeps_a_zero_whatever_the_slope():
    kernels = fused_session(
        "g (float[2] x, float[2] slope) => (float[2] y) { a = PRelu(x, slope) y = Abs(a) }"
    )
    (y,) = kernels.run(None, {"x": np.zeros(2, "f"), "slope": np.array([np.inf, np.nan], "f")})
    assert y.tolist() == [0, 0]


def test_a_power_of_one_half_is_no_bare_square_root():
    kernels = fused_session(
        "g (float[n] x) => (float[n] y) <float h = {0.5}> { a = Pow(x, h) y = Reciprocal(a) }"
    )
    (y,) = kernels.run(None, {"x": np.tile(np.array([-np.inf, -0.0, 4, -1], "f"), 100)})
    np.testing.assert_array_equal(y, np.tile([0, np.inf, 0.5, np.nan], 100))


def test_no_name_reaches_the_source():
    def source_with(prefix):
        proto = parse(CHAIN)
        proto = onnx.compose.add_prefix(proto, prefix)
        proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = prefix
        model, source = read(proto), Source()
        run_passes(model, always_ours)
        lower(model, source)
        return source.text()

    assert source_with('*/ "@{0}" #error /*') == source_with("plain_")


@pytest.mark.parametrize("form", usable_forms())
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_keeps_its_lower_tail(form, approximate):
    text = f'g (float[n] x) => (float[n] y) {{ a = Gelu<approximate = "{approximate}">(x) y = Neg(a) }}'
    x = (
        np.append(np.linspace(-12, 12, 100_001), [np.inf, -np.inf, np.nan, 3e38, -3e38])
        .astype("f")
        .astype(float)
    )
    with np.errstate(all="ignore"):
        shares = {"none": special.ndtr(x), "tanh": special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))}
        expected = x * shares[approximate]
    (y,) = fused_session(text, compiler=compiler_for(form)).run(None, {"x": x.astype("f")})
    np.testing.assert_allclose(-y, expected, rtol=2e-4, atol=1e-9)
    np.testing.assert_allclose(-y[x > -2], expected[x > -2], rtol=1e-6)


def test_libraries_are_cached_by_source_and_compiler_and_a_damaged_one_is_rebuilt():
    compiler, source = find_compiler(), "int answer = 42;"
    library = build_library(source, compiler)
    whole, inode = library.read_bytes(), library.stat().st_ino
    assert build_library(source, compiler).stat().st_ino == inode
    assert build_library(source + " ", compiler) != library
    assert build_library(source, dataclasses.replace(compiler, identity="another")) != library
    library.write_bytes(whole[:100])
    assert len(build_library(source, compiler).read_bytes()) == len(whole)


def test_a_missing_compiler_is_named_with_the_remedy(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(JobError, match=r"no-such-cc cannot be run.*Install gcc or clang"):
        find_compiler()
