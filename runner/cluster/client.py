"""The client's side of a cluster: it vets the workers, submits the cases, and gathers their rows.

Dask chooses a task's worker, and runs the task again if it is lost. But it assigns a task that needs a
resource at once, and takes none away from a worker that has threads to spare. So no more cases are submitted
than there are hosts.
"""

import asyncio
import concurrent.futures
import importlib.metadata
import logging
import operator
import pickle
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

import distributed
from dask.task_spec import Task

from fusewatch.db.document import Comparison, Machine
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.cluster import task
from fusewatch.runner.cluster.job import Job, Sender
from fusewatch.runner.config.schema import Threads
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import Plan
from fusewatch.runner.measure.shards import CaseRows
from fusewatch.runner.measure.sides import id_by_path
from fusewatch.runner.zoo.cases import Case

if TYPE_CHECKING:
    from fusewatch.db import Database

log = logging.getLogger(__name__)

# A case gets fewer if Dask's `allowed-failures` is under 2.
MAX_ATTEMPTS = 3
CONNECT_WITHIN_S = 10
# Dask itself lists a silent worker for minutes.
ANSWER_WITHIN_S = 60
# How long a worker gets to start, or to come back after its nanny has restarted it.
GRACE_S = 20.0
STOP_WITHIN_S = 5


@contextmanager
def open_cluster(address: str, plan: Plan, executor: Executor) -> Iterator["Cluster"]:
    """Connects to the scheduler and waits for a worker. It refuses what it can before a run is stored."""
    sender = Sender(executor.preparer)
    builds = sender.builds_of(plan)
    # Dask logs a traceback for each fault that we go on to name or to recover from.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client: Any = distributed.Client(  # type: ignore[no-untyped-call]
            address, timeout=CONNECT_WITHIN_S, set_as_default=False
        )
    except Exception as error:  # What listens there may be anything, and Dask reads its answer all the same.
        cause = str(error) or type(error).__name__
        raise JobError(f"No Dask scheduler answers at {address}: {cause}") from error
    workers = Workers(client, address, [build.builds_commit for build in builds if build.builds_commit])
    try:
        workers.wait_for_first()
        yield Cluster(workers, Job(plan, {}, builds, {}), sender, executor)
    finally:
        for vetting in workers.vetting.values():
            vetting.cancel()
        with suppress(OSError):
            client.close(timeout=STOP_WITHIN_S)


@dataclass(frozen=True)
class Worker:
    address: str
    machine: Machine
    host_id: str

    def __str__(self) -> str:
        return f"{self.machine.host} ({self.address})"


