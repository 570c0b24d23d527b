"""A branch of a remote repository, read and appended to through a bare copy in the cache.

The user's own repository only says where the remote is and how to reach it. Nothing is written there.
"""

import fcntl
import logging
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fusewatch.db.document.base import fingerprint
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.builds.git import (
    GIT_TIMEOUT_S,
    TOKEN_VARIABLE,
    Setting,
    access_settings,
    ask_git,
    git_variables,
    local_settings,
    repository_root,
)
from fusewatch.runner.processes.child import signal_when_closed
from fusewatch.runner.processes.folders import cache_folder, locked
from fusewatch.runner.processes.redaction import redacted, secrets_in, without_credentials

log = logging.getLogger(__name__)

# Git asks it only once the remote's own host wants a login, and so not after a redirect to another.
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$FUSEWATCH_USER" "$FUSEWATCH_PASSWORD"; }; f"""
_OWN_SETTINGS = [
    # A transfer that stands still for a minute ends.
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "60"),
    # The user's settings for their own code must not apply to this copy.
    ("push.gpgSign", "false"),
    ("push.recurseSubmodules", "no"),
    ("gc.autoDetach", "false"),
]
_FETCHED, _PROPOSED = "refs/heads/fetched", "refs/heads/proposed"
# Git refuses to go on while one of these is there, and leaves them if it is killed.
_GITS_LOCKS = ("*.lock", "packed-refs.new", "refs/**/*.lock", "objects/pack/*.keep")


class RemoteError(JobError):
    """The remote could not be reached, or refused."""


