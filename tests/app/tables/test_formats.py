import csv
import io
import json
import os
import subprocess
import sys

import pytest

from fusewatch.app.tables.formats import print_run
from fusewatch.db.document import Machine, Run, Shard
from support.runs import make_row, make_run
from support.showcase import awkward_text, every_verdict, showcase_row, showcase_run

FORMATS = ["table", "markdown", "json", "csv"]
PRINT = """
import sys
from fusewatch.app.tables.formats import print_run
from fusewatch.db.document import Run
print_run(Run.model_validate_json(sys.stdin.buffer.read()), sys.argv[1])
print(sorted({"pandas", "dash", "onnx", "onnxruntime"} & set(sys.modules)), file=sys.stderr)
"""


def print_in_a_process(run, format, **options):
    command = [sys.executable, "-c", PRINT, format]
    return subprocess.run(command, input=run.model_dump_json().encode(), stderr=subprocess.PIPE, **options)


def test_json_is_the_document(capsys):
    print_run(awkward_text(), "json")
    output = capsys.readouterr().out
    assert Run.model_validate_json(output) == awkward_text()
    assert (json.loads(output)["schema"], json.loads(output)["verdict"]) == (1, "regressed")


def test_csv_keeps_numbers_and_holds_no_formula(capsys):
    names = ["=1+1", "+a", "-a", "@a", "\t=a", 'a,"b"\nc']
    print_run(showcase_run([showcase_row(name, 0.003, 0.0015, "slower") for name in names]), "csv")
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["case"] for row in rows] == ["'=1+1", "'+a", "'-a", "'@a", "'=a", 'a,"b" c']
    assert (rows[0]["rate_new"], rows[0]["diff_pct"], rows[0]["message"]) == ("0.0015", "-50.0", "")


def test_csv_names_the_machine_of_each_row(capsys):
    rows = [make_row(machine=Machine(cpu="Own")), make_row(shard=2), make_row(shard=3)]
    shards = [Shard(index=2, state="finished", planned_rows=1, machine=Machine(cpu="Shard"))]
    print_run(make_run(rows, shards=shards, machine=Machine(cpu="Run")), "csv")
    lines = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [line["machine_cpu"] for line in lines] == ["Own", "Shard", "Run"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_run_without_rows_prints(format, capsys):
    print_run(showcase_run([], complete=False, state="running"), format)
    assert ("case,batch" if format == "csv" else "check") in capsys.readouterr().out


def test_markdown_is_utf8_whatever_the_locale_and_imports_nothing_heavy():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = print_in_a_process(every_verdict(), "markdown", stdout=subprocess.PIPE, env=environment)
    assert "🔆 faster" in done.stdout.decode()
    assert done.stderr == b"[]\n"
