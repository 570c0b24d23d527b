import sys
import venv
from pathlib import Path

import pytest

from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.builds.names import parse_requirements
from fusewatch.runner.builds.resolve import check_build_name, open_build
from fusewatch.runner.cache import list_cached
from fusewatch.runner.config.schema import Config
from fusewatch.runner.processes.redaction import without_credentials


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("main", "write git:main"),
        ("onnxruntime", "onnxruntime==1.23.2"),
        ("1.20.1", "write onnxruntime==1.20.1"),
        ("onnxruntime>=1.20", "write pip:onnxruntime>=1.20"),
        ("onnxruntime=1.20", "is no build"),
        ("", "is no build"),
        ("pip:", "needs something to install"),
        ("pip:-e .", "takes no -e"),
        ("pip:a --index-url", "needs a value"),
        ("pip:'a", "cannot be split"),
        ("pip:a==", "no requirement"),
        ("pip:./missing", "does not exist"),
        ("missing-1-py3-none-any.whl", "does not exist"),
        ("cut-1-py3-none-any.whl", "cut short"),
        ("renamed.whl", "not named as a wheel"),
        ("python:", "needs the path"),
        ("python:.", "no Python interpreter"),
        ("python:renamed.whl", "no Python interpreter"),
        ("git:main", "a repository around"),
        ("https://me:hunter2@example.invalid/a-1-py3-none-any.whl", "write pip:https://example.invalid/a-1"),
        pytest.param("pip:" + "a " * 10_000, "limit", id="overlong"),
    ],
)
def test_a_bad_name_is_refused_with_its_cause(name, message):
    Path("renamed.whl").touch()
    Path("cut-1-py3-none-any.whl").touch()
    with pytest.raises(InputError, match=message) as refusal:
        check_build_name(name)
    assert "hunter2" not in str(refusal.value)


def test_checking_a_name_installs_nothing():
    check_build_name("onnxruntime==1.23.2")
    assert list_cached() == []


@pytest.mark.parametrize(
    ("spec", "arguments", "pinned"),
    [
        ("a == 1", ["a==1"], True),
        ("a == 1 b>=2", ["a==1", "b>=2"], False),
        ("a==1.*", ["a==1.*"], False),
        ("a==1 --pre -i=https://example.invalid", ["a==1", "--pre", "-i", "https://example.invalid"], True),
        (
            "a @ git+https://example.invalid/a@main b==1",
            ["a@git+https://example.invalid/a@main", "b==1"],
            False,
        ),
        ("git+https://example.invalid/a@" + "0" * 40, ["git+https://example.invalid/a@" + "0" * 40], True),
    ],
)
def test_a_spec_is_split_and_known_to_be_pinned(spec, arguments, pinned):
    parsed = parse_requirements(spec)
    assert (parsed.arguments, parsed.pinned) == (arguments, pinned)


@pytest.mark.parametrize(("spec", "extras"), [("./my project", ""), ("'./my project[fast]'", "[fast]")])
def test_a_folder_may_have_spaces_and_extras(spec, extras):
    Path("my project").mkdir()
    assert parse_requirements(spec).arguments == [f"{Path.cwd()}/my project{extras}"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("pip:https://me:pw@host/a.whl b", "pip:https://host/a.whl b"),
        ("git+https://token@host/a@main", "git+https://host/a@main"),
        ("https://me:p@w@host/a", "https://host/a"),
        ("https://me:p/w@host/a@main", "https://host/a@main"),
        ("`https://host/a.whl?sig=x&y=1#sha256=0` failed", "`https://host/a.whl#sha256=0` failed"),
        ("git+https://host:8443/a@main", "git+https://host:8443/a@main"),
        ("git+ssh://git@host/a@main", "git+ssh://git@host/a@main"),
        ("git+ssh://git:pw@host/a", "git+ssh://host/a"),
    ],
)
def test_credentials_are_taken_out_of_urls(text, shown):
    assert without_credentials(text) == shown


@pytest.mark.parametrize("path", [sys.executable, sys.prefix])
def test_an_interpreter_keeps_its_virtual_environment(path):
    with open_build(f"python:{path}", Config()) as build:
        assert build.python.parent == Path(sys.executable).parent
        assert (build.name, build.commit) == (f"python:{path}", None)
        assert build.runtime.startswith("onnxruntime 1.")


def test_an_interpreter_without_a_runtime_says_so():
    venv.create("empty", symlinks=True)
    with pytest.raises(JobError, match="No module named"), open_build("python:empty", Config()):
        pass
