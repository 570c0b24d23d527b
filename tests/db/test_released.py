"""What a release stored opens whole. The files under released/ were written by it, and are never edited."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from fusewatch.db import Database
from fusewatch.db.document.metrics import METRICS
from support.commands import fusewatch
from support.documents import cut_to
from support.nights import Nights, nightly_row

RELEASES = sorted((Path(__file__).parent / "released").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def exported(release, kind):
    lines = map(json.loads, (release / "export.jsonl").read_text().splitlines())
    return [line[kind] for line in lines if line["type"] == kind]


def with_keys(document):
    """The one value that the upgrade changes: a nightly's filter has left the zoo's name."""
    zoo, _, pattern = (document["zoo"] or "").partition(" -k ")
    return document | {"zoo": zoo or None, "filter": pattern or None}


def assert_whole(address, release):
    runs, alerts = (list(map(with_keys, exported(release, kind))) for kind in ("run", "alert"))
    assert runs and alerts
    with Database(address, create=False) as database:
        assert len(database.runs()) == len(runs)
        assert cut_to([database.run(run["run"]).model_dump(mode="json") for run in runs], runs) == runs
        found = [alert.model_dump(mode="json") for alert in reversed(database.alerts())]
        assert cut_to(found, alerts) == alerts


def restore(release, address):
    if address.startswith("postgresql"):
        with psycopg.connect(address) as connection:
            connection.execute((release / "postgresql.sql").read_text())
    else:
        with closing(sqlite3.connect(address)) as connection:
            connection.executescript((release / "results.sql").read_text())


@each_release
def test_its_database_opens_whole(release, address):
    restore(release, address)
    assert_whole(address, release)


@each_release
def test_its_export_imports_whole(release, address, tmp_path):
    fusewatch("import", release / "export.jsonl", "--db", address, cwd=tmp_path)
    assert_whole(address, release)


@each_release
def test_its_export_adds_nothing_to_its_upgraded_database(release, address, tmp_path):
    restore(release, address)
    assert (
        "Added nothing" in fusewatch("import", release / "export.jsonl", "--db", address, cwd=tmp_path).stdout
    )


@pytest.mark.parametrize("way", ["database", "export"])
def test_its_sentences_become_keys_and_its_history_goes_on(way, address, tmp_path):
    release = RELEASES[0].with_name("0.1.0-sentences")
    if way == "database":
        restore(release, address)
    else:
        fusewatch("import", release / "export.jsonl", "--db", address, cwd=tmp_path)
    with Database(address) as database:
        net, broken, excused, wrong = database.run().rows
        assert net.arguments == ["my net.onnx", "--threads", "2"]
        assert (broken.new.failed_step, excused.excused, wrong.excused) == ("compiling", True, False)
        assert (net.metrics["compile_time"].new, net.metrics["rate"].new) == (0.5, 50)
        assert set(database.runs()["zoo"]) == {"synthetic"}
        with database.reading_history() as reader:
            points = reader.points(reader.latest("nightly", 1), metrics=METRICS.values())
        assert points["peak_memory_new"][0] == 80
        before = {(alert.id, alert.triage, alert.note) for alert in database.alerts()}
        nights = Nights(database, noise=0)
        nights.count = 4
        nights.play(
            3,
            *(
                nightly_row(case=case)
                for case in ("net", "net-gone", "net-broken", "net-excused", "net-wrong")
            ),
            filter="net",
        )
        assert {(alert.id, alert.triage, alert.note) for alert in database.alerts()} == before
        assert {(alert.kind, alert.state) for alert in database.alerts()} == {
            (kind, "recovered") for kind in ("rate", "missing", "error")
        }
