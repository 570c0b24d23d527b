"""`--cluster` against a real scheduler and workers on this machine."""

import dataclasses
import json
import signal
import socket
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest

from fusewatch.app.tables.sentences import setting
from fusewatch.db import Database, JobError
from fusewatch.db.document import Machine
from fusewatch.runner.cluster import cluster_at
from fusewatch.runner.explain.culprits import plan_explanation
from fusewatch.runner.measure.execution import Executor, Progress
from fusewatch.runner.measure.plan import Request
from fusewatch.runner.measure.planners import plan_variants
from fusewatch.runner.nightly.night import run_night
from fusewatch.runner.zoo.selection import Selection
from support.commands import FUSEWATCH
from support.models import HEADER, RELU, write_model
from support.repositories import commit, make_repository
from support.runs import make_row, make_run

pytestmark = pytest.mark.integration

PRODUCT = "product (float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }"
SETTINGS = """
[[model]]
source = "models/product.onnx"
inputs = "in.npz"
outputs = "out.npz"
[[model]]
source = "../broken.onnx"
"""
BACKEND = """
class Ours:
    def __init__(self, options, threads): pass
    def version(self): return "ours"
    def compile(self, model): pass
    def run(self, inputs): return {"y": inputs["x"].clip(0)}
"""


def start(lab, folder, *arguments):
    command = [FUSEWATCH, "run", *arguments, "--cluster", lab.address, "--budget", "0.01", "--format", "json"]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "results.db") as opened:
        yield opened


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "relu.onnxtxt", RELU)
    with plan_variants(Request(Selection(["relu.onnxtxt"]), budget=0.01), None, "current") as opened:
        yield opened


def test_a_killed_workers_case_is_measured_again_and_stored_once(lab, tmp_path):
    lab.add_worker(), lab.add_worker()
    repository = make_repository(tmp_path / "repository", {"fusewatch.toml": SETTINGS})
    model, weights = onnx.parser.parse_model(HEADER + PRODUCT), np.eye(32, dtype="f") * 3
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    (repository / "models").mkdir()
    onnx.save(model, repository / "models/product.onnx", save_as_external_data=True, location="w.bin")
    np.savez(repository / "in.npz", x=np.ones((1, 32), "f"))
    np.savez(repository / "out.npz", y=np.full((1, 32), 3, "f"))
    (tmp_path / "broken.onnx").write_text("no model")

    client = start(lab, repository)
    worker, its_processes = lab.wait_for_timing(client)
    assert [len(other.children()) for other in lab.workers if other is not worker] == [0]
    worker.kill()
    # The other worker's cache has them, so it cannot have read the client's.
    for name in ("models/product.onnx", "models/w.bin", "in.npz", "out.npz"):
        (repository / name).unlink()
    stdout, stderr = client.communicate(timeout=300)

    assert client.returncode == 1, stderr
    assert "product is measured again" in stderr
    document = json.loads(stdout)
    product, broken = document["rows"]
    assert document["complete"]
    assert (product["accuracy"], product["new"]["model_id"]) == ("passed", "path:models/product.onnx")
    assert product["rate_old"] and product["rate_new"]
    assert product["machine"]["host"] == socket.gethostname()
    assert "broken.onnx is corrupt" in broken["message"]
    lab.wait_until_gone(its_processes)
    assert not any(each.children() for each in lab.workers if each is not worker)


def test_clients_take_turns_on_a_host_and_ctrl_c_leaves_no_process(lab, tmp_path):
    worker = lab.add_worker()
    models = [f"case{number}=relu.onnxtxt" for number in range(20)]
    write_model(tmp_path / "relu.onnxtxt", RELU)
    clients = [start(lab, tmp_path, *models)]
    lab.wait_for_timing(clients[0])
    (job,) = worker.children()
    job.suspend()
    clients.append(start(lab, tmp_path, *models))
    assert any("Another client is measuring" in line for line in clients[1].stderr)
    assert worker.children() == [job]
    processes = worker.children(recursive=True)
    for client in reversed(clients):
        client.send_signal(signal.SIGINT)
        _, stderr = client.communicate(timeout=120)
        assert (client.returncode, "Traceback" in stderr) == (130, False), stderr
    assert worker.children() == []
    lab.wait_until_gone(processes)


