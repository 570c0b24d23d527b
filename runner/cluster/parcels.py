"""The client's files, and their way into a worker's cache."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from fusewatch.db.errors import JobError
from fusewatch.runner.cache import Recipe, open_cached
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.zoo.cases import Case, FileSource

PIECE_BYTES = 4 << 20
_STORED_TENSORS = ("input_*.pb", "output_*.pb", "test_data_set_*/*put_*.pb")


@dataclass(frozen=True)
class Parcel:
    """A file or folder with all that belongs to it."""

    name: str
    # The SHA-256 of each file, by its path from the folder that holds `name`.
    digests: dict[str, str]


class Packer:
    """The client's end. What is missing or unreadable is left out, and so fails the row as it would here."""

    def __init__(self, preparer: Preparer) -> None:
        self._preparer = preparer
        self._parcels: dict[Path, Parcel] = {}
        self._files: dict[str, Path] = {}

    def pack_cases(self, cases: Iterable[Case]) -> dict[Path, Parcel]:
        return {
            path: self.pack(path, is_model=case.source == FileSource(path))
            for case in cases
            for path in case.files
        }

    def pack(self, path: Path, is_model: bool = False) -> Parcel:
        if path not in self._parcels:
            # A folder may be named "..".
            name = path.resolve().name if path.is_dir() else path.name
            files = {name: path} | (self._external_data(path) if is_model else {})
            for pattern in _STORED_TENSORS if path.is_dir() else ():
                files |= {f"{name}/{file.relative_to(path)}": file for file in path.glob(pattern)}
            sent = {key: file for key, file in files.items() if file.is_file() and os.access(file, os.R_OK)}
            digests = {key: _digest(file) for key, file in sent.items()}
            self._files |= {digests[key]: file for key, file in sent.items()}
            self._parcels[path] = Parcel(name, digests)
        return self._parcels[path]

    def piece(self, digest: str, offset: int) -> bytes:
        try:
            with self._files[digest].open("rb") as file:
                file.seek(offset)
                return file.read(PIECE_BYTES)
        except OSError as error:
            raise JobError(f"A file can no longer be read to be sent: {error}") from error

    def _external_data(self, model: Path) -> dict[str, Path]:
        locations = []
        with suppress(ChildError):
            locations = self._preparer.external_files(model.absolute())
        # A link must not make us send a file that has nothing to do with the model.
        homes = (model.parent.resolve(), model.resolve().parent)
        files = {location: (model.parent / location).resolve() for location in locations}
        return {location: file for location, file in files.items() if any(map(file.is_relative_to, homes))}


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def open_parcel(parcel: Parcel, ask_for_piece: Callable[[str, int], bytes]) -> AbstractContextManager[Path]:
    """The worker's end. It asks only for what its cache lacks."""

    def fill(folder: Path) -> None:
        for name, digest in parcel.digests.items():
            path, received = folder / "files" / name, hashlib.sha256()
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                while piece := ask_for_piece(digest, file.tell()):
                    file.write(piece)
                    received.update(piece)
            if received.hexdigest() != digest:
                raise JobError(f"{name} changed after the run had started. Run the command again.")

    identity = ["sent", parcel.name, sorted(parcel.digests.items())]
    return open_cached(
        Recipe(parcel.name, "sent", identity, fill, lambda folder: folder / "files" / parcel.name)
    )
