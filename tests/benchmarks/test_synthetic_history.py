import pytest

from fusewatch.db import Database
from synthetic_history import commit_of, main, nightly_id, write_history


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    with Database(tmp_path_factory.mktemp("synthetic") / "results.db") as database:
        yield database, write_history(database, cases=4, nights=60)


def test_the_alerts_are_those_of_the_story(written):
    database, story = written
    found = {(alert.kind, alert.case, alert.first_bad.commit, alert.state) for alert in database.alerts()}
    assert found == {
        ("rate", "synthetic-bert-1", commit_of(story.steps[0].night), "recovered"),
        ("rate", "synthetic-resnet-1", commit_of(story.steps[-1].night), "open"),
        ("tolerance", "synthetic-bert-1", commit_of(story.goes_wrong), "open"),
        ("missing", "synthetic-unet-1", commit_of(story.goes_missing), "open"),
    }


def test_every_run_and_case_is_labelled(written):
    database, _ = written
    runs = database.runs(limit=100)
    assert set(runs["kind"]) == {"nightly", "yardstick", "pr", "import"}
    names = [*runs["run"], *runs["cpu"], *(row.case for row in database.run().rows)]
    assert all("synthetic" in name.lower() for name in names)


def test_the_seed_decides_the_figures(tmp_path):
    def rows(name, seed):
        with Database(tmp_path / name) as database:
            write_history(database, cases=1, nights=2, seed=seed)
            return database.run(nightly_id(1)).rows

    assert rows("a.db", 1) == rows("b.db", 1) != rows("c.db", 2)


def test_the_command_of_the_demo_writes_nights_with_metrics(tmp_path, monkeypatch):
    path = str(tmp_path / "demo.db")
    monkeypatch.setattr("sys.argv", ["", path, "--cases", "1", "--nights", "2", "--until-yesterday"])
    main()
    with Database(path) as database:
        assert "peak_memory" in database.run(nightly_id(1)).rows[0].metrics
