"""A plan on a cluster, as the rest of Fusewatch sees it: rows, in the order in which they finish."""

import asyncio
import concurrent.futures
import dataclasses
import logging
import threading
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

import distributed

from fusewatch.db.document import Comparison, Machine
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.cluster.backlog import Backlog, Waiting, earlier_kinds
from fusewatch.runner.cluster.conversation import FAREWELL_S, Conversation
from fusewatch.runner.cluster.dispatch import Dispatcher, Step
from fusewatch.runner.cluster.orders import PlanOrder, order_case, order_plan
from fusewatch.runner.cluster.parcels import Packer
from fusewatch.runner.cluster.roster import Roster, Worker
from fusewatch.runner.measure.plan import Plan
from fusewatch.runner.measure.shards import CaseRows
from fusewatch.runner.measure.sides import id_by_path
from fusewatch.runner.prepare.client import Preparer

if TYPE_CHECKING:
    from fusewatch.db import Database

CONNECT_WITHIN_S = 10
Outcome = TypeVar("Outcome")


@contextmanager
def open_cluster(address: str, plan: Plan, preparer: Preparer) -> Iterator["Cluster"]:
    """Refuses what it can before a run is stored."""
    packer = Packer(preparer)
    order = order_plan(plan, packer)
    with _connected(address) as client:
        commits = [build.builds_commit for build in order.builds if build.builds_commit]
        roster = Roster(client, address, commits)
        try:
            yield Cluster(roster, _in_loop(client, roster.assemble()).result(), order, packer)
        finally:
            concurrent.futures.wait([_in_loop(client, roster.close())], FAREWELL_S)


class Cluster:
    def __init__(self, roster: Roster, workers: list[Worker], order: PlanOrder, packer: Packer) -> None:
        self._roster, self._packer = roster, packer
        # Each row carries its own. The run has what all the workers have in common.
        self.machine = _common([worker.machine for worker in workers])
        self.threads = _threads(order.plan, workers)
        config = order.plan.config.model_copy(update={"threads": self.threads})
        self._order = dataclasses.replace(order, plan=dataclasses.replace(order.plan, config=config))

    def measure(
        self, cases: list[CaseRows], database: "Database", tell: Callable[[str, str], None]
    ) -> Generator[Comparison, None, None]:
        news: SimpleQueue[Step | Comparison | None] = SimpleQueue()
        stop = threading.Event()
        dispatcher = Dispatcher(self._roster, self._backlog(cases, database), self._converse, news.put)
        dispatching = _in_loop(self._roster.client, dispatcher.run(stop))
        dispatching.add_done_callback(lambda _: news.put(None))
        try:
            while item := news.get():
                if isinstance(item, Step):
                    tell(item.case, item.what)
                else:
                    yield self._with_repository_paths(item)
            dispatching.result()
        finally:
            stop.set()
            concurrent.futures.wait([dispatching], 3 * FAREWELL_S)

    def _backlog(self, cases: list[CaseRows], database: "Database") -> Backlog:
        named = [next(iter(rows.values())).case for rows in cases]
        kinds = earlier_kinds(database, named)
        return Backlog(
            [
                Waiting(case.name, order_case(rows, self._packer), its_kinds)
                for case, rows, its_kinds in zip(named, cases, kinds, strict=True)
            ]
        )

    def _converse(self, worker: Worker) -> Conversation:
        return Conversation(self._roster, worker, self._order, self._packer)

    def _with_repository_paths(self, row: Comparison) -> Comparison:
        """A worker knows a model by its contents only. We know whether it lies in the repository."""
        planned = self._order.plan.rows[row.position]
        row.old.model_id = id_by_path(planned.old) or row.old.model_id
        row.new.model_id = id_by_path(planned.new) or row.new.model_id
        return row


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    # It logs a traceback for each fault that we go on to name or to recover from.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client: Any = distributed.Client(  # type: ignore[no-untyped-call]
            address, timeout=CONNECT_WITHIN_S, set_as_default=False
        )
    except Exception as error:  # What listens there may be anything, and Dask reads its answer all the same.
        cause = str(error) or type(error).__name__
        raise JobError(f"No Dask scheduler answers at {address}: {cause}") from error
    try:
        yield client
    finally:
        with suppress(OSError):
            client.close(timeout=FAREWELL_S)


def _in_loop(client: Any, work: Coroutine[Any, Any, Outcome]) -> concurrent.futures.Future[Outcome]:
    return asyncio.run_coroutine_threadsafe(work, client.loop.asyncio_loop)


def _common(machines: list[Machine]) -> Machine:
    if len({machine.kind for machine in machines}) > 1:
        return Machine()
    shared = {key: value for key, value in machines[0] if all(getattr(m, key) == value for m in machines)}
    return Machine.model_validate(shared)


def _threads(plan: Plan, workers: list[Worker]) -> int:
    """One number for the whole run, since it is part of each row's series."""
    cores = {worker.machine.cores or 1: worker for worker in workers}
    fewest, threads = min(cores), plan.config.threads
    if threads == "all":
        if len(cores) > 1:
            raise InputError(f"The workers have {fewest} to {max(cores)} cores, so give --threads a number.")
        return fewest
    if threads > fewest:
        raise InputError(f"{threads} threads were asked for, but {cores[fewest]} may use {fewest} cores.")
    return threads
