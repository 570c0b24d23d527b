import shlex
from pathlib import Path

import pytest

from fusewatch.db import InputError
from fusewatch.runner.measure.plan import Request
from fusewatch.runner.pull_requests.plan import Proposal, commits_to_compare, plan_pull_request
from fusewatch.runner.zoo.cases import FileSource
from fusewatch.runner.zoo.selection import Selection
from support.repositories import commit, git, make_repository

NET = '[[model]]\nname = "net"\nsource = "net.onnx"\n'


def contents(source):
    return source.path.read_text() if isinstance(source, FileSource) else str(source)


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """The plan, and for each row the contents of the model on either side."""

    def planned(base, head, prebuilt=None, **selection):
        folder = make_repository(tmp_path / "repository", {"net.onnx": "base net"} | base)
        git(folder, "switch", "--create", "change")
        commit(folder, head)
        monkeypatch.chdir(folder)
        with plan_pull_request(Request(Selection(**selection)), Proposal("main", "change"), prebuilt) as made:
            return made, {
                row.case.name: [side.case and contents(side.case.source) for side in (row.old, row.new)]
                for row in made.rows
            }

    return planned


@pytest.mark.parametrize("pattern", [None, "[n]et"])
def test_a_reproduce_command_selects_its_own_case_alone(plan, pattern):
    def listing(*names):
        return {"fusewatch.toml": "".join(NET.replace('"net"', f'"{name}"') for name in names)}

    made, _ = plan(listing("net", "a[1]"), listing("net", "a[1]", "resnet"), pattern=pattern)
    assert len(made.rows) == (1 if pattern else 3)
    for row in made.rows:
        again = Selection(pattern=shlex.split(row.reproduce)[-1])
        assert [case.name for case in again.cases()] == [row.case.name]


@pytest.mark.parametrize(("listing", "notes"), [("", 1), ('variants = ["fused"]\n', 0)])
def test_a_variant_that_nobody_listed_is_told_of(plan, listing, notes):
    made, _ = plan({"fusewatch.toml": f'{listing}{NET}[variant.ours]\ntransform = "a:b"'}, {})
    assert ["not measured: ours" in note for note in made.notes] == [True] * notes


def test_a_pull_request_cannot_loosen_its_gate_and_is_told_on(plan):
    loose = f'threshold = 50\nvariants = ["unfused"]\n{NET}known_failure = "no"\ntolerance.atol = 9'
    made, models = plan({"fusewatch.toml": NET}, {"fusewatch.toml": loose, "net.onnx": "head net"})
    (row,) = made.rows
    assert models == {"net": ["base net", "head net"]}
    assert (made.config.threshold, row.new.variant.name) == (3, "fused")
    assert (row.case.settings.known_failure, row.case.settings.tolerance.atol) == (None, None)
    for change in ("threshold 3 → 50", 'net: known_failure unset → "no"', "net: tolerance.atol unset → 9"):
        assert change in made.notes[0]


def test_an_unlisted_case_is_still_measured_and_a_new_one_is_added(plan):
    head = {"fusewatch.toml": '[[model]]\nsource = "other.onnx"', "other.onnx": "other"}
    made, models = plan({"fusewatch.toml": NET}, head)
    assert models == {"net": ["base net", "base net"], "other": [None, "other"]}
    assert "net is no longer listed; other is added" in made.notes[0]


@pytest.mark.parametrize(
    ("base", "head", "models"),
    [
        ("hf:a/b/m.onnx@v1", "hf:a/b/m.onnx@v2", ["hf:a/b/m.onnx@v1", "hf:a/b/m.onnx@v2"]),
        ("net.onnx", "hf:a/b/m.onnx", ["base net", "hf:a/b/m.onnx"]),
        ("hf:a/b/m.onnx", "net.onnx", ["hf:a/b/m.onnx", "head net"]),
    ],
)
def test_each_side_gets_its_own_source_on_the_hub(plan, base, head, models):
    before, after = ({"fusewatch.toml": NET.replace("net.onnx", source)} for source in (base, head))
    assert plan(before, after | {"net.onnx": "head net"})[1] == {"net": models}


def test_a_deleted_model_is_removed(plan):
    assert plan({"fusewatch.toml": NET}, {"net.onnx": None})[1] == {"net": ["base net", None]}


def test_a_moved_model_is_compared_with_its_old_self(plan):
    head = {
        "net.onnx": None,
        "models/net.onnx": "moved",
        "fusewatch.toml": NET.replace('"net.', '"models/net.'),
    }
    assert plan({"fusewatch.toml": NET}, head)[1] == {"net": ["base net", "moved"]}


@pytest.mark.parametrize(
    ("base", "note"), [({}, "has no configuration"), ({"fusewatch.toml": "?"}, "is broken")]
)
def test_the_heads_configuration_serves_where_the_base_has_none(plan, base, note):
    made, models = plan(base, {"fusewatch.toml": f"threshold = 7\n{NET}"})
    assert (made.config.threshold, models) == (7, {"net": ["base net", "base net"]})
    assert note in made.notes[0]


def test_a_zoo_file_comes_from_the_base_too(plan):
    made, _ = plan({"big.toml": NET}, {"big.toml": f"threshold = 40\n{NET}"}, zoo="big.toml")
    assert (made.config.threshold, made.zoo) == (3, "big")
    assert "--zoo big.toml -k net" in made.rows[0].reproduce


def test_prebuilt_sides_take_models_from_their_commits_and_run_no_setup(plan):
    base = {"fusewatch.toml": f'build.setup = "exit 1"\n{NET}'}
    made, models = plan(base, {"net.onnx": "head net"}, prebuilt=("current", "current"))
    assert (models, made.notes) == ({"net": ["base net", "head net"]}, ())
    assert (made.rows[0].old.build.commit, made.rows[0].new.build.commit) == (
        made.about["pull_request"].base,
        made.about["pull_request"].head,
    )


def test_stored_outputs_are_the_bases(plan):
    base = {"fusewatch.toml": f'{NET}inputs = "x.npz"\noutputs = "y.npz"', "x.npz": "x", "y.npz": "right"}
    (row,) = plan(base, {"y.npz": "bent"})[0].rows
    assert Path(row.new.case.settings.outputs).read_text() == "right"


@pytest.mark.parametrize("by_name", [True, False])
def test_a_shallow_clone_is_deepened_to_the_merge_base(tmp_path, monkeypatch, by_name):
    origin = make_repository(tmp_path / "origin", {"a": "1"})
    fork_point = commit(origin, {"a": "2"})
    git(origin, "switch", "--create", "change")
    head = [commit(origin, {"b": str(n)}) for n in range(3)][-1]
    git(origin, "switch", "main")
    tip = [commit(origin, {}) for _ in range(60)][-1]
    git(tmp_path, "clone", "--depth=1", "--branch=change", origin.as_uri(), "clone")
    monkeypatch.chdir(tmp_path / "clone")
    assert commits_to_compare("main" if by_name else tip, "HEAD") == (fork_point, head)
    with pytest.raises(InputError, match="no branch, tag or commit 'mian'"):
        commits_to_compare("mian", "HEAD")
