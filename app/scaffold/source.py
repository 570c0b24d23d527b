"""Where the pipelines get Fusewatch from."""

import json
import re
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
    """Returns the remote URL that this very Fusewatch was installed from, pinned to what was installed."""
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
    """Returns the commit's URL for pip, or nothing unless the folder is a clone whose `origin` has it."""
    if not (folder / ".git").exists():
        return ""
    remote, commit = origin_url(folder), find_commit(ref, folder)
    pushed = commit and ask_git("for-each-ref", "--contains", commit, "refs/remotes/origin", folder=folder)
    return f"git+{remote}@{commit}" if remote and pushed else ""
