"""One case as a worker gets it, with the client's builds and files, and the process that measures it there.

That process talks to its task in tuples, each of which starts with a word and is answered.
"""

import hashlib
import logging
import os
import pickle
import shlex
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fusewatch.db.document import Comparison
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.builds.build import Build, files_named_by
from fusewatch.runner.builds.commits import settings_for
from fusewatch.runner.builds.names import Packages, parse_build_name
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.cache import Recipe, open_cached
from fusewatch.runner.config.schema import Config
from fusewatch.runner.measure.cases import measure_cases
from fusewatch.runner.measure.plan import Plan, Side
from fusewatch.runner.measure.shards import CaseRows
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.zoo.cases import CommandSource, FileSource, TorchFile

CHUNK_BYTES = 4 << 20
# A process whose message gets no answer for this long ends, and so frees the machine.
ABANDONED_AFTER_S = 120
_STORED_TENSORS = ("input_*.pb", "output_*.pb", "test_data_set_*/*put_*.pb")


@dataclass(frozen=True)
class Manifest:
    """A file or folder of the client's, with all that belongs to it."""

    name: str
    # The SHA-256 of each file, by its path from the folder that holds `name`.
    digests: dict[str, str]

    def open(self, fetch_chunk: Callable[[str, int], bytes]) -> AbstractContextManager[Path]:
        """Opens this machine's copy, and fetches it first unless the cache has it."""

        def fill(folder: Path) -> None:
            for name, digest in self.digests.items():
                path = folder / "files" / name
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    while chunk := fetch_chunk(digest, file.tell()):
                        file.write(chunk)
                if _digest(path) != digest:
                    raise JobError(f"{name} changed after the run had started. Run the command again.")

        identity = ["sent", self.name, sorted(self.digests.items())]
        return open_cached(Recipe(self.name, "sent", identity, fill, lambda home: home / "files" / self.name))


@dataclass(frozen=True)
class PortableBuild:
    """How a worker gets a build of its own that is the same as the client's."""

    planned: Build
    # A build's name, or the arguments of `pip:` with a manifest for each wheel.
    source: str | list[str | Manifest]
    # The commit that the worker needs in a clone of its own, to run its set-up command.
    builds_commit: str | None = None


class Sender:
    """Describes the client's builds and files, and reads the chunks that workers ask for."""

    def __init__(self, preparer: Preparer) -> None:
        self._preparer = preparer
        self._manifests: dict[Path, Manifest] = {}
        self._files: dict[str, Path] = {}

    def builds_of(self, plan: Plan) -> list[PortableBuild]:
        """Returns the plan's builds in portable form. Raises InputError for what no worker could run."""
        sides = [side for row in plan.rows for side in (row.old, row.new) if side.case]
        for variant in {
            side.variant.name: side.variant for side in sides if not side.build.built_in
        }.values():
            if files := files_named_by(variant.settings):
                raise InputError(
                    f"variant.{variant.name} cannot run on a cluster, whose workers lack {files[0]}. "
                    "Name a module that the build installs, or a commit that has a set-up command."
                )
        for side in sides:
            if side.case and isinstance(side.case.source, CommandSource) and not _is_built_with(side):
                raise InputError(
                    f"The benchmark {side.case.name} cannot run on a cluster with {side.build.name}, "
                    "since no worker has its folder. Name a commit that has a set-up command, or use --shard."
                )
            if side.case and isinstance(side.case.source, TorchFile):
                raise InputError(
                    f"{side.case.name} cannot run on a cluster, whose workers lack what "
                    f"{side.case.source.path.name} imports. Use --shard."
                )
        builds = {repr(side.build): side.build for side in sides}
        return [self.portable(build, plan.config) for build in builds.values()]

    def portable(self, build: Build, config: Config) -> PortableBuild:
        if build.name.startswith("python:"):
            return PortableBuild(build, f"python:{build.python}")
        if build.name.startswith("git:") and build.commit:
            if settings_for(build.commit, config.build).setup:
                return PortableBuild(build, f"git:{build.commit}", build.commit)
            # Such a commit brings only models, which are sent.
            return PortableBuild(build, "current")
        source = parse_build_name(build.name)
        if not isinstance(source, Packages) or not source.requirements.paths:
            return PortableBuild(build, build.name)
        arguments, wheels = source.requirements.arguments, {}
        for path in source.requirements.paths:
            if path.suffix != ".whl" or str(path) not in arguments:
                raise InputError(
                    f"{build.name} cannot run on a cluster: of this machine's files only wheels are sent, "
                    f"each named by its plain path, and {path} is not. Build a wheel, and name that."
                )
            wheels[str(path)] = self.manifest(path)
        return PortableBuild(build, [wheels.get(argument, argument) for argument in arguments])

    def files_of(self, rows: CaseRows) -> dict[Path, Manifest]:
        cases = [side.case for row in rows.values() for side in (row.old, row.new) if side.case]
        return {
            path: self.manifest(path, case.source == FileSource(path))
            for case in cases
            for path in case.files
        }

    def manifest(self, path: Path, is_model: bool = False) -> Manifest:
        """Lists what to send for a path. An unreadable file is left out, to fail its row as it would here."""
        if path not in self._manifests:
            # A folder may be named "..".
            name = path.resolve().name if path.is_dir() else path.name
            files = {name: path} | (self._external_data(path) if is_model else {})
            for pattern in _STORED_TENSORS if path.is_dir() else ():
                files |= {f"{name}/{file.relative_to(path)}": file for file in path.glob(pattern)}
            sent = {key: file for key, file in files.items() if file.is_file() and os.access(file, os.R_OK)}
            digests = {key: _digest(file) for key, file in sent.items()}
            self._files |= {digests[key]: file for key, file in sent.items()}
            self._manifests[path] = Manifest(name, digests)
        return self._manifests[path]

    def chunk(self, digest: str, offset: int) -> bytes:
        try:
            with self._files[digest].open("rb") as file:
                file.seek(offset)
                return file.read(CHUNK_BYTES)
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


