"""The environment variables of installers, of set-up commands, and of an installed build's workers."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fusewatch.runner.builds.indexes import index_variables
from fusewatch.runner.processes.environment import without_secrets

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
# Git sets these for its hooks. They would point our commands at the user's repository.
REPOSITORY_VARIABLE = re.compile(
    r"GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|INDEX_FILE|PREFIX|NAMESPACE|SHALLOW_FILE|GRAFT_FILE"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|QUARANTINE_PATH)"
)
_FIXED = {
    "UV_COMPILE_BYTECODE": "1",
    # Through uv's usual hard links, damage to one environment would reach its cache and every later one.
    "UV_LINK_MODE": "copy",
    "GIT_TERMINAL_PROMPT": "0",
    "NO_COLOR": "1",
}


@contextmanager
def installer_variables(project: Path | None = None) -> Iterator[dict[str, str]]:
    """`project` is the folder in which a set-up command runs."""
    with tempfile.TemporaryDirectory() as scratch:
        yield _inherited() | index_variables(Path(scratch), project) | _FIXED


def _inherited() -> dict[str, str]:
    variables = {
        name: value
        for name, value in without_secrets().items()
        if not _DIVERSION.fullmatch(name) and not REPOSITORY_VARIABLE.fullmatch(name)
    }
    return variables | {name: value for name, value in os.environ.items() if _INDEX_SETTING.fullmatch(name)}
