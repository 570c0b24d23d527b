import shutil
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from fusewatch.runner.config.schema import ModelSettings
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.worker.tensors import load_tensors
from fusewatch.runner.zoo.cases import cases_of
from support.models import HEADER, write_model

NETWORK = """g (float[batch,4,8,8] x) => (float[batch,16] y) {
    c = Conv <pads = [1,1,1,1]> (x, filters)
    n = BatchNormalization(c, scale, shift, shift, scale)
    r = Relu(n)
    f = Flatten(r)
    y = MatMul(f, weights)
}"""


def write_network(folder, seed=0, external=False):
    folder.mkdir()
    model = onnx.parser.parse_model(HEADER + NETWORK)
    random = np.random.default_rng(seed)
    weights = {
        "filters": random.normal(0, 0.2, (8, 4, 3, 3)),
        "scale": random.uniform(0.5, 1.5, 8),
        "shift": random.normal(0, 0.1, 8),
        "weights": random.normal(0, 0.05, (512, 16)),
    }
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, folder / "net.onnx", save_as_external_data=external, location="net.data")
    return folder / "net.onnx"


def case_of(path, **settings):
    (case,) = cases_of(ModelSettings(source=str(path), **settings), path.parent, ())
    return case


def output_of(model, prepared):
    return onnxruntime.InferenceSession(model).run(None, load_tensors(prepared.inputs))[0]


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    ("conversion", "precision", "ops"),
    [
        ("fp16", "fp16", {"Cast": 2, "BatchNormalization": 1}),
        ("int8", "int8", {"MatMulInteger": 1, "ConvInteger": 1}),
        ("int8-static", "int8", {"DynamicQuantizeLinear": 0, "BatchNormalization": 0, "Conv": 1}),
    ],
)
def test_a_converted_model_follows_its_source(preparer, tmp_path, conversion, precision, ops, external):
    path = write_network(tmp_path / "models", external=external)
    before = sorted(path.parent.iterdir())
    case = case_of(path, convert=conversion, batch=3)
    prepared = preparer.prepare(case, tmp_path)
    assert (case.name, prepared.precision, prepared.batch) == (f"net-{conversion}", precision, 3)
    onnx.checker.check_model(prepared.source)
    found = Counter(node.op_type for node in onnx.load(prepared.source).graph.node)
    assert {op: found[op] for op in ops} == ops
    exact, converted = output_of(path, prepared), output_of(prepared.source, prepared)
    assert converted.dtype == np.float32
    assert 0 < np.abs(converted - exact).max() < 0.05 * np.abs(exact).max()
    assert sorted(path.parent.iterdir()) == before


def test_int8_products_cannot_saturate_without_vnni(preparer, tmp_path):
    converted = preparer.fetch(case_of(write_network(tmp_path / "m"), convert="int8"), tmp_path)
    peaks = [
        np.abs(numpy_helper.to_array(tensor).astype(int)).max()
        for tensor in onnx.load(converted).graph.initializer
        if tensor.data_type == onnx.TensorProto.INT8
    ]
    assert 2 * 255 * max(peaks) <= np.iinfo(np.int16).max


def test_conversions_are_cached_by_contents_and_calibration(preparer, tmp_path):
    one, same, other = (
        write_network(tmp_path / name, seed) for name, seed in zip("abc", (1, 1, 2), strict=True)
    )

    def fetch(path, convert="int8", **settings):
        return preparer.fetch(case_of(path, convert=convert, **settings), tmp_path)

    made = fetch(one).stat()
    assert fetch(one) == fetch(same, batch=4, seed=7) != fetch(other)
    assert fetch(one).stat().st_mtime_ns == made.st_mtime_ns
    assert fetch(one, "int8-static") == fetch(same, "int8-static") != fetch(one, "int8-static", seed=7)


def test_another_process_converts_to_the_same_bytes(preparer, tmp_path):
    """Else each fresh CI machine would start a new series."""
    path = write_network(tmp_path / "m")
    with Preparer() as other:
        for conversion in ("fp16", "int8", "int8-static"):
            case = case_of(path, convert=conversion)
            converted = preparer.fetch(case, tmp_path)
            first = converted.read_bytes()
            shutil.rmtree(converted.parent)
            assert other.fetch(case, tmp_path).read_bytes() == first


@pytest.mark.parametrize(
    ("element", "message"),
    [("float16", "takes an fp32 model, and m.onnxtxt is fp16"), ("float", "finds nothing")],
)
def test_what_cannot_be_converted_is_refused(preparer, tmp_path, element, message):
    path = write_model(tmp_path / "m.onnxtxt", f"g ({element}[2] x) => ({element}[2] y) {{ y = Neg(x) }}")
    with pytest.raises(ChildError, match=message):
        preparer.prepare(case_of(path, convert="int8"), tmp_path)
