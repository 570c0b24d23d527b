"""Downloads from the Hugging Face Hub into its own cache, which locks and works offline."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from fusewatch.db.errors import JobError
from fusewatch.runner.processes.full_disk import FullDiskError, tells_of_full_disk
from fusewatch.runner.zoo.sources import HubSource

log = logging.getLogger(__name__)


class DownloadError(JobError):
    """In a run, this costs the model its own row only."""


def download(source: HubSource, external_files: Callable[[Path], list[str]]) -> Path:
    model = download_file(source.repository, source.file, source.revision)
    # The cache names a snapshot after its commit. A branch might move between the two downloads.
    commit = model.parents[source.file.count("/")].name
    for location in external_files(model):
        download_file(source.repository, str(PurePosixPath(source.file).parent / location), commit)
    return model


def download_file(repository: str, file: str, revision: str | None) -> Path:
    path = _ask_the_hub(repository, file, revision)
    if _is_damaged(path):
        log.warning("The cached copy of %s from %s is damaged, so it is downloaded again.", file, repository)
        path = _ask_the_hub(repository, file, revision, again=True)
    return path


def _ask_the_hub(repository: str, file: str, revision: str | None, again: bool = False) -> Path:
    from huggingface_hub import constants, hf_hub_download

    try:
        return Path(hf_hub_download(repository, file, revision=revision, force_download=again))
    except Exception as error:  # The hub's client lets through the errors of whichever HTTP library it uses.
        cause = " ".join(str(error).split())
        if tells_of_full_disk(cause):
            raise FullDiskError(
                f"The disk that holds the downloads, {constants.HF_HUB_CACHE}, has no room for {file} from "
                f"{repository}. Make room, or set HF_HUB_CACHE to another folder."
            ) from error
        raise DownloadError(f"Could not download {file} from {repository}: {cause}") from error


def _is_damaged(path: Path) -> bool:
    """The hub's client never checks its cache. It links each file to a blob that is named after its hash."""
    expected = path.readlink().name if path.is_symlink() else ""
    if len(expected) == 64:  # A file in Git LFS.
        digest = hashlib.sha256()
    elif len(expected) == 40:  # A file in git itself.
        digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
    else:
        return False
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: digest).hexdigest() != expected
