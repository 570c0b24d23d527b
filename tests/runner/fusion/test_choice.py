import onnx
import onnxruntime
import pytest

from fusewatch.runner.fusion import choice
from fusewatch.runner.fusion.choice import MeasuredChoice, Trial, measure, trial_of
from fusewatch.runner.fusion.kernels.library import find_compiler
from fusewatch.runner.fusion.pipeline import run_passes
from support.fusing import outline, parse, typed

TWO = """g (float[b,s,2] a, float[2,5000] w, float[3,7,2] v) => (float[] y, float[] z)
<float[2,1] u = {1, 2}> {
  p = MatMul(a, w) y = Relu(p)
  z = MatMul(v, u)
}"""
FREE, FIXED = Trial((1, None, 2, 1024), "plain", is_followed=True), Trial((1, 21, 2, 1), "weights")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWATCH_CACHE", str(tmp_path))


def test_a_trial_has_the_products_shape_within_limits_and_several_sizes_where_it_is_free():
    trials = [trial_of(node) for node in typed(parse(TWO)).graph if node.op_type == "MatMul"]
    assert trials == [FREE, FIXED]
    assert [[point.sizes[1] for point in each.points] for each in trials] == [[1, 16, 128], [21]]


def test_a_product_goes_to_the_runtime_where_that_was_faster_and_is_timed_once(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(choice, "measure", lambda trials, _: asked.append(trials) or {FREE: 1.04, FIXED: 1.3})

    def chosen():
        model = typed(parse(TWO))
        reports = {each.name: each for each in run_passes(model, MeasuredChoice(find_compiler()))}
        return outline(model), reports["products"].declined

    reason = "MatMul z: the runtime's kernel was measured to be faster on this CPU"
    assert chosen() == chosen() == (["{sum Relu}(a, w)", "MatMul(v, <2×1>)"], [reason])
    assert asked == [[FREE, FIXED]]
    for file in tmp_path.glob("**/ratio.json"):
        file.write_text("")
    assert chosen()[1] == [reason] and len(asked) == 2


def test_a_kernel_that_is_far_slower_is_measured_so(monkeypatch):
    # Without optimisation, every sum goes through memory.
    monkeypatch.setattr(
        "fusewatch.runner.fusion.kernels.library.FLAGS", ("-std=gnu11", "-O0", "-fPIC", "-fvisibility=hidden")
    )
    trials = [Trial((2, 48, 128, 128), "transposed", True, True), Trial((1, None, 128, 128), "weights")]
    assert min(measure(trials, find_compiler()).values()) > 2


def test_a_trial_leaves_no_kernel_in_the_graphs_that_this_process_saves(tmp_path):
    def saved_domains():
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 4
        onnxruntime.InferenceSession(parse(TWO).SerializeToString(), options)
        return {each.domain for each in onnx.load(tmp_path / "saved.onnx").opset_import}

    before = saved_domains()
    measure([Trial((1, 5, 19, 23), "plain")], find_compiler())
    assert saved_domains() == before