def _is_built_with(side: Side) -> bool:
    """Says whether a benchmark runs in the checkout that a worker makes when it builds the side."""
    source, checkout = side.case and side.case.source, side.build.built_in
    return (
        isinstance(source, CommandSource) and checkout is not None and source.folder.is_relative_to(checkout)
    )


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass(frozen=True)
class Job:
    plan: Plan
    rows: CaseRows
    builds: list[PortableBuild]
    # By the client's path.
    files: dict[Path, Manifest]

    def measure(self, ask: Callable[..., Any]) -> list[Comparison]:
        """Measures the rows with this machine's copies of the builds and files."""

        def receive(manifest: Manifest) -> Path:
            return held.enter_context(manifest.open(lambda digest, offset: ask("chunk", digest, offset)))

        def open_own(build: PortableBuild) -> Build:
            planned, name = build.planned, build.source
            if not isinstance(name, str):
                name = "pip:" + shlex.join(arg if isinstance(arg, str) else str(receive(arg)) for arg in name)
            own = held.enter_context(open_build(name, self.plan.config))
            if own.runtime != planned.runtime:
                raise JobError(
                    f"{planned.name} is {own.runtime} there, but {planned.runtime} on the client. "
                    "Install the same runtime on both, or name a release as the build."
                )
            return replace(own, name=planned.name, commit=planned.commit, checkout=None)

        def here(side: Side) -> Side:
            build = next((own for planned, own in builds if planned == side.build), side.build)
            if (case := side.case) is None:
                return Side(build, side.variant, None)
            source = (
                FileSource(paths[case.source.path]) if isinstance(case.source, FileSource) else case.source
            )
            if isinstance(source, CommandSource) and side.build.built_in and build.built_in:
                source = replace(
                    source, folder=build.built_in / source.folder.relative_to(side.build.built_in)
                )
            stored = {"inputs": case.settings.inputs, "outputs": case.settings.outputs}
            settings = case.settings.model_copy(
                update={key: str(paths[Path(path)]) for key, path in stored.items() if path}
            )
            return Side(build, side.variant, replace(case, source=source, settings=settings))

        with Preparer() as preparer, ExitStack() as held:
            builds = [(build.planned, open_own(build)) for build in self.builds]
            paths = {path: receive(manifest) for path, manifest in self.files.items()}
            rows = {at: replace(row, old=here(row.old), new=here(row.new)) for at, row in self.rows.items()}
            return list(measure_cases(self.plan, [rows], preparer, lambda _, what: ask("step", what)))


def main() -> None:
    """Carries out the job that arrives on the connection whose descriptor is the first argument."""
    task, asking = Connection(int(sys.argv[1])), threading.Lock()
    os.set_inheritable(task.fileno(), False)

    def ask(*message: object) -> Any:
        with asking:
            task.send(message)
            if not task.poll(ABANDONED_AFTER_S):
                sys.exit("Fusewatch's task does not answer.")
            return task.recv()

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            ask("log", record.getMessage())

    logging.getLogger("fusewatch").setLevel(logging.INFO)
    logging.getLogger("fusewatch").addHandler(Forwarder())
    try:
        ask("done", pickle.loads(ask("job")).measure(ask))
    except (InputError, JobError, OSError) as error:
        ask("done", str(error))
    except Exception:
        ask("done", f"a fault in Fusewatch itself:\n{traceback.format_exc()}")
