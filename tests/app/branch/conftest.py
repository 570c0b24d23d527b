"""A real bare repository as the remote, and databases that stand for the machines around it."""

from contextlib import ExitStack

import pytest

from fusewatch.app.branch import sync
from fusewatch.app.branch.remote import Branch
from fusewatch.db import Database
from support.repositories import git

BRANCH = "fusewatch-history"


class Forge:
    def __init__(self, folder, stack):
        self.folder, self._stack, self._count = folder, stack, 0
        self.remote = folder / "remote.git"
        git(folder, "init", "--bare", self.remote)
        git(self.remote, "config", "receive.denyNonFastForwards", "true")

    @property
    def branch(self):
        return Branch(str(self.remote), BRANCH)

    def database(self):
        self._count += 1
        return self._stack.enter_context(Database(self.folder / f"{self._count}.db"))

    def pull(self, database=None):
        """Into a new database, by default."""
        database = database or self.database()
        sync.pull(database, sync.fetch(self.branch))
        return database

    def push(self, database):
        return sync.push(database, self.branch)

    def files(self):
        return git(self.remote, "ls-tree", "-r", "--name-only", BRANCH).splitlines()

    def tip(self):
        return git(self.remote, "for-each-ref", "--format=%(objectname)", f"refs/heads/{BRANCH}")

    def clone(self):
        self._count += 1
        git(
            self.folder,
            "clone",
            "--branch",
            BRANCH,
            self.remote,
            folder := self.folder / f"clone-{self._count}",
        )
        return folder

    def hook(self, script):
        """Runs before each push is accepted."""
        (self.remote / "hooks/pre-receive").write_text(f"#!/bin/sh\n{script}\n")
        (self.remote / "hooks/pre-receive").chmod(0o755)


@pytest.fixture
def forge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sync, "MAX_WAIT_S", 0.05)
    with ExitStack() as stack:
        yield Forge(tmp_path, stack)
