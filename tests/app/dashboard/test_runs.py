from datetime import timedelta

import pytest

from fusewatch.app.dashboard.pages import runs
from fusewatch.app.dashboard.site import Site
from fusewatch.db import Database, Run
from fusewatch.db.document import Machine, PullRequest, Shard
from support.runs import STARTED_AT, make_row, make_run
from support.showcase import interrupted_with_two_pairs
from support.trees import drawn, find, links, words


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "results.db") as database:
        yield database


def on_day(day, **fields):
    return make_run(**{"run": f"day-{day}", "started_at": STARTED_AT + timedelta(days=day)} | fields)


def lines(database, **query):
    return find(drawn(runs, database, **query), "tr")[1:]


def listed(database, **query):
    return [words(find(line, "a")[0]) for line in lines(database, **query)]


def test_each_kind_has_its_filter(database):
    kinds = ["nightly", "yardstick", "pr", "import", "table", "compare"]
    database.add_runs(on_day(day, kind=kind, run=kind) for day, kind in enumerate(kinds))
    database.add_runs([on_day(9, kind="nightly", run="cut", state="interrupted", complete=False)])
    database.add_runs([on_day(8, kind="pr", run="half", shard_count=2, complete=False)])
    assert {
        kind: listed(database, kind=kind) for kind in ("nightly", "pr", "import", "other", "unfinished")
    } == {
        "nightly": ["cut", "yardstick", "nightly"],
        "pr": ["half", "pr"],
        "import": ["table", "import"],
        "other": ["compare"],
        "unfinished": ["cut", "half"],
    }


def test_a_line_says_what_a_run_lacks(database):
    half = on_day(1, kind="pr", pull_request=PullRequest(number=7), shard_count=4, complete=False)
    database.add_runs([interrupted_with_two_pairs(), half])
    sharded, interrupted = map(words, lines(database))
    assert "pull request 7" in sharded
    assert "3 of 4 shards missing" in sharded
    assert "3 of 8 rows, 1 regressed" in interrupted
    assert "interrupted" in interrupted


@pytest.mark.parametrize(
    ("of_rows", "named"),
    [
        ([], "Own"),
        (["Worker"], "Worker"),
        (["Worker", None], "Own and Worker"),
        (["A", "B", "C", "A"], "3 kinds of CPU"),
    ],
)
def test_a_line_names_the_machines_that_measured_its_rows(database, of_rows, named):
    rows = [make_row(case=f"case-{n}", machine=cpu and Machine(cpu=cpu)) for n, cpu in enumerate(of_rows)]
    run = make_run(machine=Machine(cpu="Own"), threads=1).model_copy(update={"rows": rows, "shards": []})
    database.add_runs([run])
    (line,) = lines(database)
    assert words(find(find(line, "td")[2], "p")[0]) == f"{named}, 1 thread"


def test_a_run_that_knows_next_to_nothing_is_listed(database):
    database.add_runs([Run(run="bare/1", complete=True, paired=False)])
    (line,) = lines(database)
    assert links(line)["bare/1"] == "/runs/bare%2F1"
    assert "None" not in words(line)


def test_the_pages_of_the_list_keep_its_filter(database, monkeypatch):
    monkeypatch.setattr(runs, "RUNS_PER_PAGE", 2)
    database.add_runs(on_day(day) for day in range(3))
    assert links(drawn(runs, database, kind="other"))["Next →"] == "/runs?page=2&kind=other"
    assert listed(database, kind="other", page="2") == ["day-0"]


def test_the_page_polls_only_while_a_run_is_in_progress(database):
    def polls():
        return runs.page(Site(database), {}).is_live

    with database.recording(make_run(), Shard(state="running", planned_rows=2)) as recorder:
        recorder.add(make_row())
        assert polls()
    assert not polls()
