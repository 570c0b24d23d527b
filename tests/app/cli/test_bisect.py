import shlex

import pytest

from fusewatch.db import Database
from support.commands import fusewatch, fusewatch_json
from support.models import HEADER, RELU, busy_graph, write_model
from support.repositories import commit, git, make_repository

FAST = busy_graph(20)
ENDS = ["net.onnxtxt", "--good", "git:start", "--bad", "git:main", "--budget", "1"]


def history(folder, *graphs):
    """A commit for each graph, titled by its place. Returns the commits."""
    make_repository(folder)
    commits = [
        commit(folder, {"net.onnxtxt": HEADER + graph}, f"Change {at}") for at, graph in enumerate(graphs)
    ]
    git(folder, "tag", "start", commits[0])
    return commits


@pytest.mark.integration
def test_the_large_slowdown_is_found_past_a_small_one(tmp_path):
    commits = history(tmp_path, *map(busy_graph, [20, 20, 23, 23, 80, 80]))
    run = fusewatch_json("bisect", *ENDS, cwd=tmp_path)
    found, (row,) = run["bisect"], run["rows"]
    assert (found["symptom"], found["undecided"], found["confirmed"]) == ("speed", [], True)
    assert (found["first_bad"]["commit"], found["first_bad"]["title"]) == (commits[4], "Change 4")
    assert (run["kind"], row["old"]["commit"], row["new"]["commit"]) == ("bisect", commits[3], commits[4])
    assert row["reasons"][-1] == "The compiled graph changed: MatMul 23 → 80."
    with Database(str(tmp_path / ".fusewatch/results.db")) as database:
        assert {database.run(step["runs"][0]).kind for step in found["steps"]} == {"bisect"}
    explained = fusewatch_json(*shlex.split(found["explain"])[1:], cwd=tmp_path)
    assert explained["rows"][0]["speed"] == "slower"


@pytest.mark.integration
def test_a_wrong_result_that_came_with_a_merge_is_traced_into_its_branch(tmp_path):
    history(tmp_path, FAST, FAST)
    git(tmp_path, "switch", "--create", "side")
    wrong = commit(tmp_path, {"net.onnxtxt": HEADER + FAST.replace("Neg", "Abs")}, "Drop \x1b[2Jthe sign")
    commit(tmp_path, {})
    git(tmp_path, "switch", "main")
    git(tmp_path, "merge", "--no-ff", "side", "--message", "Merge side")
    lines = fusewatch("bisect", *ENDS, cwd=tmp_path).stdout.splitlines()
    assert f"First bad commit: git:{git(tmp_path, 'rev-parse', 'HEAD')[:12]} Merge side" in lines
    (further,) = [shlex.split(line) for line in lines if line.startswith("  fusewatch bisect")]
    shown = fusewatch(*further[1:], cwd=tmp_path).stdout
    assert "is out of tolerance" in shown
    assert f"First bad commit: git:{wrong[:12]} Drop \\x1b[2Jthe sign" in shown


@pytest.mark.integration
def test_a_commit_that_does_not_build_leaves_a_range(tmp_path):
    history(tmp_path, FAST, FAST)
    unbuilt = commit(tmp_path, {"fusewatch.toml": '[build]\nsetup = "exit 7"\n'})
    bad = commit(tmp_path, {"fusewatch.toml": None, "net.onnxtxt": HEADER + FAST.replace("Neg", "NoSuchOp")})
    found = fusewatch_json("bisect", *ENDS, cwd=tmp_path)["bisect"]
    assert (found["symptom"], found["first_bad"]["commit"]) == ("error", bad)
    assert [each["commit"] for each in found["undecided"]] == [unbuilt]
    assert "status 7" in found["steps"][-1]["message"]
    shown = fusewatch("bisect", *ENDS, "--format", "markdown", cwd=tmp_path).stdout
    assert "The first bad commit is one of these 2" in shown


@pytest.mark.integration
def test_it_says_so_when_nothing_is_wrong(tmp_path):
    history(tmp_path, busy_graph(80), FAST, FAST)
    conclusion = fusewatch("bisect", *ENDS, cwd=tmp_path).stdout.splitlines()[-1]
    assert conclusion.startswith("Nothing to bisect")
    assert "--faster finds" in conclusion


@pytest.mark.integration
def test_a_gain_is_found_for_a_case_of_a_zoo_and_explained(tmp_path):
    commits = history(tmp_path, *map(busy_graph, [80, 80, 20, 20]))
    (tmp_path / "fusewatch.toml").write_text("budget = 1\n")
    (tmp_path / "zoo.toml").write_text('model = [{source = "net.onnxtxt"}, {source = "seeded:gru"}]\n')
    ends = ["--zoo", "zoo.toml", "--good", "git:start", "--bad", "git:main", "--faster"]
    assert "one model, not 2" in fusewatch("bisect", *ends, cwd=tmp_path, status=2).stderr
    *_, last_slow, first_fast, _, why = fusewatch(
        "bisect", *ends, "-k", "net", cwd=tmp_path
    ).stdout.splitlines()
    assert last_slow == f"Last slow commit: git:{commits[1][:12]} Change 1"
    assert first_fast == f"First fast commit: git:{commits[2][:12]} Change 2"
    (row,) = fusewatch_json(*shlex.split(why)[1:], cwd=tmp_path)["rows"]
    assert row["case"] == "net" and "The compiled graph changed: MatMul 20 → 80." in row["reasons"]


@pytest.mark.integration
def test_a_good_end_that_does_not_run_is_refused(tmp_path):
    history(tmp_path, FAST.replace("Neg", "NoSuchOp"), FAST)
    assert "does not run at the good end" in fusewatch("bisect", *ENDS, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("bad", "complaint"), [("onnxruntime==1.20.1", "two commits"), ("git:main", "same commit")]
)
def test_ends_that_make_no_line_are_refused(tmp_path, bad, complaint):
    history(tmp_path, RELU)
    done = fusewatch("bisect", "net.onnxtxt", "--good", "git:start", "--bad", bad, cwd=tmp_path, status=2)
    assert complaint in done.stderr


@pytest.mark.integration
def test_the_release_that_slowed_local_response_normalisation_is_found(tmp_path):
    graph = "lrn (float[1,24,20,20] x) => (float[1,24,20,20] y) { y = LRN<size=3>(x) }"
    ends = ["--good", "onnxruntime==1.20.0", "--bad", "onnxruntime==1.21.1", "--budget", "1"]
    found = fusewatch_json("bisect", write_model(tmp_path / "lrn.onnxtxt", graph), *ends, cwd=tmp_path)[
        "bisect"
    ]
    assert found["last_good"]["build"] == "onnxruntime==1.20.1"
    assert found["first_bad"]["build"] == "onnxruntime==1.21.0"
