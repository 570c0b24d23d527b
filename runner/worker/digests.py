"""The digests of the files that a worker has used. It is imported late, since hashlib loads OpenSSL."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

LARGE_BYTES = 1 << 20
_SYSTEM = ("/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/", "/usr/local/cuda")


def digests(files: Mapping[Path, bool], home: Path | None, since: float) -> dict[str, str]:
    """Hashes the files, which map to whether each is code. Any written after `since` is left out."""
    own = [*([home] if home else []), Path(sys.prefix)]
    roots = {str(Path(folder).resolve()) for folder in (*map(str, own), *sys.path)}
    longest_first = sorted((f"{root}/" for root in roots), key=len, reverse=True)
    temporary = (f"{Path(tempfile.gettempdir()).resolve()}/", os.path.expanduser("~/.cache/"))  # noqa: PTH111
    found = defaultdict(set)
    for file, is_code in files.items():
        path = str(file)
        root = next((root for root in longest_first if path.startswith(root)), None)
        with contextlib.suppress(OSError):
            status = file.stat()
            is_stray = root is None and not is_code and path.startswith(temporary)
            if is_stray or since <= status.st_mtime <= time.time():
                continue
            key = path[len(root) :] if root else _name_in_package(file)
            is_large = status.st_size > LARGE_BYTES
            found[key].add(_of_large(file, status, root) if is_large else _of_small(file, own))
    # Files in different roots can share a name.
    return {
        key: each.pop() if len(each) == 1 else _sha256("".join(sorted(each)).encode())
        for key, each in sorted(found.items())
    }


def _name_in_package(file: Path) -> str:
    root = file.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    return str(file.relative_to(root))


def _of_small(file: Path, own_folders: list[Path]) -> str:
    """Hashes a file without the paths of environment and checkout, which installers write into it."""
    contents = file.read_bytes()
    for folder in own_folders:
        if len(folder.parts) > 2:
            contents = contents.replace(bytes(folder), b"")
    return _sha256(contents)


def _of_large(file: Path, status: os.stat_result, root: str | None) -> str:
    if recorded := root and _recorded(file, status, Path(root)):
        return recorded
    if root is None and str(file).startswith(_SYSTEM):
        # Both sides share the system's libraries, so it is enough to know which one it is.
        return _sha256(f"{file} {status.st_size} {status.st_mtime_ns}".encode())
    digest = hashlib.sha256()
    with file.open("rb") as opened:
        while block := opened.read(LARGE_BYTES):
            digest.update(block)
    return digest.hexdigest()


def _recorded(file: Path, status: os.stat_result, site_packages: Path) -> str | None:
    """Returns the digest that the installer noted, unless the file was touched afterwards."""
    name = file.relative_to(site_packages)
    line = re.compile(re.escape(bytes(name)) + rb",sha256=([\w-]{43}),%d\b" % status.st_size)
    for record in site_packages.glob(f"{name.parts[0][:4]}*.dist-info/RECORD"):
        if status.st_mtime <= record.stat().st_mtime and (found := line.search(record.read_bytes())):
            return base64.urlsafe_b64decode(found[1] + b"=").hex()
    return None


def _sha256(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()