class Workers:
    """Keeps track of the workers that are fit to measure."""

    def __init__(self, client: Any, address: str, commits: list[str]) -> None:
        self.client, self._address, self._commits = client, address, commits
        self.vetting: dict[str, concurrent.futures.Future[Worker | None]] = {}
        # All that ever passed, by address, and those of them that answer now.
        self.known: dict[str, Worker] = {}
        self.live: dict[str, Worker] = {}
        self._heartbeats: dict[str, tuple[float, float]] = {}
        self._kinds_seen_at: dict[str, float] = {}
        self._code = task.code_digest()

    def hosts(self) -> dict[str, list[str]]:
        """Returns one worker's address for each host, by each kind of machine that is or just was there."""
        now = time.monotonic()
        hosts: dict[str, list[str]] = {
            kind: [] for kind, at in self._kinds_seen_at.items() if now - at < GRACE_S
        }
        for worker in {
            (each.host_id, each.machine.kind): each for _, each in sorted(self.live.items())
        }.values():
            hosts.setdefault(worker.machine.kind, []).append(worker.address)
        return hosts

    def wait_for_first(self) -> None:
        deadline = time.monotonic() + GRACE_S
        self.refresh()
        if not self.vetting:
            log.info("Waiting for a worker to join %s.", self._address)
        while (self.vetting or not self.live) and time.monotonic() < deadline:
            time.sleep(task.POLL_S)
            self.refresh()
        if not self.live:
            raise JobError(
                f"The scheduler at {self._address} has no worker that answers. "
                f"Start one with `dask worker {self._address}`."
            )

    def refresh(self) -> None:
        for address in [address for address, vetting in self.vetting.items() if vetting.done()]:
            if worker := self.vetting.pop(address).result():
                self.known[address] = self.live[address] = worker
        listed, now = (
            self.ask(lambda: self.client.scheduler.identity(n_workers=-1))["workers"],
            time.monotonic(),
        )
        for address in {*self.live, *self.vetting} - listed.keys():
            self.live.pop(address, None)
            if vetting := self.vetting.pop(address, None):
                vetting.cancel()
        for address, info in listed.items():
            # The scheduler's clock is not ours, so note when its time of the last heartbeat changes.
            if self._heartbeats.get(address, (None,))[0] != info["last_seen"]:
                self._heartbeats[address] = info["last_seen"], now
            # One that lacks the resource has been restarted on the same port.
            if now - self._heartbeats[address][1] > ANSWER_WITHIN_S or task.RESOURCE not in info["resources"]:
                self.live.pop(address, None)
            if address not in self.live and address not in self.vetting:
                self.vetting[address] = self.start(partial(self._vet, address))
        self._kinds_seen_at |= {worker.machine.kind: now for worker in self.live.values()}

    def start(self, call: Callable[[], Any]) -> concurrent.futures.Future[Any]:
        """Makes a call in the Dask client's event loop, where it is awaitable and so cannot block us."""

        async def in_loop() -> Any:
            return await call()

        return asyncio.run_coroutine_threadsafe(in_loop(), self.client.loop.asyncio_loop)

    def ask(self, call: Callable[[], Any]) -> Any:
        """Returns the scheduler's answer to a call, or raises JobError if it has gone away."""
        # A client that has given up closes its connections, and then raises RuntimeError.
        with suppress(OSError, RuntimeError):
            if self.client.status == "running":
                return self.start(call).result(ANSWER_WITHIN_S)
        raise self.gone()

    def gone(self) -> JobError:
        return JobError(f"The scheduler at {self._address} has gone away.")

    async def _vet(self, address: str) -> Worker | None:
        """Checks and registers a worker. Returns None if it does not answer."""

        async def call(function: Callable[..., Any], *arguments: Any) -> Any:
            return (await self.client.run(function, *arguments, workers=[address]))[address]

        ours = importlib.metadata.version("fusewatch")
        remedy = f"Install the client's Fusewatch {ours} there, with the `cluster` extra, and restart it."
        try:
            # Nothing of ours can be called before we know that it is there.
            if (theirs := await call(importlib.metadata.version, "fusewatch")) != ours:
                raise JobError(f"The worker {address} has Fusewatch {theirs}. {remedy}")
            if await call(task.code_digest) != self._code:
                raise JobError(f"The worker {address} has other code under the same version. {remedy}")
            machine, host_id, missing = await call(task.register, self._commits)
        except (OSError, RuntimeError):
            return None
        except (ImportError, AttributeError) as error:
            raise JobError(f"The worker {address} cannot run Fusewatch: {error}. {remedy}") from error
        if missing:
            raise JobError(
                f"The worker {address} cannot run the set-up command of {missing[0][:12]}, "
                "as it was not started in a clone that has this commit. Fetch it there, or name a wheel."
            )
        return Worker(address, machine, host_id)


@dataclass(eq=False)
class OpenCase:
    """A case whose rows have not arrived yet."""

    name: str
    job: Job
    # The kinds of machine that have had it, the latest first.
    kinds: list[str]
    # Its task, if it has one now, the workers that Dask may give that to, and the one that has started it.
    future: Any = None
    allowed: list[str] = field(default_factory=list)
    worker: Worker | None = None
    losses: int = 0

    def choose_kind(self, free_hosts: dict[str, int]) -> str | None:
        """Returns the kind to submit it to, or None while its latest kind that is there has no free host."""
        kind = next((kind for kind in self.kinds if kind in free_hosts), None)
        kind = kind or max(free_hosts, key=free_hosts.__getitem__)
        return kind if free_hosts[kind] > 0 else None

    def lose(self, cause: str) -> None:
        if self.worker:
            self.losses += 1
            outcome = "is measured again" if self.losses < MAX_ATTEMPTS else "is given up"
            log.warning("Lost the worker on %s: %s. %s %s.", self.worker, cause, self.name, outcome)
        self.worker = None

    def withdraw(self) -> None:
        if self.future is not None:
            self.future.release()
        self.future = None


