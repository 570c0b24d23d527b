"""The process on a worker that measures for one client.

The client keeps asking for the next event, a pair of a word and a value, until its order is `done`.
"""

import dataclasses
import logging
import os
import pickle
import signal
import threading
import traceback
from base64 import b64decode
from contextlib import ExitStack
from pathlib import Path
from queue import Empty, SimpleQueue

from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.cluster.builds import open_portable
from fusewatch.runner.cluster.orders import CaseOrder, PlanOrder
from fusewatch.runner.cluster.parcels import Parcel, open_parcel
from fusewatch.runner.measure.execution import measure_case
from fusewatch.runner.measure.plan import Side
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.zoo.cases import FileSource

Event = tuple[str, object]

EVENT_WAIT_S = 5
# An agent that has not heard from its client for this long ends, and frees the machine.
ABANDONED_AFTER_S = 120


class Agent:
    def __init__(self) -> None:
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._pieces: SimpleQueue[bytes] = SimpleQueue()
        # Never closed: its locks and processes go when the agent is killed.
        self._held = ExitStack()
        self._builds: list[tuple[Build, Build]] = []
        logger = logging.getLogger("fusewatch")
        logger.setLevel(logging.INFO)
        logger.addHandler(_Forwarder(self._events))
        signal.alarm(ABANDONED_AFTER_S)

    def next_event(self, order: str | None = None, piece: str | None = None) -> Event:
        signal.alarm(ABANDONED_AFTER_S)
        if order is not None:
            work = pickle.loads(b64decode(order))
            threading.Thread(target=self._carry_out, args=[work], daemon=True).start()
        if piece is not None:
            self._pieces.put(b64decode(piece))
        try:
            return self._events.get(timeout=EVENT_WAIT_S)
        except Empty:
            return "busy", None

    def _carry_out(self, order: PlanOrder | CaseOrder) -> None:
        try:
            if isinstance(order, PlanOrder):
                self._open(order)
            else:
                self._measure(order)
        except (InputError, JobError, OSError) as error:
            self._events.put(("failed", str(error)))
        except Exception:
            self._events.put(("failed", f"a fault in Fusewatch itself:\n{traceback.format_exc()}"))
        else:
            self._events.put(("done", None))

    def _open(self, order: PlanOrder) -> None:
        def receive(parcel: Parcel) -> Path:
            return self._held.enter_context(open_parcel(parcel, self._ask_for_piece))

        self._plan, self._preparer = order.plan, self._held.enter_context(Preparer())
        for build in order.builds:
            own = self._held.enter_context(open_portable(build, order.plan.config, receive))
            self._builds.append((build.planned, own))
        # A repository around the worker's cache is not the one under test: no model has a path in it.
        os.environ["GIT_DIR"] = os.devnull

    def _measure(self, order: CaseOrder) -> None:
        with ExitStack() as held:
            paths = {
                path: held.enter_context(open_parcel(parcel, self._ask_for_piece))
                for path, parcel in order.parcels.items()
            }
            rows = {position: self._plan.rows[position] for position in order.positions}
            rows = {
                at: dataclasses.replace(row, old=self._here(row.old, paths), new=self._here(row.new, paths))
                for at, row in rows.items()
            }
            for row in measure_case(self._plan, rows, self._preparer, self._tell):
                self._events.put(("row", row.model_dump(mode="json")))

    def _here(self, side: Side, paths: dict[Path, Path]) -> Side:
        """The side with this machine's build and files."""
        build = next((own for planned, own in self._builds if planned == side.build), side.build)
        if (case := side.case) is None:
            return Side(build, side.variant, None)
        source = FileSource(paths[case.source.path]) if isinstance(case.source, FileSource) else case.source
        stored = {"inputs": case.settings.inputs, "outputs": case.settings.outputs}
        settings = case.settings.model_copy(
            update={key: str(paths[Path(path)]) for key, path in stored.items() if path}
        )
        return Side(build, side.variant, dataclasses.replace(case, source=source, settings=settings))

    def _tell(self, what: str) -> None:
        self._events.put(("step", what))

    def _ask_for_piece(self, digest: str, offset: int) -> bytes:
        self._events.put(("piece", (digest, offset)))
        return self._pieces.get()


class _Forwarder(logging.Handler):
    def __init__(self, events: SimpleQueue[Event]) -> None:
        super().__init__()
        self._events = events

    def emit(self, record: logging.LogRecord) -> None:
        self._events.put(("log", record.getMessage()))