class Branch:
    def __init__(self, remote: str, name: str) -> None:
        """`remote` is the name of one of the repository's remotes, a URL or a path."""
        self.ref = f"refs/heads/{name}"
        if ask_git("check-ref-format", self.ref) is None:
            raise InputError(f"--branch needs git, and a name that git allows, which {name!r} is not.")
        address, push_address = _address(remote), _address(remote, "--push")
        self._variables = _variables(address, push_address)
        self.name = f"{name} of {without_credentials(address)}"
        self._folder = cache_folder("history") / fingerprint(without_credentials(address), name)
        self._folder.mkdir(exist_ok=True)
        hashes = ask_git("rev-parse", "--show-object-format") or "sha1"
        with self._to_ourselves():
            if not (self._folder / "objects").exists():
                # Git makes that last, and may refuse what a killed attempt had made before.
                for made in self._folder.iterdir():
                    (shutil.rmtree if made.is_dir() else os.unlink)(made)
                self._git("init", "--quiet", "--bare", "--template=", f"--object-format={hashes}")

    def fetch(self) -> str | None:
        """Returns the latest commit, or None if the remote answers that it has no such branch."""
        with self._to_ourselves():
            listed = self._git("ls-remote", "origin", self.ref, fault=f"Cannot fetch the branch {self.name}")
            tips = {ref: commit for commit, ref in map(str.split, listed.splitlines())}
            before = self.last_fetched()
            if self.ref not in tips:
                self._git("update-ref", "-d", _FETCHED)
            elif tips[self.ref] != before:
                arguments = ("--quiet", "--no-tags", "origin", f"+{self.ref}:{_FETCHED}")
                self._git("fetch", *arguments, fault=f"Cannot fetch the branch {self.name}")
            if before and not self.contains(before):
                log.warning("The branch %s has lost nights that it had when it was last fetched.", self.name)
            return self.last_fetched()

    def contains(self, commit: str) -> bool:
        """Tells whether the branch, as last fetched, has that commit."""
        return self.last_fetched() is not None and commit in self._git("rev-list", _FETCHED).split()

    def last_fetched(self) -> str | None:
        return self._git("for-each-ref", "--format=%(objectname)", _FETCHED) or None

    def files(self, commit: str | None) -> dict[str, str]:
        """Maps the path of each ordinary file to the id of its contents."""
        listing = self._git("ls-tree", "-r", "-z", commit) if commit else ""
        return {path: blob for blob, path in re.findall(r"(?:^|\0)100\d+ blob (\w+)\t([^\0]+)", listing)}

    def read(self, blobs: Iterable[str], limit: int) -> Generator[bytes, None, None]:
        """Yields their contents. Of one that has more bytes than `limit`, it yields one more and ends."""
        with subprocess.Popen(
            ["git", "cat-file", "--batch"],
            cwd=self._folder,
            env=self._variables | {"GIT_DIR": "."},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as git:
            assert git.stdin and git.stdout
            for blob in blobs:
                git.stdin.write(f"{blob}\n".encode())
                git.stdin.flush()
                header = git.stdout.readline().split()
                if len(header) != 3:
                    raise JobError(f"The copy of the branch {self.name} is damaged. Delete {self._folder}.")
                yield git.stdout.read(min(int(header[2]), limit + 1))
                if int(header[2]) > limit:
                    return
                git.stdout.read(1)

    def append(self, parent: str | None, files: Mapping[str, bytes], message: str) -> None:
        """Pushes one commit that adds the files. Raises RemoteError if the branch has left `parent`."""

        def data(content: bytes) -> bytes:
            return b"data %d\n%s\n" % (len(content), content)

        stream = [
            f"commit {_PROPOSED}\ncommitter Fusewatch <fusewatch@localhost> now\n".encode(),
            data(message.encode()),
            f"from {parent}\n".encode() if parent else b"",
            *(f"M 100644 inline {path}\n".encode() + data(content) for path, content in files.items()),
        ]
        with self._to_ourselves():
            self._git("update-ref", "-d", _PROPOSED)
            self._git("fast-import", "--quiet", "--date-format=now", given=b"".join(stream))
            fault = f"Cannot push to the branch {self.name}"
            self._git("push", "--quiet", "origin", f"{_PROPOSED}:{self.ref}", fault=fault)
            self._git("update-ref", _FETCHED, _PROPOSED)

    @contextmanager
    def _to_ourselves(self) -> Iterator[None]:
        with locked(self._folder, fcntl.LOCK_EX):
            for stale in [path for pattern in _GITS_LOCKS for path in self._folder.glob(pattern)]:
                stale.unlink(missing_ok=True)
            yield

    def _git(self, *arguments: str, given: bytes = b"", fault: str | None = None) -> str:
        """Runs git in the copy. `fault` opens the error of a command that talks to the remote."""
        try:
            with _running(["git", *arguments], self._folder, self._variables | {"GIT_DIR": "."}) as git:
                output, errors = git.communicate(given, GIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise RemoteError(f"{fault}: git took more than {GIT_TIMEOUT_S} s.") from None
        if git.returncode == 0:
            return output.decode(errors="replace").strip()
        said = redacted(errors.decode(errors="replace").strip(), secrets_in(self._variables))
        if fault:
            raise RemoteError(f"{fault}. Git said:\n{said}")
        raise JobError(f"Git failed in {self._folder}, which is only a copy and can be deleted:\n{said}")


@contextmanager
def _running(
    command: list[str], folder: Path, variables: dict[str, str]
) -> Iterator["subprocess.Popen[bytes]"]:
    """However we end, git gets SIGTERM, on which it removes its locks.

    It stays in our process group, so that ssh can ask for a passphrase.
    """
    with ExitStack() as stack:
        far_lifeline, lifeline = os.pipe()
        stack.callback(os.close, lifeline)
        stack.callback(os.close, far_lifeline)
        pipe = subprocess.PIPE
        git = stack.enter_context(
            subprocess.Popen(
                command,
                cwd=folder,
                env=variables,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                pass_fds=[far_lifeline],
            )
        )
        stack.callback(git.terminate)
        signal_when_closed(far_lifeline, git.pid, signal.SIGTERM)
        yield git


def _address(remote: str, *flags: str) -> str:
    """Returns the URL or the absolute path that a remote's name, a URL or a path stands for."""
    named = remote in (ask_git("remote") or "").splitlines()
    address = (named and ask_git("remote", "get-url", *flags, "--", remote)) or remote
    if re.match(r"[^/]+:", address):
        return address
    path = ((named and repository_root()) or Path()) / Path(address).expanduser()
    if not named and not (remote and path.exists()):
        raise InputError(
            f"{remote!r} is no URL, no folder, and no remote of a repository around the current folder. "
            "Name the one that holds the history with --remote."
        )
    return str(path.resolve())


def _variables(address: str, push_address: str) -> dict[str, str]:
    """Returns git's environment, which alone holds the remote's address and its login."""
    settings: list[Setting] = [*access_settings(local_settings(Path())), *_OWN_SETTINGS]
    login: dict[str, str] = {}
    if re.match("https?://", address):
        parts, token = urlsplit(address), os.environ.get(TOKEN_VARIABLE, "").strip()
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        if token:
            # Any name goes with a token, except that GitLab knows a job's token by this one.
            usual = "gitlab-ci-token" if token == os.environ.get("CI_JOB_TOKEN") else "x-access-token"
            user, password = usual if password else user or usual, token
            # A checkout may have saved another login, which git would send instead.
            settings = [each for each in settings if not each[0].endswith((".extraheader", ".insteadof"))]
        if password:
            login = {"FUSEWATCH_USER": user, "FUSEWATCH_PASSWORD": password}
            if push_address == address:
                push_address = without_credentials(address)
            address = without_credentials(address)
            host = f"{parts.scheme}://{urlsplit(address).netloc}"
            # The empty value drops the user's own helpers, which would store the token.
            settings += [(f"credential.{host}.helper", value) for value in ("", _HELPER)]
    settings += [("remote.origin.url", address), ("remote.origin.pushurl", push_address)]
    return git_variables(settings) | login