def test_a_killed_client_leaves_no_process(lab, tmp_path):
    worker = lab.add_worker()
    write_model(tmp_path / "relu.onnxtxt", RELU)
    client = start(lab, tmp_path, "relu.onnxtxt")
    _, processes = lab.wait_for_timing(client)
    # Frozen, the job cannot end by finishing.
    worker.children()[0].suspend()
    client.kill()
    client.communicate()
    lab.wait_until_gone(processes)


def test_a_sibling_waits_while_its_host_is_locked(lab, plan, preparer, database):
    from distributed import Lock

    lab.add_worker("first")
    steps = []

    class Releasing(Progress):
        def step(self, case, what):
            steps.append(what)
            if len(steps) == 1:
                lock.release()
            else:
                raise KeyboardInterrupt

    with lab.client() as client, pytest.raises(KeyboardInterrupt):
        lock = Lock("fusewatch-host-first", scheduler_rpc=client.scheduler, loop=client.loop)
        lock.acquire()
        Executor(preparer, database, Releasing(), open_pool=cluster_at(lab.address)).execute(plan)
    assert steps == ["waiting for the lock of first", "loading, on first"]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_the_case_of_a_lost_host_moves_to_another(lab, plan, preparer, database, monkeypatch, caplog, fault):
    monkeypatch.setattr("fusewatch.runner.cluster.client.ANSWER_WITHIN_S", 8)
    workers = {host: lab.add_worker(host, cpu="lab") for host in ("first", "second")}
    lab.wait_for_workers()

    class Failing(Progress):
        def step(self, case, what):
            if len(workers) == 2:
                workers.pop(what.rpartition(" ")[2]).send_signal(fault)

    run = Executor(preparer, database, Failing(), open_pool=cluster_at(lab.address)).execute(plan)
    assert (run.complete, [row.machine.host for row in run.rows]) == (True, list(workers))
    assert caplog.text.count("relu is measured again") == 1


def test_each_host_gets_a_case_at_once_even_one_that_joins_late(
    lab, preparer, database, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "relu.onnxtxt", RELU)
    first = lab.add_worker("first", cpu="lab")

    class Joining(Progress):
        def step(self, case, what):
            if what.endswith("on second"):
                assert case == "b"
                raise KeyboardInterrupt
            if len(lab.workers) == 1:
                first.children()[0].suspend()
                lab.add_worker("second", cpu="lab")

    request = Request(Selection([f"{name}=relu.onnxtxt" for name in "abc"]))
    with plan_variants(request, None, "current") as plan, pytest.raises(KeyboardInterrupt):
        Executor(preparer, database, Joining(), open_pool=cluster_at(lab.address)).execute(plan)
    assert [worker.children() for worker in lab.workers] == [[], []]


def test_an_explanation_is_made_on_the_worker(lab, plan, preparer, database):
    lab.add_worker()
    request = Request(Selection(["relu.onnxtxt"]), threshold=95, budget=0.01)
    with plan_explanation(request, None, "current", None, None, "fused") as explaining:
        run = Executor(preparer, database, open_pool=cluster_at(lab.address)).execute(explaining)
    assert "no optimizer is to blame" in run.rows[0].reasons[-1]


def test_a_yardstick_may_not_use_the_workers_working_tree(
    lab, plan, preparer, database, tmp_path, monkeypatch
):
    make_repository(lab.folder, {"src/ourlib.py": BACKEND})
    monkeypatch.setenv("PYTHONPATH", str(lab.folder / "src"))
    lab.add_worker()
    (tmp_path / "fusewatch.toml").write_text('variants = ["ours"]\nvariant.ours.backend = "ourlib:Ours"')
    executor = Executor(preparer, database, open_pool=cluster_at(lab.address))
    request = Request(Selection(["relu.onnxtxt"]), budget=0.01)
    (row,) = run_night(executor, request, "current", f"python:{sys.executable}")[0].rows
    assert "src/ourlib.py comes from the working tree" in row.old.failure
    assert (row.speed, row.accuracy, row.rate_old, row.rate_new > 0) == ("skipped", "error", None, True)


