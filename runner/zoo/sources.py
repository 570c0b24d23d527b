"""Where a model comes from."""

import os.path
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fusewatch.db.errors import InputError
from fusewatch.runner.config.suggest import suggest
from fusewatch.runner.zoo.exports.recipes import RECIPES

MODEL_SUFFIXES = (".onnx", ".onnxtxt")


@dataclass(frozen=True)
class FileSource:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class HubSource:
    repository: str
    file: str
    revision: str | None

    @property
    def name(self) -> str:
        return f"{self.repository.partition('/')[2]}-{PurePosixPath(self.file).stem}"

    def __str__(self) -> str:
        return f"hf:{self.repository}/{self.file}" + (f"@{self.revision}" if self.revision else "")


@dataclass(frozen=True)
class SeededSource:
    name: str

    def __str__(self) -> str:
        return f"seeded:{self.name}"


@dataclass(frozen=True)
class ExportedSource:
    name: str

    def __str__(self) -> str:
        return f"exported:{self.name}"


Source = FileSource | HubSource | SeededSource | ExportedSource


def parse_source(text: str, folder: Path) -> Source:
    """A relative path starts from `folder`."""
    if text.startswith("hf:"):
        if not (address := re.fullmatch(r"hf:([\w.-]+/[\w.-]+)/([^@]+)(?:@(.+))?", text)):
            raise InputError(f"{text!r} should read hf:OWNER/REPO/FILE or hf:OWNER/REPO/FILE@REVISION.")
        return HubSource(address[1], address[2], address[3])
    if text.startswith(("http://", "https://")):
        raise InputError(f"{text!r} is a URL. Download the file, or name it as hf:OWNER/REPO/FILE.")
    if text.startswith("seeded:"):
        return SeededSource(text.removeprefix("seeded:"))
    if text.startswith("exported:"):
        if (name := text.removeprefix("exported:")) not in RECIPES:
            raise InputError(f"There is no export named {name!r}. {suggest(name, RECIPES)}")
        return ExportedSource(name)
    return FileSource(typed_path(text, folder))


def typed_path(text: str, folder: Path) -> Path:
    # Path.expanduser would raise for a name that only looks like a user's.
    return folder / os.path.expanduser(text)  # noqa: PTH111


def names_a_model(text: str) -> bool:
    return text.startswith(("hf:", "seeded:", "exported:")) or text.lower().endswith(MODEL_SUFFIXES)
