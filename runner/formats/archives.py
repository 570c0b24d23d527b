"""Reads a .npz file that a user or a benchmark's command wrote."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class OversizedError(ValueError):
    """The archive unpacks to more than the limit."""


def read_archive(path: Path, limit: int) -> dict[str, NDArray[Any]]:
    """Raises ValueError for anything but plain arrays of `limit` bytes in all."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > limit:
                    raise OversizedError(f"they pass the limit of {limit >> 30} GiB")
                return {name.removesuffix(".npy"): _array(archive, name) for name in archive.namelist()}
        except ValueError:
            raise
        except Exception as error:  # What damage raises in zipfile and NumPy shares no other base.
            raise ValueError(str(error) or "it is cut short") from error


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    if not name.endswith(".npy"):
        raise ValueError(f"it holds {name!r}")
    with archive.open(name) as member:
        array: NDArray[Any] = np.lib.format.read_array(member, allow_pickle=False)
    # Items of no size take no room in the file, however many there are.
    if array.dtype.names is not None or (array.size and not array.itemsize):
        raise ValueError(f"{name!r} has the type {array.dtype}, which no tensor has")
    return array
