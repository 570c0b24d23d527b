"""What would take more than a limit is refused before it is made."""

import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.models.files import MAX_NESTING
from fusewatch.runner.worker.tensors import save_tensors
from support.models import RELU
from support.odd_models import FUNCTION, FUNCTIONS, parse, with_sparse_weights


@pytest.fixture(autouse=True)
def _in_little_memory():
    import fusewatch.runner.models.folding  # noqa: F401

    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 << 20


def nested(depth):
    opening = "".join(
        f"y{level} = If(c) <else_branch = e () => (float[4] q{level}) {{ q{level} = Abs(x) }},"
        f"then_branch = t () => (float[4] y{level + 1}) {{"
        for level in range(depth)
    )
    return f"g (float[4] x, bool c) => (float[4] y0) {{ {opening} y{depth} = Neg(x) {'}>' * depth} }}"


def calling(*bodies):
    functions = "".join(f"{FUNCTION} F{number} (p) => (q) {{ {body} }}" for number, body in enumerate(bodies))
    return parse(f"{FUNCTIONS} g (float[4] x) => (float[4] y) {{ y = ours.F0(x) }} {functions}")


def hollow(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    ("name", "size", "limit"), [("m.onnx", 2 << 30, "2 GiB"), ("m.onnxtxt", 64 << 20, "64 MiB")]
)
def test_a_model_file(prepare, tmp_path, name, size, limit):
    with pytest.raises(InputError, match=f"limit of {limit}"):
        prepare(hollow(tmp_path / name, size + 1))


def test_nesting(prepare):
    bench = prepare(nested(MAX_NESTING))
    np.testing.assert_equal(bench.run(bench.fold()), bench.run())
    with pytest.raises(InputError, match="nests subgraphs past the limit of 31"):
        prepare(nested(MAX_NESTING + 1))
    with pytest.raises(InputError, match=r"^.{0,200}recursion depth of 100 exceeded"):
        prepare(nested(1000))


def test_functions_that_double_at_each_level(prepare):
    doubling = (f"r = ours.F{level}(p) q = ours.F{level}(r)" for level in range(1, 61))
    with pytest.raises(InputError, match="limit of 1,000,000 nodes"):
        prepare(calling(*doubling, "q = Neg(p)"))


def test_a_function_that_calls_itself(prepare):
    with pytest.raises(InputError, match=r"the function F\d calls itself"):
        prepare(calling("q = ours.F1(p)", "q = ours.F0(p)"))


def test_sparse_weights(prepare):
    model = with_sparse_weights()
    model.graph.sparse_initializer[0].dims[:] = [100_000, 100_000]
    with pytest.raises(InputError, match=r"sparse weights .* limit of 8 GiB"):
        prepare(model)


def test_a_huge_constant_is_left_to_the_runtime(prepare):
    graph = """g (float x) => (float y) <int64[2] size = {20000, 20000}> {
      zeros = ConstantOfShape(size) sum = ReduceSum<keepdims = 0>(zeros) y = Add(x, sum)
    }"""
    assert onnx.load(prepare(graph).fold()).graph.node[0].op_type == "ConstantOfShape"


def test_a_stored_message(prepare, tmp_path):
    hollow(tmp_path / "input_0.pb", 3 << 30)
    with pytest.raises(InputError, match="limit of 2 GiB a file"):
        prepare(RELU, inputs=str(tmp_path))


def test_a_npz_file_unpacked(prepare, tmp_path):
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("x.npy", "")
        archive.getinfo("x.npy").file_size = 9 << 30
    with pytest.raises(InputError, match="unpacks to more than the limit of 8 GiB"):
        prepare(RELU, inputs=str(tmp_path / "in.npz"))


def test_outputs(tmp_path):
    with pytest.raises(ValueError, match="limit of 8 GiB"):
        save_tensors(tmp_path / "out.npz", {"y": [np.broadcast_to(np.uint8(0), 5 << 30)] * 2})
