"""Keeps the models that take a while to make: exports and conversions."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from fusewatch.runner.cache.entries import Recipe, open_cached
from fusewatch.runner.cache.pruning import DAY_S, remove_unused

MODEL = Path("files/model.onnx")
# Every commit that changes a converted model adds one to the cache.
CONVERSIONS_KEEP_FOR_S = 7 * DAY_S


def stored_model(
    shelf: Literal["exported", "converted"], name: str, identity: object, make: Callable[[Path], None]
) -> Path:
    """`identity` is all that decides the model. `make` writes it to a path, in a folder of its own."""

    def fill(folder: Path) -> None:
        if shelf == "converted":
            remove_unused(shelf, CONVERSIONS_KEEP_FOR_S)
        (folder / MODEL).parent.mkdir()
        make(folder / MODEL)

    with open_cached(
        Recipe(name, shelf, identity, fill, lambda folder: folder / MODEL, shelf=shelf)
    ) as model:
        return model
