"""The workflows that `init` writes, and where they install Fusewatch from, since it is on no index."""

import json
import re
import textwrap
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.git import ask_git, find_commit, origin_url
from fusewatch.runner.processes.redaction import without_credentials

# Neither admits a quote, a space or `${{`, which would mean something in a workflow.
_ACTION = re.compile(r"\w[\w-]*/[\w.-]+@[\w./+-]+", re.ASCII)
_URL_TEXT = r"[\w.~:/@+%=&!,\[\]-]+"
_URL = re.compile(
    rf"(git\+(https?|ssh|file)://{_URL_TEXT}|(https?|file)://{_URL_TEXT}\.(whl|zip|tar\.gz))(#{_URL_TEXT})?",
    re.ASCII,
)

WORKFLOWS = ("fusewatch-measure.yml", "fusewatch-comment.yml", "fusewatch-nightly.yml")
_STEP_INDENT = " " * 6


def read_template(name: str) -> str:
    return (Path(__file__).with_name("templates") / name).read_text(encoding="utf-8")


def write_new(path: Path, text: str) -> bool:
    """False if anything has that name already, even a link that leads nowhere."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(
            f"Cannot write {path}: a file or a broken link stands in place of a folder."
        ) from error
    try:
        file = path.open("x", encoding="utf-8")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(text)
    except BaseException:
        # The next try would keep half a file.
        path.unlink()
        raise
    return True


def is_action(source: str) -> bool:
    return _ACTION.fullmatch(source) is not None


def check_source(source: str) -> None:
    if without_credentials(source) != source:
        raise InputError("--source holds a login or a query, which would be committed with the workflows.")
    if not (is_action(source) or _URL.fullmatch(source)):
        raise InputError(
            f"--source {source!r} should read OWNER/REPO@REF, git+https://HOST/PATH@REF or https://HOST/FILE.whl."
        )


def own_source() -> str | None:
    """The remote URL that this very Fusewatch was installed from, pinned to what was installed."""
    origin = json.loads(distribution("fusewatch").read_text("direct_url.json") or "{}")
    url = without_credentials(origin.get("url", ""))
    checkout = origin.get("vcs_info")
    if url.startswith("file:"):
        url = _remote_of_clone(
            Path(url2pathname(urlsplit(url).path)), checkout["commit_id"] if checkout else "HEAD"
        )
    elif checkout:
        url = f"{checkout['vcs']}+{url}@{checkout['commit_id']}"
    details = {
        "sha256": origin.get("archive_info", {}).get("hashes", {}).get("sha256"),
        "subdirectory": origin.get("subdirectory"),
    }
    if fragment := "&".join(f"{key}={value}" for key, value in details.items() if value):
        url += f"#{fragment}"
    return url if _URL.fullmatch(url) else None


def _remote_of_clone(folder: Path, ref: str) -> str:
    """Empty unless the folder is a clone whose `origin` has that commit."""
    if not (folder / ".git").exists():
        return ""
    remote, commit = origin_url(folder), find_commit(ref, folder)
    pushed = commit and ask_git("for-each-ref", "--contains", commit, "refs/remotes/origin", folder=folder)
    return f"git+{remote}@{commit}" if remote and pushed else ""


def workflow_files(source: str | None) -> dict[Path, str]:
    """With no source, they read the repository variable FUSEWATCH_SOURCE."""
    steps = textwrap.indent(_install_steps(source), _STEP_INDENT)
    return {
        Path(".github/workflows", name): read_template(name).replace(f"{_STEP_INDENT}# __INSTALL__\n", steps)
        for name in WORKFLOWS
    }


def _install_steps(source: str | None) -> str:
    if source and is_action(source):
        return f"- uses: {source}\n"
    # `uses` takes neither a URL nor a variable, so these are action.yml's steps, written out.
    steps = read_template("install-steps.yml")
    if source:
        return steps.replace("__SOURCE__", json.dumps(source))
    steps = steps.replace("__SOURCE__", "${{ vars.FUSEWATCH_SOURCE }}")
    return read_template("require-variable-step.yml") + steps