class Cluster:
    """The pool of a Dask cluster's workers. Each row carries the machine that measured it."""

    def __init__(self, workers: Workers, template: Job, sender: Sender, executor: Executor) -> None:
        self._workers, self._client, self._sender, self._executor = workers, workers.client, sender, executor
        first, plan = list(workers.live.values()), template.plan
        self.machine = _common([worker.machine for worker in first])
        counts = [_threads(count, first) for count in plan.config.threads]
        self.threads, self.cores = min(counts), min(worker.machine.cores or 1 for worker in first)
        config = plan.config.model_copy(update={"threads": counts})
        self._template = replace(template, plan=replace(plan, config=config))
        self._cases: list[OpenCase] = []
        self._waited_for: set[str] = set()
        self._events: SimpleQueue[tuple[float, Any]] = SimpleQueue()
        # The scheduler forgets the topic that bears a client's id once the client has left.
        self._client.subscribe_topic(self._client.id, self._events.put)

    def measure(self, cases: list[CaseRows]) -> Generator[Comparison, None, None]:
        named = [next(iter(rows.values())).case for rows in cases]
        self._cases = [
            OpenCase(case.name, replace(self._template, rows=rows, files=self._sender.files_of(rows)), kinds)
            for case, rows, kinds in zip(
                named, cases, earlier_kinds(self._executor.database, named), strict=True
            )
        ]
        given_up = []
        try:
            while self._cases:
                self._workers.refresh()
                self._submit()
                self._listen(task.POLL_S)
                for case in self._cases[:]:
                    if rows := self._gather(case):
                        yield from rows
                    elif case.losses >= MAX_ATTEMPTS:
                        given_up.append(case.name)
                    else:
                        continue
                    case.withdraw()
                    self._cases.remove(case)
        finally:
            if self._cases and self._client.status == "running":
                concurrent.futures.wait([self._workers.start(self._cancel)], STOP_WITHIN_S)
        if given_up:
            raise JobError(
                f"A worker was lost in each of {MAX_ATTEMPTS} attempts at {', '.join(given_up)}. "
                "The other rows are stored."
            )

    def _submit(self) -> None:
        """Submits a case for each free host."""
        if not (hosts := self._workers.hosts()):
            raise JobError("No worker is left. The rows that finished are stored.")
        free = {kind: len(addresses) for kind, addresses in hosts.items()}
        for case in (case for case in self._cases if case.future is not None):
            if case.worker and case.worker.address not in self._workers.live:
                case.lose("it left the cluster, or does not answer")
            if case.worker or case.allowed == hosts.get(case.kinds[0]):
                free[case.kinds[0]] -= 1
            else:
                # Its task would wait for workers that have gone, or overlook those that have come.
                case.withdraw()
        for case in self._cases:
            if case.future is None and case.losses < MAX_ATTEMPTS and (kind := case.choose_kind(free)):
                free[kind] -= 1
                case.kinds, case.allowed = [kind, *case.kinds], hosts[kind]
                # The scheduler unpickles a task, but need not have Fusewatch. So it gets ours as bytes.
                call = pickle.dumps(partial(task.run_job, pickle.dumps(case.job), self._client.id))
                case.future = self._client.submit(
                    operator.call,
                    Task(None, pickle.loads, call),
                    key=f"{task.RESOURCE}-{uuid.uuid4().hex}",
                    workers=case.allowed,
                    resources={task.RESOURCE: 1},
                    retries=MAX_ATTEMPTS - 1,
                )
        ours = {case.future.key: case for case in self._cases if case.future is not None}
        for address, keys in self._workers.ask(self._client.processing).items():
            is_shared = any(str(key).startswith(task.RESOURCE) and key not in ours for key in keys)
            waits = any(key in ours and not ours[key].worker for key in keys)
            if is_shared and waits and address not in self._waited_for:
                self._waited_for.add(address)
                host = self._workers.known[address].machine.host
                log.info("Another client is measuring on %s: waiting for it.", host)

    def _listen(self, seconds: float) -> None:
        """Acts on what the tasks have published, and on what they publish within this time."""
        deadline = time.monotonic() + seconds
        with suppress(Empty):
            while (left := deadline - time.monotonic()) > 0 or not self._events.empty():
                _, message = self._events.get(timeout=max(left, 0))
                # The scheduler's own events on this topic are mappings.
                for case in () if isinstance(message, dict) else self._cases:
                    if case.future is not None and case.future.key == message[0]:
                        self._hear(case, message[1:])

    def _hear(self, case: OpenCase, message: tuple[Any, ...]) -> None:
        step, worker = partial(self._executor.progress.step, case.name), case.worker
        match message:
            case "waiting", address:
                step(f"waiting for the lock of {self._workers.known[address].machine.host}")
            case "started", address:
                case.lose("it left the cluster")
                case.worker = self._workers.known[address]
            case "lost", cause:
                case.lose(cause)
            case "step", what if worker:
                step(f"{what}, on {worker.machine.host}")
            case "log", text if worker:
                log.info("On %s: %s", worker.machine.host, text)
            case "chunk", digest, offset if worker:
                chunk = self._sender.chunk(digest, offset)
                self._workers.start(
                    partial(self._client.run, task.deliver, case.future.key, chunk, workers=[worker.address])
                )

    def _gather(self, case: OpenCase) -> list[Comparison]:
        """Returns the rows of a case that has finished, and otherwise none."""
        if case.future is None or not case.future.done():
            return []
        if case.future.cancelled():
            raise self._workers.gone()
        self._listen(0)
        try:
            outcome: list[Comparison] | str = case.future.result(STOP_WITHIN_S)
        except TimeoutError:  # Its worker went just as it had finished.
            return []
        except Exception as error:  # Dask has run out of retries.
            if case.losses < MAX_ATTEMPTS:
                log.warning("Dask has given up %s: %s", case.name, error)
            case.losses = MAX_ATTEMPTS
            return []
        if isinstance(outcome, str):
            raise JobError(f"On {case.worker or 'a worker'}: {outcome}")
        for row in outcome:
            # A worker knows a model by its contents only. We know whether it lies in the repository.
            planned = case.job.rows[row.position]
            row.old.model_id = id_by_path(planned.old) or row.old.model_id
            row.new.model_id = id_by_path(planned.new) or row.new.model_id
        return outcome

    async def _cancel(self) -> None:
        """Stops the tasks, and waits until those that had started have killed their processes."""
        cancelled: Any = distributed.Event(self._client.id, self._client)  # type: ignore[no-untyped-call]
        await cancelled.set()
        while any(case.worker and case.future is not None and not case.future.done() for case in self._cases):
            await asyncio.sleep(0.05)
        await self._client.cancel([case.future for case in self._cases if case.future is not None])
        await cancelled.clear()


