import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.bisect.candidates import commits_between, merged_branch
from support.repositories import commit, git, make_repository


@pytest.fixture
def commits(tmp_path, monkeypatch):
    monkeypatch.chdir(make_repository(tmp_path))
    made = {"fork": commit(tmp_path, {}, "fork")}
    git(tmp_path, "switch", "--create", "side")
    made["side"] = commit(tmp_path, {}, "side")
    git(tmp_path, "switch", "main")
    made["main"] = commit(tmp_path, {}, "main")
    git(tmp_path, "merge", "side", "--message", "merge")
    made["merge"] = git(tmp_path, "rev-parse", "HEAD")
    return made | {"tip": commit(tmp_path, {}, "tip")}


@pytest.mark.parametrize("titles", [["fork", "main", "merge", "tip"], ["side", "merge", "tip"]])
def test_the_line_follows_first_parents_that_descend_from_the_good_end(commits, titles):
    line = commits_between(commits[titles[0]], commits["tip"])
    assert [(each.title, each.commit) for each in line] == [(title, commits[title]) for title in titles]


def test_a_merge_names_its_branch(commits):
    assert merged_branch(commits["merge"]) == (f"git:{commits['fork'][:12]}", f"git:{commits['side'][:12]}")
    assert merged_branch(commits["tip"]) is None


@pytest.mark.parametrize(("good", "bad", "hint"), [("tip", "fork", "earlier"), ("side", "main", "part at")])
def test_the_good_end_must_be_an_ancestor(commits, good, bad, hint):
    with pytest.raises(InputError, match=hint):
        commits_between(commits[good], commits[bad])
