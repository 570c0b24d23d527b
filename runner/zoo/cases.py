"""A case: a model at one batch size, and how to feed it."""

import os
import sys
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from fusewatch.db.errors import InputError
from fusewatch.runner.config.schema import ModelSettings
from fusewatch.runner.zoo.sources import FileSource, Source, parse_source, typed_path


@dataclass(frozen=True)
class Case:
    name: str
    source: Source
    # None leaves it to the model: the leading dimension that its inputs fix, else 1.
    batch: int | None
    settings: ModelSettings
    # The command-line words that select this case again.
    selector: tuple[str, ...]

    @property
    def key(self) -> tuple[str, int | None]:
        return self.name, self.batch

    @property
    def files(self) -> list[Path]:
        stored = [Path(path) for path in (self.settings.inputs, self.settings.outputs) if path]
        return [self.source.path, *stored] if isinstance(self.source, FileSource) else stored


def cases_of(settings: ModelSettings, folder: Path, selector: tuple[str, ...]) -> list[Case]:
    """One case for each batch size. Relative paths start from `folder`."""
    source = parse_source(settings.source, folder)
    stored = {"inputs": settings.inputs, "outputs": settings.outputs}
    settings = settings.model_copy(
        update={key: str(typed_path(path, folder)) for key, path in stored.items() if path}
    )
    batches: list[int | None] = [*dict.fromkeys(settings.batch)] or [None]
    name = settings.name or "-".join(filter(None, (source.name, settings.convert)))
    return [Case(composed(name), source, batch, settings, selector) for batch in batches]


def composed(name: str) -> str:
    """macOS saves an accent as a character of its own, which looks the same and nobody types."""
    return unicodedata.normalize("NFC", name)


def refuse_duplicates(cases: list[Case]) -> None:
    first_named: dict[str, Case] = {}
    keys = set()
    for case in cases:
        first = first_named.setdefault(case.name, case)
        if first.settings is not case.settings or case.key in keys:
            raise InputError(
                f"Two models are named {case.name!r}: {first.source} and {case.source}. "
                "Rename one with NAME=MODEL, or with `name` in the configuration."
            )
        keys.add(case.key)


def require_files(cases: list[Case]) -> None:
    for case in cases:
        for path in case.files:
            # Unlike Path's, these do not raise for a name that is too long.
            found = os.path.isfile if case.source == FileSource(path) else os.path.exists
            if not found(path):
                raise InputError(f"{case.name}: there is no file {path}.{_look_alike(path) or _locale(path)}")


def _locale(path: Path) -> str:
    encoding = sys.getfilesystemencoding()
    if encoding == "utf-8" or str(path).isascii():
        return ""
    return f" The locale makes file names {encoding}. If this one is UTF-8, set PYTHONUTF8=1."


def _look_alike(path: Path) -> str:
    """Windows and macOS find a file whatever its letter case and the form of its accents."""
    found = Path()
    for part in path.parts:
        names = [part]
        if not os.path.exists(found / part):  # noqa: PTH110
            try:
                siblings = sorted(entry.name for entry in found.iterdir())
            except OSError:
                return ""
            names = [name for name in siblings if composed(name).casefold() == composed(part).casefold()]
        if not names:
            return ""
        found /= names[0]
    return "" if found == path else f" There is {found}, with other capitals or another form of accent."