def earlier_kinds(database: "Database", cases: list[Case]) -> list[list[str]]:
    """Returns, for each case, the kinds of machine that measured it, the latest first."""
    found: dict[tuple[str, int | None], dict[str, None]] = defaultdict(dict)
    with database.reading_history() as history:
        for name, batch, kind in history.machine_kinds():
            # A case that leaves its batch size to the model does not know it yet.
            for asked in (batch, None):
                found[name, asked].setdefault(kind)
    return [list(found[case.key]) for case in cases]


def _common(machines: list[Machine]) -> Machine:
    if len({machine.kind for machine in machines}) > 1:
        return Machine()
    shared = {key: value for key, value in machines[0] if all(getattr(m, key) == value for m in machines)}
    return Machine.model_validate(shared)


def _threads(threads: Threads, workers: list[Worker]) -> int:
    """Returns one number for the whole run, since it is part of each row's series."""
    cores = {worker.machine.cores or 1: worker for worker in workers}
    fewest = min(cores)
    if threads == "all":
        if len(cores) > 1:
            raise InputError(f"The workers have {fewest} to {max(cores)} cores, so give --threads a number.")
        return fewest
    if threads > fewest:
        raise InputError(f"{threads} threads were asked for, but {cores[fewest]} may use {fewest} cores.")
    return threads
