"""Gets a finished row into the database, or else into a file from which it can be imported."""

import logging
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING

from fusewatch.db.document import Comparison, Run, Shard
from fusewatch.db.errors import JobError
from fusewatch.runner.processes.cache_root import cache_root

if TYPE_CHECKING:
    from fusewatch.db.recording import Recorder

log = logging.getLogger(__name__)

# Long enough for a server to restart.
WAITS_S = (1, 2, 4, 8, 15)


@contextmanager
def storing(recorder: "Recorder", run: Run, shard: Shard) -> Iterator[Callable[[Comparison], None]]:
    unstored: list[Comparison] = []

    def store(row: Comparison) -> None:
        unstored.append(row)
        _add_patiently(recorder, row)
        unstored.clear()

    try:
        yield store
    finally:
        # Not at once: by now the case's scratch folder is gone, which makes room on a full disk.
        for row in unstored:
            _set_aside(row, run, shard)


def _add_patiently(recorder: "Recorder", row: Comparison) -> None:
    """A row that was stored though no answer came is not stored twice."""
    for wait_s in WAITS_S:
        try:
            return recorder.add(row)
        except JobError as error:
            log.warning("%s\nTrying again in %d s.", error, wait_s)
            sleep(wait_s)
    return recorder.add(row)


def _set_aside(row: Comparison, run: Run, shard: Shard) -> None:
    part = {
        "state": "interrupted",
        "shards": [shard.model_copy(update={"state": "interrupted"})],
        "rows": [row.model_copy(update={"shard": shard.index})],
    }
    document = run.model_copy(update=part).model_dump_json().encode()
    for folder in (cache_root() / "unstored", Path(tempfile.gettempdir())):
        with suppress(OSError):
            path = _write_new_file(folder, f"fusewatch-{run.run}-", document)
            command = shlex.join(["fusewatch", "import", str(path)])
            log.warning(
                "The row of %s is kept in a file. To add it, with the same database: %s", row.case, command
            )
            return
    log.warning("The row of %s could not be kept in a file either, so it must be measured again.", row.case)


def _write_new_file(folder: Path, prefix: str, content: bytes) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(".json", prefix, folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
    except OSError:
        Path(name).unlink()
        raise
    return Path(name)
