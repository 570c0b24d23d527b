import functools
import hashlib
import os
from collections import Counter

import numpy as np
import onnx
import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.zoo.architectures import NAMES, build
from fusewatch.runner.zoo.architectures.graph import Weights

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

OFF = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
# Everything but the layout changes, which vary with the CPU.
PORTABLE = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
ALL = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
SMALLEST_TABLE = 1000

# A changed model starts a new series in every user's history, so a change here must be meant.
DIGESTS = {
    "resnet": "55939c6a6b3c7176",
    "mobilenet": "a045866b68b762e0",
    "bert": "4e8e07214d28f7e8",
    "llama": "22a5ae26a8241a9c",
    "lstm": "b2cc4076894bdf22",
    "gru": "07bea2217e6cadd2",
    "dlrm": "adb9716584da853c",
    "unet": "86a254a391710721",
    "densenet121": "97beb11c699c2a11",
    "inception-v3": "96e5fb1074e98ae0",
}

# The count of an op before and after optimisation.
FUSIONS = {
    "resnet": {"BatchNormalization": (20, 0), "FusedConv": (0, 9)},
    "mobilenet": {"BatchNormalization": (52, 0), "Clip": (35, 0), "FusedConv": (0, 35)},
    "unet": {"BatchNormalization": (14, 0), "Relu": (14, 0), "FusedConv": (0, 14)},
    "bert": {"ReduceMean": (18, 0), "Erf": (4, 0), "SkipLayerNormalization": (0, 9), "BiasGelu": (0, 4)},
    "llama": {"SimplifiedLayerNormalization": (0, 9), "Sigmoid": (4, 0), "QuickGelu": (0, 4)},
    "dlrm": {"Relu": (7, 0), "Sigmoid": (1, 0), "FusedGemm": (0, 8), "FusedMatMul": (0, 1)},
    "lstm": {"LSTM": (2, 2)},
    "gru": {"GRU": (2, 2)},
}

model_named = functools.cache(build)
# The published networks' numbers of parameters, Inception's without its auxiliary classifier.
FULL_SIZE = {"densenet121": 7_978_856, "inception-v3": 23_834_568}
every_small_architecture = pytest.mark.parametrize("name", [name for name in NAMES if name not in FULL_SIZE])


def compile_model(name, level, save_to=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(save_to)
    return onnxruntime.InferenceSession(model_named(name).SerializeToString(), options)


def make_inputs(session, batch):
    random = np.random.default_rng(0)
    inputs = {}
    for spec in session.get_inputs():
        shape = [batch, *spec.shape[1:]]
        if spec.type == "tensor(float)":
            inputs[spec.name] = random.standard_normal(shape, np.float32)
        elif spec.name == "attention_mask":
            inputs[spec.name] = np.ones(shape, np.int64)
        elif spec.name == "token_type_ids":
            inputs[spec.name] = np.zeros(shape, np.int64)
        else:
            inputs[spec.name] = random.integers(SMALLEST_TABLE, size=shape)
    return inputs


def run(session, inputs):
    (output,) = session.run(None, inputs)
    return output


def rms_error(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2)) / np.abs(expected).max()


def assert_well_within_tolerance(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-3 / 10, atol=1e-3 / 10)
    assert rms_error(actual, expected) < 1e-3 / 100


def digest(model):
    return hashlib.sha256(model.SerializeToString()).hexdigest()[:16]


@every_small_architecture
def test_is_small_valid_onnx_that_old_runtimes_load(name):
    model = model_named(name)
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == 8
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    assert model.ByteSize() < 25e6


@every_small_architecture
def test_only_the_batch_is_symbolic(name):
    graph = model_named(name).graph
    for value in [*graph.input, *graph.output]:
        batch, *others = value.type.tensor_type.shape.dim
        assert batch.dim_param == "batch"
        assert all(dimension.dim_value > 0 for dimension in others)


@pytest.mark.parametrize("name", NAMES)
def test_bytes_are_the_same_everywhere(name):
    assert digest(build(name)) == DIGESTS[name]


@every_small_architecture
def test_samples_are_independent(name):
    session = compile_model(name, OFF)
    inputs = make_inputs(session, batch=3)
    alone = [run(session, {key: value[[row]] for key, value in inputs.items()}) for row in range(3)]
    assert_well_within_tolerance(run(session, inputs), np.concatenate(alone))


@every_small_architecture
def test_output_is_of_order_one_and_depends_on_the_input(name):
    session = compile_model(name, OFF)
    output = run(session, make_inputs(session, batch=4))
    assert 0.1 < output.std() < 2
    assert np.abs(output).max() < 10
    assert output.std(axis=0).mean() > output.std() / 4


@every_small_architecture
@pytest.mark.parametrize("batch", [1, 3])
def test_optimisation_keeps_the_output(name, batch):
    plain, optimised = compile_model(name, OFF), compile_model(name, ALL)
    inputs = make_inputs(plain, batch)
    assert_well_within_tolerance(run(optimised, inputs), run(plain, inputs))


@every_small_architecture
def test_runtime_fuses_the_expected_patterns(name, tmp_path):
    compile_model(name, PORTABLE, save_to=tmp_path / "optimised.onnx")
    before, after = (
        Counter(node.op_type for node in model.graph.node)
        for model in (model_named(name), onnx.load(tmp_path / "optimised.onnx"))
    )
    assert {op: (before[op], after[op]) for op in FUSIONS[name]} == FUSIONS[name]


@pytest.mark.parametrize("name", FULL_SIZE)
def test_full_size_networks_match_the_published_ones_and_stay_of_order_one(name):
    graph = model_named(name).graph
    statistics = {
        each for node in graph.node if node.op_type == "BatchNormalization" for each in node.input[3:]
    }
    trained = [tensor for tensor in graph.initializer if tensor.name not in statistics]
    assert sum(np.prod(tensor.dims) for tensor in trained) == FULL_SIZE[name]
    session = compile_model(name, ALL)
    output = run(session, make_inputs(session, batch=2))
    assert 0.1 < output.std() < 5
    assert np.abs(output[0] - output[1]).max() > 0.05


@pytest.mark.parametrize("name", ["llama", "lstm", "gru"])
def test_language_models_see_only_earlier_tokens(name):
    session = compile_model(name, OFF)
    inputs = make_inputs(session, batch=1)
    before = run(session, inputs)
    inputs["input_ids"][0, 10] += 1
    change = np.abs(run(session, inputs) - before).max(axis=(0, 2))
    assert change[:10].max() == 0
    assert change[10:13].min() > 1e-2


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_attention_ignores_masked_tokens(name):
    session = compile_model(name, OFF)
    inputs = make_inputs(session, batch=1)
    inputs["attention_mask"][0, 10] = 0
    before = run(session, inputs)
    inputs["input_ids"][0, 10] += 1
    change = np.abs(run(session, inputs) - before).max(axis=(0, 2))
    assert np.flatnonzero(change > 1e-5).tolist() == [10]


def test_filters_sum_to_zero_and_scale_by_their_gain():
    filters = Weights(seed=0).filters([8, 64, 3, 3], gain=2.0).reshape(8, -1)
    np.testing.assert_allclose(filters.sum(axis=1), 0, atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(filters, axis=1), 2.0, rtol=0.1)


def test_unknown_name_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"'vgg'.*resnet, mobilenet"):
        build("vgg")
