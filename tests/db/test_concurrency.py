import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from fusewatch.db import Database
from fusewatch.db.document import Shard
from support.runs import make_row, make_run

pytestmark = pytest.mark.integration

WRITERS, ROWS = 8, 20

# Waits for a line before it opens the database, and for the end of its input before it finishes.
WRITER = f"""
import sys
from fusewatch.db import Database
from fusewatch.db.document import Shard
from support.runs import make_row, make_run

address, index, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
shard = Shard(index=index, state="running", planned_rows={ROWS})
print("ready", flush=True)
input()
with Database(address) as db, db.recording(make_run(shard_count=count), shard) as recorder:
    for number in range({ROWS}):
        recorder.add(make_row(id=f"{{index}}/{{number}}", case=f"case {{number}}"))
    print("written", flush=True)
    sys.stdin.read()
"""


@contextmanager
def writers(address, count):
    """Processes that open a fresh database at the same moment, and each record a shard."""
    with ExitStack() as stack:
        processes = []
        for index in range(1, count + 1):
            command = [sys.executable, "-c", WRITER, address, str(index), str(count)]
            process = subprocess.Popen(
                command, cwd=Path(__file__).parents[1], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            processes.append(stack.enter_context(process))
        assert [process.stdout.readline() for process in processes] == [b"ready\n"] * count
        for process in processes:
            os.write(process.stdin.fileno(), b"\n")
        assert [process.stdout.readline() for process in processes] == [b"written\n"] * count
        yield processes


def test_eight_processes_create_and_write_at_once_and_lose_nothing(address, sql):
    with writers(address, WRITERS) as processes:
        pass
    assert [process.returncode for process in processes] == [0] * WRITERS
    with Database(address) as db:
        run = db.run()
    assert run.complete
    expected = [f"{index}/{number}" for index in range(1, WRITERS + 1) for number in range(ROWS)]
    assert sorted(row.id for row in run.rows) == sorted(expected)
    assert sql("SELECT count(*) FROM series") == [(2 * ROWS,)]


def test_a_killed_run_reads_as_interrupted_at_once(address):
    with writers(address, 1) as [process], Database(address) as db:
        assert db.run().state == "running"
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert db.run().state == "interrupted", "while it is a zombie"
        process.wait()
        run = db.run()
    assert (run.state, run.complete, len(run.rows)) == ("interrupted", False, ROWS)


def test_a_reader_neither_waits_for_a_writer_nor_sees_half_its_work(db, address):
    seen = []

    def runs():
        yield make_run([make_row()], run="first")
        with Database(address, create=False) as reader:
            seen.append(reader.run_count())
        yield make_run([make_row()], run="second")

    db.add_runs(runs())
    assert (seen, db.run_count()) == ([0], 2)


def test_threads_share_one_database(db):
    def record_and_read(number):
        with db.recording(make_run(run=f"run {number}"), Shard(state="running", planned_rows=1)) as recorder:
            recorder.add(make_row(case=f"case {number}"))
        return [row.case for row in db.run(f"run {number}").rows]

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(record_and_read, range(40))) == [[f"case {number}"] for number in range(40)]
