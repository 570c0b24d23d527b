import json

import pytest

from fusewatch.db import Database
from support.commands import fusewatch
from support.serving import TOKEN, served


@pytest.mark.integration
def test_an_import_is_uploaded_and_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWATCH_TOKEN", TOKEN)
    (tmp_path / "old.csv").write_text("case,latency_ms,commit,date\nranker,2,abc1234,2026-03-01\n")
    (tmp_path / "new.json").write_text(json.dumps([{"name": "ranker", "unit": "us", "value": 4000}]))
    command = "import", "new.json", "old.csv", "--commit", "bcd2345", "--date", "2026-03-02"
    fusewatch(*command, cwd=tmp_path)
    with served(tmp_path / "server.db", token=TOKEN) as address:
        printed = fusewatch(*command, "--upload", address, cwd=tmp_path).stdout
    assert printed == "Added nothing. Already stored: 2 rows.\nUploaded 2 runs: 2 new rows.\n"
    with Database(tmp_path / "server.db") as database:
        assert database.run_count() == 2
    report = fusewatch("report", "--db", "server.db", "--format", "json", cwd=tmp_path).stdout
    [row] = json.loads(report)["rows"]
    assert (row["rate_old"], row["rate_new"], row["speed"]) == (500, 250, "slower")


@pytest.mark.integration
def test_the_server_judges_a_history_only_once_it_has_all_of_it(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWATCH_TOKEN", TOKEN)
    # Synthetic: a loss that is mended a week later.
    times = [10] * 12 + [20] * 6 + [10] * 10
    lines = [f"ranker,{ms},c{day:06},2026-03-{day:02}" for day, ms in enumerate(times, 1)]
    (tmp_path / "old.csv").write_text("\n".join(["case,latency_ms,commit,date", *lines]))
    with served(tmp_path / "server.db", token=TOKEN) as address:
        printed = fusewatch("import", "old.csv", "--upload", address, cwd=tmp_path).stdout
    assert printed.endswith("Uploaded 28 runs: 28 new rows.\n")
