import argparse
import shlex
import tomllib
from pathlib import Path

import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.config.schema import MAX_CASES
from fusewatch.runner.measure.plan import Request
from fusewatch.runner.zoo.cases import FileSource, HubSource, parse_source, require_files
from fusewatch.runner.zoo.selection import Selection


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text=""):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def keys(*models, **selection):
    return [case.key for case in Selection(models, **selection).cases()]


def test_the_default_is_the_configuration_and_else_quick():
    assert keys() == keys(zoo="quick")
    write("fusewatch.toml", "threshold = 5")
    assert (keys(), Selection().zoo_name) == (keys(zoo="quick"), "quick")
    write("fusewatch.toml", "model = { source = 'a.onnx', batch = [1, 8, 1] }")
    assert (keys(), Selection().zoo_name) == ([("a", 1), ("a", 8)], "fusewatch")


@pytest.mark.parametrize(
    ("text", "name", "source"),
    [
        ("models/net.v2.onnx", "net.v2", "models/net.v2.onnx"),
        ("mine=models/net.onnx", "mine", "models/net.onnx"),
        ("runs/lr=0.1/net.onnx", "net", "runs/lr=0.1/net.onnx"),
        ("epoch=3.onnx", "epoch=3", "epoch=3.onnx"),
        ("best=epoch=3.onnx", "best", "epoch=3.onnx"),
        ("hf:org/repo/onnx/model.onnx@refs/pr/1", "repo-model", "hf:org/repo/onnx/model.onnx@refs/pr/1"),
        ("mini=hf:org/repo/model.onnx", "mini", "hf:org/repo/model.onnx"),
        ("bert", "bert", "seeded:bert"),
        ("encoder=bert", "encoder", "seeded:bert"),
    ],
)
def test_what_a_model_is_named(text, name, source):
    write("epoch=3.onnx")
    (case,) = Selection([text]).cases()
    assert (case.name, str(case.source), case.selector) == (name, source, (text,))


def test_an_address_has_repository_file_and_revision():
    assert parse_source("hf:org/repo/a/b.onnx@v1", Path()) == HubSource("org/repo", "a/b.onnx", "v1")


@pytest.mark.parametrize("name", ["bert", "team/net", "width=2", "net.onnx"])
def test_a_configured_cases_selector_finds_it_again(name):
    write("fusewatch.toml", f"model = {{ source = 'a.onnx', name = '{name}', batch = [1, 2] }}")
    cases = Selection().cases()
    assert Selection(cases[0].selector).cases() == cases


def test_paths_start_from_the_file_that_holds_them():
    write("perf/zoo.toml", r"model = { source = 'models\a.onnx', inputs = 'in.npz' }")
    (case,) = Selection(zoo="perf/zoo.toml").cases()
    assert case.source == FileSource(Path("perf/models/a.onnx"))
    assert case.files == [Path("perf/models/a.onnx"), Path("perf/in.npz")]


def test_a_zoo_extends_another_and_its_settings_win():
    write("fusewatch.toml", "threshold = 5\nbudget = 7\nvariant.a = {}")
    write("zoo.toml", "zoo = 'quick'\nthreshold = 9\nvariant.b = {}\nmodel.source = 'x.onnx'")
    config = Selection(zoo="zoo.toml").config()
    assert (config.threshold, config.budget, list(config.variant)) == (9, 7, ["a", "b"])
    assert keys(zoo="zoo.toml") == [*keys(zoo="quick"), ("x", None)]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [("BERT", ["bert", "bert-int8"]), ("*net", ["resnet", "resnet", "mobilenet", "unet"])],
)
def test_k_takes_text_or_a_glob(pattern, names):
    assert [name for name, _ in keys(pattern=pattern)] == names


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        (
            {"models": ["a/m.onnx", "b/m.onnx"]},
            "named 'm': a/m.onnx and b/m.onnx. Rename one with NAME=MODEL",
        ),
        ({"models": ["bert", "bert"]}, "Two models are named 'bert'"),
        ({"models": ["gru"], "zoo": "quick"}, "Two models are named 'gru'"),
        ({"models": ["resnt"]}, "Did you mean 'resnet'"),
        ({"models": ["hf:org/repo"]}, "hf:OWNER/REPO/FILE"),
        ({"models": ["https://example.org/m.onnx"]}, "hf:OWNER/REPO/FILE"),
        ({"models": ["n" * 300 + "=m.onnx"]}, "limit of 200 characters"),
        ({"zoo": "quik"}, "Did you mean 'quick'"),
        ({"pattern": "lama2"}, "matches no case. Did you mean 'llama'"),
        ({"config_file": Path("nope.toml")}, "nope.toml: No such file"),
    ],
)
def test_wrong_calls(selection, message):
    with pytest.raises(InputError, match=message):
        Selection(**selection).cases()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("zoo = 'quik'", "my.toml: zoo: .*Did you mean 'quick'"),
        ("zoo = 'my.toml'", "my.toml: `zoo` leads back"),
        ("model.source = 'hf:org/repo'", r"my.toml: model\[1\].source: .*hf:OWNER/REPO/FILE"),
        ("model = [{ source = 'a/m.onnx' }, { source = 'b/m.onnx' }]", "Two models are named 'm'"),
        ("", "my.toml lists no model"),
    ],
)
def test_wrong_zoo_files(text, message):
    write("my.toml", text)
    with pytest.raises(InputError, match=message):
        Selection(zoo="my.toml").cases()


