import shutil
from pathlib import Path

import pytest

from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.builds.commits import open_checkout
from fusewatch.runner.builds.git import is_tracked
from support.repositories import commit, git, make_repository


@pytest.fixture
def repository():
    return make_repository(Path.cwd(), {"models/a.txt": "first"})


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_users_repository_is_left_exactly_as_it_was(repository, monkeypatch):
    first = git(repository, "rev-parse", "HEAD")
    git(repository, "tag", "--annotate", "--message=One", "v1")
    commit(repository, {"models/a.txt": "second"})
    (repository / "models/a.txt").write_text("not committed")
    hook = repository / ".git/hooks/post-checkout"
    hook.write_text(f"#!/bin/sh\ntouch '{repository}/hook-ran'\n")
    hook.chmod(0o755)
    before = contents(repository)
    monkeypatch.chdir("models")
    # As in a hook of the user's that calls Fusewatch.
    monkeypatch.setenv("GIT_INDEX_FILE", str(repository / ".git/index"))
    settings = repository.parent / "gitconfig"
    settings.write_text(f"[core]\nhooksPath = {hook.parent}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    with open_checkout("v1") as checkout, open_checkout("HEAD~1") as again:
        assert (checkout.commit, (checkout.folder / "models/a.txt").read_text()) == (first, "first")
        assert git(checkout.folder, "describe") == "v1"
        assert again == checkout
    assert contents(repository) == before


@pytest.mark.parametrize("ref", ["nowhere", "", "--all", "^HEAD", "HEAD:models", "0" * 40, "HEAD..HEAD"])
def test_an_unknown_ref_is_refused(repository, ref):
    with pytest.raises(InputError, match="has no branch, tag or commit"):
        open_checkout(ref)


@pytest.mark.parametrize("how", ["--depth=1", "--filter=blob:none"])
def test_an_incomplete_clone_works(repository, tmp_path, monkeypatch, how):
    git(repository, "config", "uploadpack.allowFilter", "true")
    older = commit(repository, {"models/a.txt": "second"})
    commit(repository, {"models/a.txt": "third"})
    git(tmp_path, "clone", how, repository.as_uri(), "clone")
    monkeypatch.chdir(tmp_path / "clone")
    if how == "--depth=1":
        with pytest.raises(InputError, match="shallow"):
            open_checkout(older)
        git(".", "fetch", "--depth=1", "origin", older)
    with open_checkout(older) as checkout:
        assert (checkout.folder / "models/a.txt").read_text() == "second"


def test_a_linked_worktree_works(repository, tmp_path, monkeypatch):
    git(repository, "worktree", "add", "--detach", tmp_path / "linked")
    commit(tmp_path / "linked", {"models/a.txt": "detached"})
    monkeypatch.chdir(tmp_path / "linked")
    with open_checkout("HEAD") as checkout:
        assert (checkout.folder / "models/a.txt").read_text() == "detached"


def test_a_submodule_comes_from_the_users_copy(repository, tmp_path):
    library = make_repository(tmp_path / "library", {"b.txt": "pushed"})
    git(repository, "submodule", "add", library, "third party")
    commit(repository / "third party", {"b.txt": "never pushed"})
    git(repository, "commit", "--all", "--message=Add a submodule")
    commit(repository / "third party", {"b.txt": "later"})
    shutil.rmtree(library)
    with open_checkout("HEAD") as checkout:
        assert (checkout.folder / "third party/b.txt").read_text() == "never pushed"
    assert is_tracked(Path("third party/b.txt"))


def test_a_submodule_that_the_user_lacks_is_fetched(repository, tmp_path, monkeypatch):
    make_repository(tmp_path / "library", {"b.txt": "pushed"})
    git(repository, "submodule", "add", "../library", "library")
    commit(repository, {})
    git(tmp_path, "clone", "--config=protocol.file.allow=always", repository, "elsewhere/clone")
    monkeypatch.chdir(tmp_path / "elsewhere/clone")
    with open_checkout("HEAD") as checkout:
        assert (checkout.folder / "library/b.txt").read_text() == "pushed"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="Git LFS is not installed")
@pytest.mark.parametrize("has_the_file", [True, False])
def test_large_files_are_real_and_not_pointers(repository, tmp_path, monkeypatch, has_the_file):
    git(repository, "lfs", "install", "--local")
    commit(repository, {".gitattributes": "*.onnx filter=lfs -text\n", "a.onnx": "weights"})
    assert git(repository, "show", "HEAD:a.onnx").startswith("version ")
    if has_the_file:
        git(repository, "remote", "add", "origin", tmp_path / "gone")
    else:
        git(tmp_path, "clone", repository.as_uri(), "clone")
        monkeypatch.chdir(tmp_path / "clone")
    before = contents(Path.cwd())
    with open_checkout("HEAD") as checkout:
        assert (checkout.folder / "a.onnx").read_text() == "weights"
        assert git(checkout.folder, "ls-files", "--others") == ""
    assert contents(Path.cwd()) == before


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="Git LFS is not installed")
def test_a_large_file_that_cannot_be_had_is_an_error_that_says_how_to_fetch_it(repository, tmp_path):
    git(repository, "lfs", "install", "--local")
    head = commit(repository, {".gitattributes": "*.onnx filter=lfs -text\n", "a.onnx": "weights"})
    git(repository, "remote", "add", "origin", tmp_path / "gone")
    shutil.rmtree(repository / ".git/lfs/objects")
    with pytest.raises(JobError, match=f"Run `git lfs fetch origin {head}` first"), open_checkout("HEAD"):
        pass


def test_no_credentials_are_saved(repository):
    git(repository, "remote", "add", "origin", "https://me:hunter2@example.invalid/a.git")
    git(repository, "config", "http.https://example.invalid/.extraheader", "Authorization: hunter2")
    with open_checkout("HEAD") as checkout:
        assert not any(b"hunter2" in content for content in contents(checkout.folder.parent).values())


def test_only_files_that_git_knows_are_tracked(repository, tmp_path, monkeypatch):
    (repository / "models/new.txt").touch()
    monkeypatch.chdir("models")
    assert is_tracked(Path("a.txt")) and is_tracked(repository / "models/a.txt")
    outside = make_repository(tmp_path / "other", {"c.txt": ""}) / "c.txt"
    assert not any(map(is_tracked, [Path("new.txt"), Path("*.txt"), outside]))
