import csv
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fusewatch.app.tables.formats import render_csv
from fusewatch.app.transfer.files import export
from fusewatch.db import InputError, JobError
from fusewatch.db.document import Machine, Shard
from fusewatch.db.document.alert import Alert, Night
from support.commands import fusewatch
from support.postgres import postgres_server
from support.runs import STARTED_AT, make_result, make_row, make_run

RATES = Path(__file__).with_name("fixtures") / "rates-linked.md"
FORMULAS = ["=1+1", "+x", "-x", "@x", "'=x", "'plain", 'a,"b"', "模型"]


@pytest.fixture
def filled(new_archive, tmp_path):
    """With measured, interrupted, empty, undated and imported runs, and a triaged alert."""
    archive = new_archive(tmp_path / "filled.db")
    rows = [make_row(case=name, position=place) for place, name in enumerate(FORMULAS)]
    rows[0].new = make_result(samples_ms=[0.1 + 0.2], log="a\0b\u2028c\r\n", model_id="ranker.onnx")
    rows[1].machine = Machine(cpu="Another CPU", instruction_sets=["neon"])
    archive.database.add_runs(
        [
            make_run(rows, run="night", kind="nightly"),
            make_run(run="empty", state="interrupted", complete=False),
        ]
    )
    archive.load(RATES, "case,rate,commit,date\na,1,c1,2024-01-02\na,2,c2,2024-01-02\na,3,c3,2190-01-01\n")
    with closing(sqlite3.connect(tmp_path / "filled.db")) as connection:
        (series,) = connection.execute("SELECT fingerprint FROM series").fetchone()
    alert = Alert(
        id="a1",
        group="g1",
        kind="rate",
        case="a",
        variant="fused",
        row="r",
        series=series,
        first_bad=Night(run="night", at=STARTED_AT),
        raised_at=STARTED_AT,
        triage="acknowledged",
        note="A known slowdown",
        triaged_at=STARTED_AT,
    )
    with archive.database.writing_alerts() as writer:
        writer.add([alert])
    return archive


def test_json_lines_lose_nothing(filled, archive):
    export = filled.dump()
    types = [json.loads(line)["type"] for line in export.rstrip().split("\n")]
    assert types == ["header", *["run"] * 6, "alert", "end"]
    assert str(archive.load(export)) == "Added 16 rows, in 6 new runs. Added or updated 1 alert."
    assert (archive.runs(), archive.database.alerts()) == (filled.runs(), filled.database.alerts())
    assert archive.dump() == export
    assert str(archive.load(export + export)) == "Added nothing. Already stored: 32 rows."


@pytest.mark.integration
def test_from_sqlite_to_postgresql_and_back(filled, new_archive):
    export = filled.dump()
    with postgres_server() as server:
        middle, last = new_archive(server.create_database()), new_archive()
        middle.load(export)
        last.load(middle.dump())
        assert middle.dump() == last.dump() == export
        assert middle.dump("csv") == filled.dump("csv")
        assert str(middle.load(export, RATES, threshold_pct=6)) == "Updated 5 rows. Already stored: 16 rows."
        middle.load("case,rate,commit,date\na,1,c0,2024-01-02\n")
        assert [run.commit for run in middle.runs()[:3]] == ["c1", "c2", "c0"]


def test_a_damaged_export_is_refused(filled, archive):
    lines = [f"{line}\n" for line in filled.dump().rstrip().split("\n")]
    damaged = [
        *((lines[:kept], "cut short") for kept in range(1, len(lines))),
        ([*lines[:2], lines[2][:99]], "line 3: the export is cut short"),
        (lines[:3] + lines, "line 4: the export before this one is cut short"),
        (lines[1:], "line 1: an export must start with its header"),
        (lines[:1] + lines[2:], "written with 6 runs, 0 edits and 1 alerts, but holds 5"),
        ([lines[0].replace("2", "3"), *lines[1:]], "version 3"),
        ([lines[0], lines[1].replace("skipped", "fine"), *lines[2:]], "line 2: .*rows.0.speed"),
        ([lines[0], *lines[-2:]], "line 2: Alert 'a1' is about run 'night'"),
    ]
    for kept, cause in damaged:
        with pytest.raises(InputError, match=cause):
            archive.load("".join(kept))
    assert archive.runs() == []


