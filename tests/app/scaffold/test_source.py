import json
from importlib.metadata import PathDistribution

import pytest

from fusewatch.app.scaffold.source import check_source, is_action, own_source
from fusewatch.db.errors import InputError
from support.repositories import commit, git, make_repository

GIT = {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}
WHEEL = "https://example.invalid/fusewatch-0.1.0-py3-none-any.whl"


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        (None, None),
        ({"url": "file:///src/fusewatch", "dir_info": {"editable": True}}, None),
        ({"url": "file:///src/fusewatch", "vcs_info": GIT}, None),
        (
            {"url": "https://me:secret@example.invalid/f.git", "vcs_info": GIT},
            "git+https://example.invalid/f.git@abc123",
        ),
        (
            {"url": "ssh://git@example.invalid/f", "vcs_info": GIT, "subdirectory": "tools"},
            "git+ssh://git@example.invalid/f@abc123#subdirectory=tools",
        ),
        ({"url": f"{WHEEL}?token=secret", "archive_info": {}}, WHEEL),
        ({"url": WHEEL, "archive_info": {"hashes": {"sha256": "0f"}}}, f"{WHEEL}#sha256=0f"),
    ],
)
def test_the_default_is_the_remote_url_of_our_install(tmp_path, monkeypatch, origin, expected):
    if origin:
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr("fusewatch.app.scaffold.source.distribution", lambda _: PathDistribution(tmp_path))
    assert own_source() == expected


@pytest.mark.parametrize("by_git_url", [False, True])
def test_a_local_clone_stands_for_its_origin_if_that_has_the_commit(tmp_path, monkeypatch, by_git_url):
    def source_at(head):
        how = {"vcs_info": GIT | {"commit_id": head}} if by_git_url else {"dir_info": {}}
        (tmp_path / "direct_url.json").write_text(json.dumps({"url": clone.as_uri()} | how))
        return own_source()

    monkeypatch.setattr("fusewatch.app.scaffold.source.distribution", lambda _: PathDistribution(tmp_path))
    clone = make_repository(tmp_path / "my clone")
    pushed = commit(clone, {})
    git(clone, "remote", "add", "origin", "git@example.invalid:team/fusewatch.git")
    git(clone, "update-ref", "refs/remotes/origin/main", pushed)
    assert source_at(pushed) == f"git+https://example.invalid/team/fusewatch@{pushed}"
    assert source_at(commit(clone, {}, "Not pushed")) is None


@pytest.mark.parametrize(
    ("source", "action"),
    [
        ("example/fusewatch@release/1.0", True),
        ("git+https://example.invalid:8443/f.git@v1", False),
        ("git+file:///src/fusewatch", False),
        (WHEEL, False),
    ],
)
def test_accepted_sources(source, action):
    check_source(source)
    assert is_action(source) == action


@pytest.mark.parametrize(
    "source",
    [
        "",
        "fusewatch",
        "example/fusewatch",
        "example/fusewatch@v1\n",
        "dist/fusewatch.whl",
        "https://example.invalid/fusewatch",
        "git+https://example.invalid/${{github.token}}",
        "git+https://me:secret@example.invalid/f",
        f"{WHEEL}?token=secret",
    ],
)
def test_refused_sources(source):
    with pytest.raises(InputError, match="--source") as refusal:
        check_source(source)
    assert "secret" not in str(refusal.value)
