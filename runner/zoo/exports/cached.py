"""Finds an export in the cache, or downloads its weights and makes it."""

import importlib.util
import logging
import sys
import time
from pathlib import Path

from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.processes.environment import without_secrets
from fusewatch.runner.zoo import hub
from fusewatch.runner.zoo.exports.recipes import RECIPES, Recipe
from fusewatch.runner.zoo.store import stored_model

log = logging.getLogger(__name__)

TIMEOUT_S = 1800


def exported_model(name: str) -> Path:
    recipe = RECIPES[name]
    # Without PyTorch's version: an export outlives the extra, and an upgrade does not break its series.
    identity = [name, recipe.repository, recipe.revision, recipe.function.partition(":")[2], recipe.version]
    return stored_model("exported", name, identity, lambda path: _export(name, recipe, path))


def _export(name: str, recipe: Recipe, path: Path) -> None:
    if missing := [package for package in recipe.needs if importlib.util.find_spec(package) is None]:
        raise hub.DownloadError(
            f"Exporting {name} needs {' and '.join(missing)}. Install Fusewatch with its `export` extra."
        )
    log.info("Exporting %s from %s, which is done once.", name, recipe.repository)
    files = [hub.download_file(recipe.repository, file, recipe.revision) for file in recipe.files]
    command = [sys.executable, "-P", "-m", "fusewatch.runner.zoo.exports"]
    start = time.monotonic()
    with Child(command, without_secrets() | {"HF_HUB_OFFLINE": "1"}, TIMEOUT_S) as child:
        try:
            child.call("export", function=recipe.function, weights=files[0].parent, path=path)
        except ChildError as error:
            raise ChildError(error.kind, "export", f"Could not export {name}: {error}", error.log) from error
    log.info("Exported %s in %.0f s.", name, time.monotonic() - start)
