import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fusewatch.db import Database, InputError, JobError
from support.runs import make_row, make_run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run_sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("name", ["a b/c d.db", "why?mode=ro.db", "100%20.db", "résumé/#1.db", "a/b/c.db"])
def test_a_path_is_taken_literally(tmp_path, name):
    with Database(tmp_path / name) as db:
        db.add_runs([make_run()])
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]
    with Database(str(tmp_path / name), create=False) as db:
        assert db.run() == make_run()


def test_a_sqlite_url_names_a_file_in_wal_mode(tmp_path):
    Database(f"sqlite:///{tmp_path}/results.db").close()
    with closing(sqlite3.connect(tmp_path / "results.db")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_missing_file_is_not_made_for_a_reader(tmp_path):
    with pytest.raises(InputError, match=r"No run is stored yet.*fusewatch run"):
        Database(tmp_path / "folder" / "results.db", create=False)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("", "not the path"),
        (":memory:", "not the path"),
        ("sqlite://", "not the path"),
        ("sqlite:///a.db?mode=ro", "no options"),
        ("mysql://me:secret@/runs", "mysql:// databases are not supported"),
        ("postgresql://me:secret", "cannot be read"),
        (Path("postgresql://me:secret@/runs"), "cannot be read"),
        ("postgresql://me:top@secret@/runs", "%40"),
    ],
)
def test_a_wrong_address_is_refused_without_its_password(address, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause) as refusal:
        Database(address)
    assert "secret" not in str(refusal.value)
    assert contents(tmp_path) == {}


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(JobError, match="its `postgres` extra"):
        Database("postgres:///runs")


@pytest.mark.parametrize("data", [b"\n", b"case,rate\n", bytes(range(256)) * 64], ids=len)
def test_a_file_that_is_no_database_is_left_alone(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match="is not a database"):
        Database(tmp_path / "file")
    assert contents(tmp_path) == {"file": data}


def test_a_folder_is_no_file_and_a_file_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is not a database"):
        Database(tmp_path)
    with pytest.raises(InputError, match="one of its folders is a file"):
        Database(tmp_path / "file" / "results.db")


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("CREATE TABLE runs (km)", "another program's"),
        ("CREATE TABLE alembic_version AS SELECT '0001' AS version_num", "another program's"),
        ("CREATE TABLE fusewatch_version AS SELECT '9999' AS version_num", "newer Fusewatch"),
    ],
)
def test_a_refused_database_keeps_every_byte(tmp_path, journal, script, cause):
    run_sqlite(tmp_path / "other.db", f"PRAGMA journal_mode = {journal}; {script}")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=cause):
        Database(tmp_path / "other.db")
    assert contents(tmp_path) == before


def test_a_refusal_leaves_the_log_of_a_crashed_program_alone(tmp_path):
    live, crashed = tmp_path / "live", tmp_path / "crashed"
    live.mkdir()
    with closing(sqlite3.connect(live / "other.db")) as connection:
        connection.executescript("PRAGMA journal_mode = wal; CREATE TABLE notes (text)")
        shutil.copytree(live, crashed)
    before = contents(crashed)
    with pytest.raises(InputError, match="another program's"):
        Database(crashed / "other.db")
    after = contents(crashed)
    assert (after["other.db"], after["other.db-wal"]) == (before["other.db"], before["other.db-wal"])


def test_a_newer_database_is_refused_on_each_engine(db, sql, address):
    db.add_runs([make_run([make_row()])])
    sql("UPDATE fusewatch_version SET version_num = '9999'")
    with pytest.raises(InputError, match="upgrade Fusewatch"):
        Database(address)
    assert sql("SELECT version_num FROM fusewatch_version") == [("9999",)]


def test_another_programs_database_is_refused_on_each_engine(sql, address):
    sql("CREATE TABLE invoices (total integer)")
    with pytest.raises(InputError, match=r"another program's.*invoices"):
        Database(address)


def heavy_modules_after(code):
    report = "import sys; print(*{'alembic', 'pandas', 'sqlalchemy'} & set(sys.modules))"
    return set(subprocess.check_output([sys.executable, "-c", f"{code}; {report}"], text=True).split())


def test_only_what_is_needed_is_imported(tmp_path):
    path = tmp_path / "results.db"
    with Database(path) as db:
        db.add_runs([make_run()])
    assert heavy_modules_after("import fusewatch.db.errors, fusewatch.db.document") == set()
    reading = f"from fusewatch.db import Database; Database({str(path)!r}).run()"
    assert heavy_modules_after(reading) == {"sqlalchemy"}


def test_git_ignores_the_default_folder_and_no_other(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    for folder in (".fusewatch", "mine"):
        Database(tmp_path / folder / "results.db").close()
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path, text=True) == "?? mine/\n"
