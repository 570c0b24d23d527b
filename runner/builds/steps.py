"""Runs the commands that make a build, git, uv and the user's own, each with the right variables."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fusewatch.db.errors import JobError
from fusewatch.runner.builds.git import REPOSITORY_VARIABLE
from fusewatch.runner.builds.indexes import index_variables
from fusewatch.runner.processes.child import without_secrets
from fusewatch.runner.processes.commands import run_to_the_end
from fusewatch.runner.processes.redaction import redacted_tail, secrets_in

# Python reads an empty variable as one that is not set.
ISOLATED = {"PYTHONPATH": "", "PYTHONHOME": ""}

# These say where packages come from, and are passed on although they may hold a login.
_INDEX_SETTING = re.compile(
    r"(PIP|UV)_(\w*INDEX\w*|FIND_LINKS|KEYRING_PROVIDER|PROXY|PYTHON_INSTALL_MIRROR)|(?i:(https?|all)_proxy)"
)
# These would install other versions than the build names, or install them elsewhere.
_DIVERSION = re.compile(
    r"UV_(CONSTRAINT|OVERRIDE|EXCLUDE|PYTHON|SYSTEM_PYTHON|PROJECT\w*|WORKING_DIR\w*|REQUIRE_HASHES)"
    r"|PIP_(CONSTRAINT|REQUIREMENT|TARGET|PREFIX|ROOT|USER|PYTHON)"
    r"|PYTHON(PATH|HOME|PYCACHEPREFIX)|VIRTUAL_ENV|CONDA_PREFIX"
)
_FIXED = {
    "UV_COMPILE_BYTECODE": "1",
    # Through uv's usual hard links, damage to one environment would reach its cache and every later one.
    "UV_LINK_MODE": "copy",
    "GIT_TERMINAL_PROMPT": "0",
    "NO_COLOR": "1",
}

LOG_LINES_SHOWN = 40


@contextmanager
def installer_variables(project: Path | None = None) -> Iterator[dict[str, str]]:
    """Gives the environment for uv and pip. `project` is the folder in which a set-up command runs."""
    with tempfile.TemporaryDirectory() as scratch:
        yield _inherited() | index_variables(Path(scratch), project) | _FIXED


def _inherited() -> dict[str, str]:
    variables = {
        name: value
        for name, value in without_secrets().items()
        if not _DIVERSION.fullmatch(name) and not REPOSITORY_VARIABLE.fullmatch(name)
    }
    return variables | {name: value for name, value in os.environ.items() if _INDEX_SETTING.fullmatch(name)}


class StepError(JobError):
    def __init__(self, cause: str, log: str) -> None:
        super().__init__(f"{cause}. The end of its log:\n{log}" if log else f"{cause}.")
        self.cause, self.log = cause, log


def run_step(
    what: str,
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    timeout: float,
    folder: Path | None = None,
) -> None:
    """Runs a command. Whatever it starts ends with it, and with this process however that ends."""
    with tempfile.TemporaryFile() as log:
        try:
            ending = run_to_the_end(command, environment, folder, (log, log), timeout)
        except OSError as error:
            raise JobError(f"{what} could not start: {error}") from error
        if ending.status is None:
            raise StepError(f"{what} ran into its `timeout` of {timeout:g} s", _end_of(log, environment))
        if ending.status:
            raise StepError(f"{what} {ending.fault}", _end_of(log, environment))


def _end_of(log: IO[bytes], environment: Mapping[str, str]) -> str:
    text = redacted_tail(log, secrets_in(os.environ, environment))
    return "\n".join(text.strip().splitlines()[-LOG_LINES_SHOWN:])