def test_an_export_without_room_names_its_file(archive):
    with pytest.raises(JobError, match="/dev/full cannot be written: No space left"):
        export(archive.database, "jsonl", Path("/dev/full"))


def test_csv_holds_no_formula_and_reads_back(filled, archive):
    sheet = filled.dump("csv")
    names = [line["case"] for line in csv.DictReader(io.StringIO(sheet)) if line["run"] == "night"]
    assert names == ["'=1+1", "'+x", "'-x", "'@x", "''=x", "'plain", 'a,"b"', "模型"]
    archive.load(sheet)
    assert [row.case for row in archive.database.run("night").rows] == FORMULAS
    assert archive.dump("csv") == sheet
    assert str(filled.load(sheet)) == "Added nothing. Already stored: 16 rows."


def test_csv_that_a_spreadsheet_sorted_and_saved(filled, archive, monkeypatch):
    monkeypatch.setattr("fusewatch.app.transfer.own_csv.ROWS_HELD", 3)
    header, *lines = csv.reader(io.StringIO(filled.dump("csv")))
    saved = io.StringIO()
    for line in [header, *sorted(lines)]:
        cells = [c.replace(".", ",") if c.lstrip("-").replace(".", "").isdigit() else c for c in line]
        csv.writer(saved, delimiter=";").writerow(c.upper() if c in ("True", "False") else c for c in cells)
    archive.load(saved.getvalue())
    assert archive.dump("csv") == filled.dump("csv")


def test_the_csv_of_a_report(filled, archive):
    sheet = render_csv(filled.database.run("night"))
    assert str(filled.load(sheet)) == "Added nothing. Already stored: 8 rows."
    archive.load(sheet)
    assert render_csv(archive.database.run()) == sheet


def shard_document(index, **row):
    shards = [Shard(index=index, state="finished", planned_rows=1)]
    rows = [make_row(case=f"case-{index}", shard=index, position=index, **row)]
    return make_run(rows, shards=shards, shard_count=2, complete=False).model_dump_json(indent=2)


def test_shards_join_into_one_run(archive):
    archive.load(shard_document(2))
    assert not archive.database.run().complete
    assert str(archive.load(shard_document(1))) == "Added 1 row, in 1 stored run (synthetic-run)."
    run = archive.database.run()
    assert (run.complete, [row.case for row in run.rows]) == (True, ["case-1", "case-2"])
    with pytest.raises(InputError, match="'case-1' has speed slower, but same is stored"):
        archive.load(shard_document(1, speed="slower"))
    with pytest.raises(InputError, match="report --against"):
        archive.load(run.model_copy(update={"paired": False}).model_dump_json())


@pytest.mark.integration
def test_the_commands(tmp_path):
    assert (
        fusewatch("import", RATES, cwd=tmp_path).stdout
        == "Added 5 rows, in 1 new run (table-aa11bb-cc22dd).\n"
    )
    assert "tiny-ranker: 🔴 slower" in fusewatch("report", cwd=tmp_path).stdout
    fusewatch("export", "-o", "all.csv", cwd=tmp_path)
    assert (tmp_path / "all.csv").read_text().startswith("case,batch")
    refusal = fusewatch("export", "-o", ".fusewatch/results.db", cwd=tmp_path, status=2)
    assert "was not overwritten" in refusal.stderr
    assert fusewatch("export", "--format", "json", cwd=tmp_path).stdout.endswith(
        '"runs":1,"alerts":0,"edits":0}\n'
    )
    assert "absent.csv: it cannot be read" in fusewatch("import", "absent.csv", cwd=tmp_path, status=2).stderr
