import re
import resource
import subprocess
import tomllib

import pytest

from fusewatch.app.cli.init import init as init_command
from fusewatch.app.scaffold.configuration import MAX_LISTED_MODELS, configuration_text, repository_models
from fusewatch.db.errors import InputError
from fusewatch.runner.config.loading import parse_config
from fusewatch.runner.zoo.selection import Selection
from support.commands import FUSEWATCH
from support.models import HEADER, RELU
from support.repositories import git, make_repository

MEASURE = ".github/workflows/fusewatch-measure.yml"
JOBS = ".gitlab/fusewatch.yml"
COMMENT = ".github/workflows/fusewatch-comment.yml"


@pytest.fixture
def init(tmp_path, monkeypatch, capfd):
    """Returns what it says."""

    def init(folder=tmp_path, **flags):
        monkeypatch.chdir(folder)
        init_command(**flags)
        return capfd.readouterr().out

    return init


def test_it_writes_at_the_root_a_configuration_of_the_repository_models(tmp_path, init):
    make_repository(tmp_path, {"models/relu.onnxtxt": HEADER + RELU})
    (tmp_path / "untracked.onnx").touch()
    said = init(tmp_path / "models", source="example/fusewatch@v1")
    for name in ("fusewatch.toml", MEASURE, COMMENT):
        assert f"Wrote {name}" in said and (tmp_path / name).is_file()
    assert "example/fusewatch@v1" in said and "default branch" in said
    assert [case.name for case in Selection(folder=tmp_path).cases()] == ["relu"]


@pytest.mark.parametrize(
    ("file", "setup"),
    [
        ("pyproject.toml", "uv pip install ."),
        ("requirements.txt", "uv pip install -r requirements.txt"),
        ("passes.py", None),
    ],
)
def test_a_transform_is_defined_listed_and_built(tmp_path, init, file, setup):
    (tmp_path / file).touch()
    assert (setup or "give [build] a `setup`") in init(transform='opt "a\\b" {input} -o {output}')
    config = Selection(folder=tmp_path).config()
    assert (config.variants, config.build.setup, config.threshold) == (["fused", "ours"], setup, 3)
    assert config.variant["ours"].transform == ["opt", "a\\b", "{input}", "-o", "{output}"]


PROJECT = "[project]\nname = 'ours'\nversion = '1'\n"
LINTERS = "[tool.ruff]\nline-length = 100\n"


@pytest.mark.parametrize(
    ("files", "setup"),
    [
        ({"pyproject.toml": PROJECT, "python/setup.py": ""}, "."),
        ({"pyproject.toml": "[build-system]\nrequires = []"}, "."),
        ({"setup.py": "", "requirements.txt": "onnx"}, ". -r requirements.txt"),
        ({"pyproject.toml": LINTERS, "python/setup.py": ""}, "./python"),
        (
            {"bindings/python/pyproject.toml": PROJECT + "optional-dependencies.onnx = []"},
            "'./bindings/python[onnx]'",
        ),
        ({"pyproject.toml": PROJECT + "[tool.uv]\npackage = false"}, "-r ./pyproject.toml"),
        (
            {"libs/a b/setup.py": "", "libs/c/setup.py": "", "third_party/d/setup.py": ""},
            "'./libs/a b' ./libs/c",
        ),
        ({"pyproject.toml": LINTERS, "requirements.txt": "", "examples/demo/setup.py": ""}, None),
        ({"pyproject.toml": "not TOML", "ours/__init__.py": "", "ours/setup.py": ""}, None),
    ],
)
def test_a_project_is_built_and_the_missing_variant_is_asked_for(tmp_path, init, files, setup):
    make_repository(tmp_path, files)
    said = init()
    assert Selection(folder=tmp_path).config().build.setup == (setup and f"uv pip install {setup}")
    assert ("You must still add" if setup else "There is no Python project here") in said


@pytest.mark.parametrize(
    ("files", "start"), [([], "uv pip install ."), (["build.sh", "tools/ci_build/build.py"], "./build.sh")]
)
def test_onnx_runtime_itself_needs_no_variant(tmp_path, init, files, start):
    make_repository(tmp_path, dict.fromkeys(["setup.py", "onnxruntime/__init__.py", *files], ""))
    assert "You must still add" not in init()
    assert start in Selection(folder=tmp_path).config().build.setup


def test_a_transform_that_comes_with_fusewatch_gets_its_package(tmp_path, init):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    assert "You must still add" not in init(transform="onnxslim")
    assert Selection(folder=tmp_path).config().build.setup == "uv pip install . onnxslim"


@pytest.mark.parametrize(
    ("origin", "files", "forge", "is_gitlab"),
    [
        ("git@gitlab.com:acme/tools/compiler.git", [], None, True),
        ("https://me@gitlab.acme.example/compiler", [".github/workflows/ci.yml"], None, True),
        ("https://github.com/gitlab/compiler", [".gitlab-ci.yml"], None, False),
        ("https://git.acme.example/compiler", [".gitlab-ci.yml"], None, True),
        (None, [".gitlab/CODEOWNERS"], None, True),
        ("https://git.acme.example/compiler", [], None, False),
        ("https://git.acme.example/compiler", [], "gitlab", True),
        ("git@gitlab.com:acme/compiler.git", [], "github", False),
    ],
)
def test_the_forge_is_told_by_the_flag_the_remote_or_the_files(
    tmp_path, init, origin, files, forge, is_gitlab
):
    make_repository(tmp_path, dict.fromkeys(files, ""))
    if origin:
        git(tmp_path, "remote", "add", "origin", origin)
    said = init(forge=forge)
    assert ((tmp_path / JOBS).exists(), (tmp_path / MEASURE).exists()) == (is_gitlab, not is_gitlab)
    assert ("FUSEWATCH_GITLAB_TOKEN" in said) == is_gitlab


