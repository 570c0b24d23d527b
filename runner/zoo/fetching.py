"""Downloads models from the Hugging Face Hub, and keeps those that take a while to export or convert."""

import functools
import hashlib
import importlib.util
import json
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Literal

from fusewatch.db.errors import JobError
from fusewatch.runner.cache import DAY_S, Recipe, open_cached, remove_unused
from fusewatch.runner.processes.child import Child, ChildError, without_secrets
from fusewatch.runner.processes.folders import FullDiskError, tells_of_full_disk
from fusewatch.runner.zoo.cases import HubSource, TorchHub
from fusewatch.runner.zoo.exports import RECIPES, Export

log = logging.getLogger(__name__)

MODEL = Path("files/model.onnx")
# Every commit that changes a converted model adds one to the cache.
CONVERSIONS_KEEP_FOR_S = 7 * DAY_S

TIMEOUT_S = 1800


class DownloadError(JobError):
    """A model cannot be had. In a run, this costs its own row only."""


class OutageError(DownloadError):
    """The download failed, but not because the hub refused the model's name."""


def download(source: HubSource, external_files: Callable[[Path], list[str]]) -> Path:
    model = download_file(source.repository, source.file, source.revision)
    # The cache names a snapshot after its commit. A branch might move between the two downloads.
    commit = model.parents[source.file.count("/")].name
    for location in external_files(model):
        download_file(source.repository, str(PurePosixPath(source.file).parent / location), commit)
    return model


@functools.cache
def download_weights(source: TorchHub) -> Path | None:
    """Returns the folder with a PyTorch model's configuration and weights. Pickles are never fetched."""
    if not source.has_weights:
        return None
    folder = download_file(source.repository, source.file, source.revision).parent
    fetch = functools.partial(download_file, source.repository, revision=folder.name)
    try:
        fetch("model.safetensors")
    except OutageError:
        raise
    except DownloadError as error:
        try:
            index = fetch("model.safetensors.index.json")
        except DownloadError:
            raise error from None
        for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
            fetch(shard)
    return folder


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
        kind = DownloadError if _is_refusal(error) else OutageError
        raise kind(f"Could not download {file} from {repository}: {cause}") from error


def _is_refusal(error: BaseException | None) -> bool:
    """Tells whether the name is invalid, or the hub answered that it has no such file for us."""
    from huggingface_hub.errors import DisabledRepoError, GatedRepoError, HfHubHTTPError, HFValidationError

    if isinstance(error, HFValidationError | GatedRepoError | DisabledRepoError):
        return True
    if isinstance(error, HfHubHTTPError):
        # A missing repository is 401 to a stranger. Any other 403 may be a proxy's, or an expired link's.
        return error.response.status_code in (400, 401, 404)
    # The client wraps most errors in one that says that the cache lacks the file too.
    return error is not None and _is_refusal(error.__cause__)


def _is_damaged(path: Path) -> bool:
    """Checks a download against the hash that its blob is named after, as the hub's client never does."""
    expected = path.readlink().name if path.is_symlink() else ""
    if len(expected) == 64:  # A file in Git LFS.
        digest = hashlib.sha256()
    elif len(expected) == 40:  # A file in git itself.
        digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
    else:
        return False
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: digest).hexdigest() != expected


def stored_model(
    category: Literal["exported", "converted"], name: str, identity: object, make: Callable[[Path], None]
) -> Path:
    """Returns a cached model, which `identity` decides. `make` writes it to a path, in its own folder."""

    def fill(folder: Path) -> None:
        if category == "converted":
            remove_unused(category, CONVERSIONS_KEEP_FOR_S)
        (folder / MODEL).parent.mkdir()
        make(folder / MODEL)

    with open_cached(
        Recipe(name, category, identity, fill, lambda folder: folder / MODEL, category=category)
    ) as model:
        return model


def exported_model(name: str) -> Path:
    recipe = RECIPES[name]
    # Without PyTorch's version: an export outlives the extra, and an upgrade does not break its series.
    identity = [name, recipe.repository, recipe.revision, recipe.function.partition(":")[2], recipe.version]
    return stored_model("exported", name, identity, lambda path: _export(name, recipe, path))


def _export(name: str, recipe: Export, path: Path) -> None:
    if missing := [package for package in recipe.needs if importlib.util.find_spec(package) is None]:
        raise DownloadError(
            f"Exporting {name} needs {' and '.join(missing)}. Install Fusewatch with its `export` extra."
        )
    log.info("Exporting %s from %s, which is done once.", name, recipe.repository)
    files = [download_file(recipe.repository, file, recipe.revision) for file in recipe.files]
    command = [sys.executable, "-P", "-m", "fusewatch.runner.zoo.exports"]
    start = time.monotonic()
    with Child(command, without_secrets() | {"HF_HUB_OFFLINE": "1"}, TIMEOUT_S) as child:
        try:
            child.call("export", function=recipe.function, weights=files[0].parent, path=path)
        except ChildError as error:
            raise ChildError(error.kind, "export", f"Could not export {name}: {error}", error.log) from error
    log.info("Exported %s in %.0f s.", name, time.monotonic() - start)
