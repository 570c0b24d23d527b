"""Imports what a benchmark tool wrote or printed for one commit."""

import logging

from fusewatch.app.transfer.cells import read_commit, read_moment
from fusewatch.app.transfer.imported_runs import (
    Measurement,
    case_name,
    contradicted,
    measured,
    row_of,
    store_measurement,
)
from fusewatch.app.transfer.source import Settings, Source, quoted
from fusewatch.app.transfer.storing import Store
from fusewatch.db.document import Comparison
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.directions import Directions
from fusewatch.runner.formats.format import MAX_CHARS
from fusewatch.runner.formats.reading import Reading
from fusewatch.runner.formats.results import UnknownFormatError, read_with_stamp

log = logging.getLogger(__name__)


def store_results(source: Source, settings: Settings, directions: Directions, store: Store) -> bool:
    """Says whether a tool's results were in the file."""
    source.check_size(MAX_CHARS, "a tool's results")
    text = source.start(source.size)
    try:
        readings, stamp = read_with_stamp(text, directions)
    except UnknownFormatError:
        return False
    except InputError as error:
        raise source.error(error) from error
    commit, date = settings.commit or stamp.commit, settings.date or stamp.date
    if not (commit and date):
        lacking = [name for name, given in (("commit", commit), ("date", date)) if not given]
        options = " and ".join(f"--{name}" for name in lacking)
        raise source.error(f"it names no {' or '.join(lacking)}. Pass {options}.")
    commit, moment = read_commit(source, None, commit), read_moment(source, date, settings.date_order)
    measurement = Measurement(source, commit, moment, settings.machine, [])
    # A tool that knows the commit has names that are unique in the repository.
    may_repeat = bool(stamp.commit)
    named = [(_name(source, settings, each), each) for each in measured(readings, store)]
    rows = _rows(measurement, named, settings)
    if not (may_repeat or settings.suite):
        rows = _rows(measurement, _kept_apart(measurement, named, rows, store), settings)
    store_measurement(measurement._replace(rows=rows), settings.threshold_pct, store, may_repeat)
    return True


def _name(source: Source, settings: Settings, reading: Reading) -> str:
    is_nameless = not reading.name or reading.name.startswith("#")
    return case_name(source, settings.suite or (source.path.stem if is_nameless else None), reading.name)


def _rows(measurement: Measurement, named: list[tuple[str, Reading]], settings: Settings) -> list[Comparison]:
    rows = [row_of(case, reading, measurement.commit, settings.threshold_pct) for case, reading in named]
    for row in rows:
        row.notes = _origin(measurement.source)
    return rows


def _origin(source: Source) -> list[str]:
    return [f"Read from {source.path.name}."]


def _kept_apart(
    measurement: Measurement, named: list[tuple[str, Reading]], rows: list[Comparison], store: Store
) -> list[tuple[str, Reading]]:
    """Puts the file's name before a name that another file of the commit has, then and ever after."""
    source, cases = measurement.source, store.transaction.stored_cases()
    taken = contradicted(rows, measurement.occasion.run_id(0), store)
    apart, clashes = [], []
    for (case, reading), row in zip(named, rows, strict=True):
        own = case_name(source, source.path.stem, case)
        if own not in cases and row.id in taken and taken[row.id].notes != _origin(source):
            clashes.append((case, own))
            cases.add(own)
        apart.append((own if own in cases else case, reading))
    if clashes:
        log.warning(
            f"{source.place()}: another file of this commit has {quoted(clashes[0][0])} too, so this one's "
            f"is {quoted(clashes[0][1])}. Keep the file's name from commit to commit, or pass --suite."
        )
    return apart