def test_a_pipeline_of_the_users_own_is_kept_and_told_what_to_include(tmp_path, init):
    (own := tmp_path / ".gitlab-ci.yml").write_text("mine")
    assert f"- local: {JOBS}" in init(source="example/fusewatch@v1") and own.read_text() == "mine"
    assert '"git+https://github.com/example/fusewatch@v1"' in (tmp_path / JOBS).read_text()
    own.write_text(f"include: {JOBS}")
    assert "Nothing runs" not in init()
    own.unlink()
    said = init()
    assert JOBS in own.read_text() and "Nothing runs" not in said


@pytest.mark.parametrize("forge", ["github", "gitlab"])
@pytest.mark.parametrize("pages", [False, True])
def test_pages_are_written_only_if_asked_for_and_with_a_warning(tmp_path, init, forge, pages):
    assert ("can be public" in init(forge=forge, pages=pages)) == pages
    assert any("fusewatch publish" in file.read_text() for file in tmp_path.rglob("*.yml")) == pages


def test_pages_that_come_too_late_for_gitlabs_jobs_are_said_to_do_nothing(init):
    init(forge="gitlab")
    assert "--pages had no effect" in init(forge="gitlab", pages=True)


def test_flags_that_come_too_late_are_said_to_do_nothing(init):
    init()
    said = init(transform="a:b", source="example/fusewatch@v1")
    assert "--transform had no effect" in said and "--source had no effect" in said


def test_a_new_repository_gets_the_models_that_git_would_add(tmp_path, init):
    make_repository(tmp_path)
    for name in ("models/relu.onnxtxt", "build/ignored.onnxtxt", "env/lib/site-packages/sample.onnxtxt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(HEADER + RELU)
    (tmp_path / ".gitignore").write_text("build")
    init()
    assert [case.name for case in Selection(folder=tmp_path).cases()] == ["relu"]


def test_an_empty_folder_gets_the_quick_zoo(tmp_path, init):
    assert "`quick`" in init()
    assert (tmp_path / "fusewatch.toml").is_file()
    assert Selection(folder=tmp_path).cases() == Selection(zoo="quick").cases()


def test_files_and_dangling_links_are_kept(tmp_path, init):
    (tmp_path / "fusewatch.toml").write_text("mine")
    (tmp_path / MEASURE).parent.mkdir(parents=True)
    (tmp_path / MEASURE).symlink_to(tmp_path / "nowhere")
    said = init()
    assert "Kept fusewatch.toml" in said and f"Kept {MEASURE}" in said and f"Wrote {COMMENT}" in said
    assert (tmp_path / "fusewatch.toml").read_text() == "mine"
    assert not (tmp_path / "nowhere").exists()


@pytest.mark.parametrize("block", [lambda path: path.touch(), lambda path: path.symlink_to("nowhere")])
def test_something_in_place_of_the_folder_is_named(tmp_path, init, block):
    block(tmp_path / ".github")
    with pytest.raises(InputError, match="in place of a folder"):
        init()


@pytest.mark.integration
def test_a_failed_write_leaves_no_half_file(tmp_path):
    done = subprocess.run(
        [FUSEWATCH, "init"],
        cwd=tmp_path,
        capture_output=True,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert done.returncode == 3
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"source": "fusewatch"}, "OWNER/REPO@REF"),
        ({"transform": "tidy"}, "MODULE:FUNCTION"),
        ({"transform": ""}, "MODULE:FUNCTION"),
        ({"transform": "opt {input}\n{output}"}, "line break"),
    ],
)
def test_a_bad_flag_writes_nothing(tmp_path, init, flags, complaint):
    with pytest.raises(InputError, match=complaint):
        init(**flags)
    assert list(tmp_path.iterdir()) == []


def test_awkward_paths_become_distinct_cases(tmp_path):
    paths = ["a/model.onnx", "b/model.onnx", "b/model.onnxtxt", "a-model.onnx", 'é 😀 "q".ONNX']
    paths += ["hf:x.onnx", "~/x.onnx", "n" * 230 + ".onnx"]
    make_repository(tmp_path, dict.fromkeys([*paths, "deleted.onnx", "notes.txt"], ""))
    (tmp_path / "deleted.onnx").unlink()
    (tmp_path / "fusewatch.toml").write_text(
        configuration_text(repository_models(tmp_path)), encoding="utf-8"
    )
    cases = Selection(folder=tmp_path).cases()
    assert {case.source.path for case in cases} == {tmp_path / path for path in paths}
    assert len({case.name for case in cases}) == len(paths)


def test_of_many_models_those_nearest_the_root_are_listed(tmp_path, init):
    fixtures = [f"data/{number}.onnx" for number in range(MAX_LISTED_MODELS)]
    make_repository(tmp_path, dict.fromkeys([*fixtures, "shipped.onnx"], ""))
    assert "20 of the repository's 21" in init()
    listed = tomllib.loads((tmp_path / "fusewatch.toml").read_text())["model"]
    assert (len(listed), listed[0]) == (MAX_LISTED_MODELS, {"source": "./shipped.onnx"})


def test_the_examples_in_the_comments_load():
    uncommented = re.sub(r"^# (?=\[|\w+ = )", "", configuration_text([]), flags=re.MULTILINE)
    config = parse_config(uncommented.encode(), "fusewatch.toml")
    assert config.build.setup and config.model[0].batch == [1, 8]
