"""Lists and fetches the cases of a zoo without measuring them."""

import logging
from dataclasses import dataclass, replace

from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.zoo.cases import Case, ExportedSource, HubSource, require_files
from fusewatch.runner.zoo.fetching import DownloadError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listed:
    case: str
    batch: int | None
    precision: str | None
    source: str


def list_cases(cases: list[Case]) -> list[Listed]:
    """Nothing is downloaded, exported or converted, so what only that could tell is left unknown."""
    with Preparer() as preparer:
        return [_listed(case, preparer) for case in cases]


def fetch_cases(cases: list[Case]) -> None:
    """Goes on after a model that cannot be had, and names all such at the end."""
    wanted = [case for case in cases if case.settings.convert or _is_remote(case)]
    require_files(wanted)
    problems = {}
    with Preparer() as preparer:
        for number, case in enumerate(wanted, 1):
            try:
                with scratch_folder() as folder:
                    model = preparer.fetch(case, folder)
                log.info("[%d/%d] %s is at %s", number, len(wanted), case.name, model)
            except (DownloadError, ChildError) as error:
                log.info("[%d/%d] %s cannot be had.", number, len(wanted), case.name)
                problems[case.name] = f"{case.name}: {error}"
    if problems:
        raise JobError("\n".join(problems.values()))


def _is_remote(case: Case) -> bool:
    return isinstance(case.source, HubSource | ExportedSource)


def _listed(case: Case, preparer: Preparer) -> Listed:
    batch, settings = case.batch, case.settings
    precision = settings.precision or (settings.convert.removesuffix("-static") if settings.convert else None)
    try:
        require_files([case])
        if None in (batch, precision) and not _is_remote(case):
            unconverted = replace(case, settings=settings.model_copy(update={"convert": None}))
            with scratch_folder() as folder:
                prepared = preparer.prepare(unconverted, folder)
            batch, precision = prepared.batch, precision or prepared.precision
    except InputError as error:
        log.warning("%s", error)
    except ChildError as error:
        log.warning("%s cannot be read or fed: %s", case.name, error)
    return Listed(case.name, batch, precision, str(case.source))
