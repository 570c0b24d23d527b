import re
from pathlib import Path

import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.config.loading import MAX_CONFIG_BYTES, parse_config, read_config
from fusewatch.runner.config.schema import find_variant

MODEL = '[[model]]\nsource = "a.onnx"\n'


def parse(text):
    return parse_config(text.encode(), "my.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("treshold = 3", "unknown key treshold. Did you mean 'threshold'?"),
        ('[[models]]\nsource = "a.onnx"', "unknown key models. Did you mean 'model'?"),
        (MODEL + MODEL + "batches = 2", "unknown key model[2].batches. Did you mean 'batch'?"),
        (MODEL + "tolerance.rtoll = 1", "unknown key model[1].tolerance.rtoll. Did you mean 'rtol'?"),
        ("[variant.v]\noptimisation = 'off'", "variant.v.optimisation. Did you mean 'optimization'?"),
        (
            "[variant.constrained-pool]\nsesion = {}",
            "variant.constrained-pool.sesion. Did you mean 'session'?",
        ),
        (MODEL + "threads = 2", "model[1].threads. It belongs at the top of the file"),
        (MODEL + "rtol = 0.1", "model[1].rtol. It belongs in `tolerance`"),
        ("batch = 2", "unknown key batch. It belongs in a [[model]] table"),
        ("[variants.mine]\nprovider = 'x'", "[variant.NAME]"),
        ("[[model]]\nname = 'a'", "model[1].source is missing."),
        ("model = 'a.onnx'", "model[1] = 'a.onnx': it should be a table."),
        (MODEL + "batch = [1, 0]", "model[1].batch[2] = 0: it should be greater than 0."),
        (MODEL + "batch = true", "model[1].batch[1]: it should be a number"),
        (MODEL + "threshold = true", "model[1].threshold: it should be a number"),
        (MODEL + "known_failure = true", "model[1].known_failure = true: it should be a valid string."),
        (MODEL + "precision = 'float32'", "model[1].precision = 'float32': it should be 'fp64', 'fp32'"),
        (
            MODEL + "shapes.x = [-1]",
            "shapes.x[1] = -1: it should be greater than or equal to 0, or be 'batch'.",
        ),
        (MODEL + "ranges.x = [2, 1]", "model[1]: the range of x is [lowest, highest], but 2 is above 1."),
        (MODEL + "ranges.x = 5", "model[1].ranges.x: it should be [lowest, highest]."),
        (MODEL + "ranges.x = [5]", "model[1].ranges.x: it should be [lowest, highest]."),
        (MODEL + "values.x = 2024-01-01", "model[1].values.x = "),
        (MODEL + "outputs = 'y.npz'", "`outputs` needs the `inputs`"),
        ("threads = 0", "threads[1] = 0: it should be greater than 0, or be 'all'."),
        ("threshold = nan", "threshold = nan: it should be a finite number."),
        ("threshold = ", "is not valid TOML: Invalid value"),
        ('zoo = "C:\\Users\\a.toml"\r\n', '`zoo = "C:\\Users\\a.toml"`. Write a Windows path with /'),
        ('model.source = "nets\\resnet.onnx"', "holds a control character. Write a Windows path with /"),
        ('variant.v.transform = "a\\tool.py:f"', "holds a control character"),
        ("budget = 1\nzoo = “quick”", "(at line 2, column 7): `zoo = “quick”`. Use straight quotes"),
        ("budget =\xa01", "Replace the special space"),
        ("budget = 1\rthreads = 2\r", "Its lines end in CR alone"),
        ("threshold = 2,5", "with a decimal point"),
        (MODEL + "dynamic = True", "in lower case"),
        ("zoo = quick", "Put text in quotes"),
        ("a" + " . 'b'.c" * 100_000 + " = 1", "at most 32 dotted parts"),
        (MODEL + f"batch = {[1] * 10_001}", "model[1].batch has more than the limit of 10,000 entries."),
        (MODEL + f"name = '{'n' * 201}'", "model[1].name is longer than the limit of 200 characters."),
        (f"[variant.{'v' * 201}]", "vvv... is longer than the limit of 200 characters."),
        (f"threads = '{'x' * 201}'", "xxx...: it should be"),
        ("a = " + "[" * 5000, "is nested too deeply."),
        (MODEL + "dims" + ".a" * 2000 + " = 1", "is nested too deeply."),
        ("threads = " + "9" * 5000, "is not valid TOML"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_mistake_gets_one_line_with_file_key_and_remedy(text, message):
    with pytest.raises(InputError) as refusal:
        parse(text)
    (line,) = str(refusal.value).splitlines()
    assert line.startswith("my.toml")
    assert message in line


def test_of_many_mistakes_the_first_are_shown_and_the_rest_counted():
    with pytest.raises(InputError) as refusal:
        parse((MODEL + "bach = 1\n") * 25)
    assert str(refusal.value).splitlines()[9:] == [
        "my.toml: unknown key model[10].bach. Did you mean 'batch'?",
        "my.toml: and 15 more.",
    ]


def test_forms_that_people_type():
    config = parse("""\ufeffthreshold = "5 %"\r
        threads = "ALL"
        [model]
        source = "a.onnx"
        batch = 8
        precision = "FP16"
        shapes.past.0.key = ["batch", 2]
        [variant.v]
        disabled_optimizers = "GeluFusion"
        session.session.disable_prepacking = true
        provider_options.device_id = 1
    """)
    (model,), variant = config.model, config.variant["v"]
    assert (config.threshold, config.threads, model.batch, model.precision) == (5, ["all"], [8], "fp16")
    assert model.shapes == {"past.0.key": ["batch", 2]}
    assert variant.disabled_optimizers == ["GeluFusion"]
    assert (variant.session, variant.provider_options) == (
        {"session.disable_prepacking": "1"},
        {"device_id": "1"},
    )


def test_every_path_may_have_backslashes():
    text = r"""
        zoo = 'a\z.toml'
        model = { source = 'a\m.onnx', inputs = 'a\i.npz', outputs = 'a\o.npz' }
        build.python = 'a\python'
        variant.v = { transform = 'a\t.py:f', custom_op_libraries = 'a\l.so' }
        variant.w.backend = 'a\b.py:B'
    """
    assert parse(text) == parse(text.replace("\\", "/"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        ("a = 1".encode("utf-16"), "not UTF-8"),
        (b"#" * (MAX_CONFIG_BYTES + 1), "4 MiB"),
    ],
    ids=["missing", "utf-16", "oversized"],
)
def test_files_that_cannot_be_read(tmp_path, content, message):
    if content:
        (tmp_path / "my.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"my.toml.*{message}"):
        read_config(tmp_path / "my.toml")


def test_a_variants_id_changes_with_its_settings_alone():
    config = parse("variant = { a.optimization = 'basic', b.optimization = 'BASIC', c.optimization = 'off' }")
    a, b, c, fused = (find_variant(name, config).id for name in ("a", "b", "c", "fused"))
    assert a == b != c
    assert fused is None


def test_unknown_and_redefined_variants():
    with pytest.raises(InputError, match=r"no variant 'fussed'. Did you mean 'fused'"):
        find_variant("fussed", parse(""))
    with pytest.raises(InputError, match=r"variant.fused is built in"):
        find_variant("unfused", parse("variant.fused = {}"))


def test_the_manuals_examples_are_valid():
    pages = sorted((Path(__file__).parents[3] / "docs").glob("*.md"))
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    examples = [parse(text) for text in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)]
    assert any(example.model for example in examples)


def test_an_unknown_key_in_an_optional_table_is_named():
    with pytest.raises(InputError, match=r"unknown key variant\.v\.torch\.mdoe.*mode"):
        parse_config(b"[variant.v]\ntorch = { mdoe = 1 }", "fusewatch.toml")
