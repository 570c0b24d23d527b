import shlex

import pytest

from support.commands import fusewatch, fusewatch_json
from support.models import HEADER, RELU, busy_graph, write_model
from support.repositories import commit, git, make_repository

PADDED_POOL = """
pool (float[1,2,6,6] x) => (float[1,2,6,6] y) <int64[8] border = {0,0,1,1,0,0,1,1}> {
  framed = Pad(x, border)
  y = AveragePool<kernel_shape=[3,3]>(framed)
}"""


def listing(*names):
    return "".join(f'[[model]]\nsource = "models/{name}.onnxtxt"\n' for name in names)


@pytest.mark.integration
def test_two_model_files_make_one_row_that_says_why(tmp_path):
    write_model(tmp_path / "before.onnxtxt", busy_graph(10))
    write_model(tmp_path / "after.onnxtxt", busy_graph(60))
    sides = ["--old", "before.onnxtxt", "--new", "after.onnxtxt"]
    (row,) = fusewatch_json("compare", *sides, cwd=tmp_path, status=1)["rows"]
    assert (row["case"], row["speed"], row["accuracy"]) == ("after", "slower", "passed")
    assert row["reasons"][-1] == "The compiled graph changed: MatMul 10 → 60."
    assert row["reasons"][0].startswith("MatMul")
    assert shlex.split(row["reproduce"]) == ["fusewatch", "compare", *sides]


@pytest.mark.integration
def test_two_commits_are_compared_by_their_own_models(tmp_path):
    files = {"models/net.onnxtxt": HEADER + busy_graph(10), "models/gone.onnxtxt": HEADER + RELU}
    folder = make_repository(tmp_path / "repository", files | {"fusewatch.toml": listing("net", "gone")})
    old = git(folder, "rev-parse", "HEAD")
    files = {"models/net.onnxtxt": HEADER + busy_graph(60), "models/fresh.onnxtxt": HEADER + RELU}
    new = commit(folder, files | {"models/gone.onnxtxt": None, "fusewatch.toml": listing("fresh", "net")})
    (folder / "models/net.onnxtxt").write_text("an edit in progress")
    run = fusewatch_json("compare", "--old", "git:HEAD~", "--new", "git:main", cwd=folder, status=1)
    rows = {row["case"]: row for row in run["rows"]}
    assert {case: row["speed"] for case, row in rows.items()} == {
        "net": "slower",
        "gone": "removed",
        "fresh": "added",
    }
    assert (rows["net"]["old"]["commit"], rows["net"]["new"]["commit"]) == (old, new)
    assert rows["net"]["old"]["model_id"] == rows["net"]["new"]["model_id"] == "path:models/net.onnxtxt"
    assert f"--old git:{old[:12]} --new git:{new[:12]}" in rows["net"]["reproduce"]
    assert (folder / "models/net.onnxtxt").read_text() == "an edit in progress"


@pytest.mark.parametrize(
    ("sides", "complaint"),
    [
        (["--old", "current", "--new", "main"], "git:main"),
        (["--old", "current", "--new", "a.onnx"], "not one of each"),
        (["--old", "a.onnx", "--new", "b.onnx"], "no file a.onnx"),
    ],
)
def test_sides_that_make_no_sense_are_refused(tmp_path, sides, complaint):
    assert complaint in fusewatch("compare", *sides, cwd=tmp_path, status=2).stderr


@pytest.mark.integration
def test_a_release_that_computes_wrongly_fails_and_its_rule_is_named(tmp_path):
    model = write_model(tmp_path / "pool.onnxtxt", PADDED_POOL)

    def row(command, old, new):
        sides = ["--old", f"onnxruntime=={old}", "--new", f"onnxruntime=={new}", "--budget", "0.1"]
        return fusewatch_json(command, model, *sides, cwd=tmp_path, status=None)["rows"][0]

    into = row("explain", "1.17.3", "1.20.1")
    assert (into["accuracy"], into["culprits"]) == ("failed", ["Pad_Fusion"])
    assert (into["old"]["runtime"], into["new"]["runtime"]) == ("onnxruntime 1.17.3", "onnxruntime 1.20.1")
    assert row("compare", "1.20.1", "1.21.1")["accuracy"] == "fixed"