def test_a_case_stays_on_its_kind_of_machine(lab, plan, preparer, database):
    lab.add_worker("first"), lab.add_worker("second")
    # A repository around a worker's cache gives no model a path.
    make_repository(lab.folder)
    database.add_runs([make_run([make_row(case="relu")], machine=Machine(cpu="Synthetic second"))])
    lab.wait_for_workers()
    run = Executor(preparer, database, open_pool=cluster_at(lab.address)).execute(plan)
    assert [row.machine.host for row in run.rows] == ["second"]
    assert run.rows[0].new.model_id.startswith("sha256:")
    assert (run.machine, setting(run)[-1]) == (Machine(), "1 thread, Synthetic second")


def test_what_a_worker_cannot_do_is_an_error_that_says_so(
    lab, plan, preparer, database, tmp_path, monkeypatch, caplog
):
    def refusal(plan, progress=None):
        with pytest.raises(JobError) as raised:
            Executor(preparer, database, progress or Progress(), open_pool=cluster_at(lab.address)).execute(
                plan
            )
        return str(raised.value)

    def on_build(**fields):
        row = plan.rows[0]
        new = dataclasses.replace(row.new, build=dataclasses.replace(row.new.build, **fields))
        return dataclasses.replace(plan, rows=[dataclasses.replace(row, new=new)])

    class Killing(Progress):
        def __init__(self, victims):
            self.victims = victims

        def step(self, case, what):
            for victim in self.victims():
                victim.kill()

    worker = lab.add_worker()
    make_repository(tmp_path)
    head = commit(tmp_path, {"fusewatch.toml": '[build]\nsetup = "true"\n'})
    assert "not started in a clone that has this commit" in refusal(on_build(name="git:main", commit=head))
    assert database.run_count() == 0
    assert "there, but onnxruntime 0.1 on the client" in refusal(on_build(runtime="onnxruntime 0.1"))

    assert "each of 3 attempts at relu" in refusal(plan, Killing(worker.children))
    assert [
        message.rpartition(". ")[2] for message in caplog.messages if "killed by signal 9" in message
    ] == [
        "relu is measured again.",
        "relu is measured again.",
        "relu is given up.",
    ]
    with monkeypatch.context() as patch:
        patch.setattr("fusewatch.runner.cluster.client.GRACE_S", 2)
        assert "No worker is left" in refusal(
            plan, Killing(lambda: [worker] if worker.poll() is None else [])
        )
        assert "has no worker" in refusal(plan)
    assert (database.run().state, database.run().rows) == ("interrupted", [])

    (metadata := tmp_path / "other/fusewatch-0.0.1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: fusewatch\nVersion: 0.0.1\n")
    lab.add_worker(preload=f"import sys\nsys.path.insert(0, {str(metadata.parent)!r})")
    assert "has Fusewatch 0.0.1" in refusal(plan)


def test_a_scheduler_that_goes_away_is_an_error(lab, plan, preparer, database, monkeypatch):
    class Killing(Progress):
        def step(self, case, what):
            if lab.scheduler.poll() is None:
                lab.scheduler.kill()

    lab.add_worker()
    with pytest.raises(JobError, match="has gone away"):
        Executor(preparer, database, Killing(), open_pool=cluster_at(lab.address)).execute(plan)
    monkeypatch.setattr("fusewatch.runner.cluster.client.CONNECT_WITHIN_S", 0.5)
    with pytest.raises(JobError, match="No Dask scheduler answers"):
        Executor(preparer, database, open_pool=cluster_at(lab.address)).execute(plan)