@pytest.mark.parametrize("model", ["gone.onnx", "folder/", "~nobody-at-all/m.onnx", "n" * 300 + "/m.onnx"])
def test_a_model_that_is_no_file_is_refused_before_the_run(model):
    Path("folder").mkdir()
    with pytest.raises(InputError, match="there is no file"):
        require_files(Selection([model]).cases())


def test_the_largest_configuration_is_parsed_once_however_many_cases_are_named(monkeypatch):
    write("fusewatch.toml", "".join(f"[[model]]\nsource = 'm{index}.onnx'\n" for index in range(MAX_CASES)))
    parsed, loads = [], tomllib.loads
    monkeypatch.setattr(tomllib, "loads", lambda text: parsed.append(text) or loads(text))
    selection = Selection(["m1", "m20", "m9999"])
    assert [case.name for case in selection.cases()] == ["m1", "m20", "m9999"]
    assert selection.config().threshold == 3
    assert sum("m9999" in text for text in parsed) == 1


@pytest.mark.parametrize("own_file", [None, "fusewatch.toml", "own.toml"])
def test_a_cases_command_selects_it_alone_with_the_same_settings(own_file):
    names = ["net", "net-int8", "n*", "net[0]"]
    write("zoo.toml", "budget = 7\n" + "".join(f"[[model]]\nsource = '{name}.onnx'\n" for name in names))
    if own_file:
        write(own_file, "threshold = 5\nvariant.ours = {}")
    selection = Selection(["mine.onnx"], "zoo.toml", Path(own_file) if own_file == "own.toml" else None)
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*")
    parser.add_argument("--zoo")
    parser.add_argument("-k", dest="pattern")
    parser.add_argument("--config", dest="config_file", type=Path)
    for case in selection.cases():
        words = shlex.split(Request(selection).command_for(case, "run"))
        again = Selection(**vars(parser.parse_args(words[2:])))
        assert (again.cases(), again.config()) == ([case], selection.config())


def test_an_accent_that_macos_saved_apart_is_the_one_that_people_type():
    write("fusewatch.toml", "model = { source = 'cafe\u0301.onnx' }")
    assert keys() == keys("café") == keys("cafe\u0301") == keys(pattern="e\u0301") == [("café", None)]


def test_a_file_that_only_windows_or_macos_would_find_is_named():
    write("Models/Cafe\u0301.onnx")
    with pytest.raises(InputError, match=r"There is Models/Cafe\u0301\.onnx, with other capitals"):
        require_files(Selection(["models\\café.onnx"]).cases())
    with pytest.raises(InputError, match=r"there is no file models/tea\.onnx\.$"):
        require_files(Selection(["models/tea.onnx"]).cases())


def test_a_locale_that_hides_a_file_is_named(monkeypatch):
    monkeypatch.setattr("sys.getfilesystemencoding", lambda: "iso8859-1")
    with pytest.raises(InputError, match=r"file names iso8859-1\. If this one is UTF-8, set PYTHONUTF8=1"):
        require_files(Selection(["café.onnx"]).cases())


def test_a_name_that_the_locale_cannot_read_is_named():
    with pytest.raises(InputError, match=r"caf\\udce9\.onnx' has bytes that are no text in this locale"):
        keys("caf\udce9.onnx")


@pytest.mark.parametrize("text", ["a\nb.onnx", "n" * 201 + "=a.onnx", ""], ids=len)
def test_a_model_that_cannot_be_named_is_refused(text):
    with pytest.raises(InputError, match="The command line: model"):
        keys(text)


def test_the_limit_on_cases_counts_batch_sizes_and_the_zoo_that_is_extended():
    write(
        "fusewatch.toml", f"zoo = 'quick'\nmodel = {{ source = 'a.onnx', batch = {[*range(1, MAX_CASES)]} }}"
    )
    with pytest.raises(InputError, match="more than the limit of 10,000 cases"):
        keys()
