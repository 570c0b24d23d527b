"""The commands as a user runs them: in a clone, with a token, and against a real Gitea."""

import os
import shutil
import threading
from base64 import b64encode
from contextlib import contextmanager

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from fusewatch.db import Database
from fusewatch.runner.builds.git import git_variables
from fusewatch.runner.builds.steps import installer_variables
from fusewatch.runner.processes.child import without_secrets
from support.commands import fusewatch
from support.gitea import gitea_server
from support.histories import contents, with_an_alert
from support.repositories import git, make_repository

pytestmark = pytest.mark.integration

TOKEN = "synthetic-token-for-tests"


@pytest.fixture
def clone(forge):
    """It has three nights in its default database."""
    folder = make_repository(forge.folder / "clone", {"src/a.txt": "first"})
    git(folder, "remote", "add", "origin", "../remote.git")
    with Database(folder / ".fusewatch/results.db") as database:
        with_an_alert(database)
    return folder


def files_in(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and ".fusewatch" not in path.parts
    }


def test_the_users_repository_is_left_exactly_as_it_was(forge, clone):
    (clone / "src/a.txt").write_text("staged")
    git(clone, "add", ".")
    before = files_in(clone)
    # As in a hook of the user's that calls Fusewatch.
    hooked = {"GIT_INDEX_FILE": str(clone / ".git/index")}
    assert "Pushed 3 runs, 1 alert" in fusewatch("history", "push", cwd=clone, env=hooked).stderr
    assert "Pulled 3 runs, 1 alert" in fusewatch("history", "pull", cwd=clone / "src", env=hooked).stderr
    assert files_in(clone) == before


def test_a_missing_branch_is_a_first_night_only_where_that_is_allowed(forge, clone):
    # Git's patterns match the ends of names.
    git(clone, "push", "origin", "main:refs/heads/old/refs/heads/fusewatch-history")
    said = fusewatch("history", "pull", "--must-exist", "--db", "new.db", cwd=clone, status=2).stderr
    assert "To start afresh" in said and not (clone / "new.db").exists()
    assert "no branch" in fusewatch("history", "pull", "--db", "new.db", cwd=clone).stderr
    assert (
        "Packed nothing new" in fusewatch("history", "pack", "-o", "pack", "--db", "new.db", cwd=clone).stderr
    )
    fusewatch("history", "push", "pack", cwd=clone)
    assert not forge.tip()
    shutil.rmtree(forge.remote)
    assert "Cannot fetch" in fusewatch("history", "pull", cwd=clone, status=3).stderr


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--branch", "main"], "is not a history"),
        (["--branch", "a b"], "a name that git allows"),
        (["--remote", "upstream"], "no remote of a repository"),
        (["--remote=--upload-pack=touch x"], "no remote of a repository"),
    ],
)
def test_a_wrong_place_is_refused(forge, clone, options, said):
    git(clone, "push", "origin", "main")
    assert said in fusewatch("history", "push", *options, cwd=clone, status=2).stderr
    assert git(forge.remote, "rev-list", "--all", "--count") == "1"


@contextmanager
def server(answer):
    """Yields its address, and the logins that it is sent."""
    logins = set()

    @Request.application
    def application(request):
        logins.add(request.authorization and (request.authorization.username, request.authorization.password))
        return answer(request)

    listening = make_server("127.0.0.1", 0, application)
    threading.Thread(target=listening.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{listening.port}", logins
    finally:
        listening.shutdown()


def refuse(request):
    return Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})


@pytest.mark.parametrize(
    ("login", "variables", "sent"),
    [
        ("", {"FUSEWATCH_GIT_TOKEN": f"{TOKEN}\n"}, ("x-access-token", TOKEN)),
        ("gitlab-ci-token:of-the-job@", {"FUSEWATCH_GIT_TOKEN": TOKEN}, ("x-access-token", TOKEN)),
        ("", {"FUSEWATCH_GIT_TOKEN": TOKEN, "CI_JOB_TOKEN": TOKEN}, ("gitlab-ci-token", TOKEN)),
        ("deployer@", {"FUSEWATCH_GIT_TOKEN": TOKEN}, ("deployer", TOKEN)),
        (f"gitlab-ci-token:{TOKEN}@", {}, ("gitlab-ci-token", TOKEN)),
    ],
)
def test_the_login_is_one_that_the_forges_take(clone, login, variables, sent):
    with server(refuse) as (address, logins):
        git(clone, "remote", "set-url", "origin", address.replace("//", f"//{login}") + "/a.git")
        if variables:
            git(clone, "config", f"http.{address}/.extraheader", "Authorization: Basic b2xkOm9sZA==")
        assert TOKEN not in fusewatch("history", "pull", cwd=clone, env=variables, status=3).stderr
    assert logins == {None, sent}


def test_the_token_does_not_follow_a_redirect_to_another_server(clone):
    with (
        server(refuse) as (other, logins),
        server(lambda request: Response(status=302, headers={"Location": other + request.full_path})) as (
            own,
            _,
        ),
    ):
        fusewatch(
            "history",
            "pull",
            "--remote",
            f"{own}/a.git",
            cwd=clone,
            env={"FUSEWATCH_GIT_TOKEN": TOKEN},
            status=3,
        )
    assert logins == {None}


def test_no_build_gets_the_token(monkeypatch):
    monkeypatch.setenv("FUSEWATCH_GIT_TOKEN", TOKEN)
    with installer_variables() as of_set_up:
        assert TOKEN not in str([without_secrets(), of_set_up, git_variables([])])


def test_a_reader_pulls_and_packs_and_only_a_writer_pushes(forge, clone):
    home = forge.folder / "home"
    home.mkdir()
    (home / ".gitconfig").write_text("[credential]\nhelper = store\n")
    # The trace has the arguments of every process that git starts.
    watched = {"HOME": str(home), "FUSEWATCH_CACHE": str(home / "cache"), "GIT_TRACE": str(home / "trace")}
    with gitea_server() as gitea:
        writer, reader = gitea.add_user("writer"), gitea.add_user("reader")
        gitea.call("writer", "POST", "/user/repos", name="private", private=True)
        gitea.call("writer", "PUT", "/repos/writer/private/collaborators/reader", permission="read")
        git(clone, "remote", "set-url", "origin", f"{gitea.address}/writer/private.git")

        def history(token, *arguments, status=0):
            variables = watched | {"FUSEWATCH_GIT_TOKEN": token}
            said = fusewatch("history", *arguments, cwd=clone, env=variables, status=status).stderr
            (home / f"log-{os.urandom(4).hex()}").write_text(said)
            return said

        for token in ("", "wrong-token"):
            assert "Cannot fetch" in history(token, "pull", status=3)
        history(reader, "pack", "-o", "pack")
        assert "Cannot push" in history(reader, "push", "pack", status=3)
        history(writer, "push", "pack")
        history(reader, "pull", "--must-exist", "--db", "pulled.db")
    with Database(clone / "pulled.db") as pulled, Database(clone / ".fusewatch/results.db") as own:
        assert contents(pulled) == contents(own)
    written = b"".join([*files_in(home).values(), *files_in(clone).values()])
    assert b"git-remote-http" in written
    for token in (writer, reader):
        assert token.encode() not in written and b64encode(f"x-access-token:{token}".encode()) not in written
