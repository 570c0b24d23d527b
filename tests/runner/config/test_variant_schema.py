import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.config.loading import parse_config
from fusewatch.runner.config.schema import find_variant


def variant(settings):
    return find_variant("v", parse_config(f"[variant.v]\n{settings}".encode(), "test"))


@pytest.mark.parametrize(
    ("text", "transform"),
    [
        ("onnxslim", "onnxslim"),
        ("our.passes:optimise", "our.passes:optimise"),
        ("our tools/passes.py:optimise", "our tools/passes.py:optimise"),
        ("opt 'a b' --in={input} {output} x.py:f", ["opt", "a b", "--in={input}", "{output}", "x.py:f"]),
    ],
)
def test_a_transform_is_read_as_a_name_or_as_words(text, transform):
    assert variant(f'transform = "{text}"').settings.transform == transform


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("transform = 'opt {input}'", "a command with {input} and {output}"),
        ("transform = ''", "a command with {input} and {output}"),
        ("transform = []", "a command with {input} and {output}"),
        ("transform = 3", "should be text"),
        ("transform = 'opt \"{input} {output}'", "No closing quotation"),
        ("backend = 'openvion'", "Did you mean 'openvino'?"),
        ("backend = 'iree'\noptimization = 'off'", "`optimization` is for ONNX Runtime"),
        ("backend_options.fusion = false", "`backend_options` needs a `backend`"),
        ("environment = { 'A=B' = 1 }", "'A=B' cannot be set"),
    ],
)
def test_mistakes_are_named(settings, said):
    with pytest.raises(InputError) as raised:
        variant(settings)
    assert "variant.v" in str(raised.value)
    assert said in str(raised.value)


def test_a_variants_own_variables_choose_its_device():
    assert variant("provider = 'CUDAExecutionProvider'\nenvironment.CUDA_VISIBLE_DEVICES = 3").device == "3"
