from datetime import date, timedelta

import pytest

from support.commands import fusewatch, fusewatch_json

pytestmark = pytest.mark.integration


def write_sheet(folder, *spells):
    nights = [(case, rate) for case, rate, count in spells for _ in range(count)]
    lines = [
        f"{case},{rate + day % 3},c{day:03},{date(2026, 1, 1) + timedelta(day)}"
        for day, (case, rate) in enumerate(nights)
    ]
    (folder / "rates.csv").write_text("\n".join(["case,rate,commit,date", *lines]))


def alerts(folder, *flags):
    return [
        (each["case"], each["state"])
        for each in fusewatch_json("alerts", "list", *flags, cwd=folder)["alerts"]
    ]


def test_an_import_raises_its_alerts_by_the_threshold_of_the_flag_or_the_configuration(tmp_path):
    write_sheet(tmp_path, ("net", 1000, 20), ("net", 975, 20))
    assert "New in group" not in fusewatch("import", "rates.csv", cwd=tmp_path).stderr
    again = fusewatch("import", "rates.csv", "--threshold", "2", cwd=tmp_path)
    assert again.stdout == "Updated 40 rows.\n"
    assert "net, fused: rate -2.4" in again.stderr
    assert "Withdrawn" in fusewatch("import", "rates.csv", "--threshold", "5", cwd=tmp_path).stderr
    (tmp_path / "fusewatch.toml").write_text("threshold = 2")
    assert "rate -2.4" in fusewatch("import", "rates.csv", "--db", "other.db", cwd=tmp_path).stderr


def test_repairs_change_the_alerts_delete_nothing_and_travel_in_an_export(tmp_path):
    write_sheet(tmp_path, ("old", 1000, 12), ("old", 9000, 3), ("old", 1000, 12), ("new", 800, 12))
    fusewatch("import", "rates.csv", cwd=tmp_path)
    assert alerts(tmp_path) == [("old", "open")]
    assert (
        "Withdrawn in group" in fusewatch("history", "exclude", "c012", "c013", "c014", cwd=tmp_path).stderr
    )
    assert "new, fused: rate -" in fusewatch("history", "rename", "old", "new", cwd=tmp_path).stderr
    fusewatch("export", "-o", "all.jsonl", cwd=tmp_path)
    copied = fusewatch("import", "all.jsonl", "--db", "copy.db", cwd=tmp_path).stdout
    assert "39 rows" in copied and "4 edits" in copied
    assert alerts(tmp_path, "--db", "copy.db") == alerts(tmp_path) == [("new", "open"), ("old", "withdrawn")]
    assert (
        "No run has an id or a commit"
        in fusewatch("history", "include", "absent", cwd=tmp_path, status=2).stderr
    )


def test_runs_of_two_machines_are_compared_only_on_request(tmp_path):
    sheet = "case,rate,commit,date,machine\nnet,100,a,2026-01-01,X\nnet,50,b,2026-01-02,Y"
    (tmp_path / "rates.csv").write_text(sheet)
    fusewatch("import", "rates.csv", cwd=tmp_path)
    sides = "report", "import-20260102", "--against", "import-20260101"
    assert "X and Y. Pass --any-machine" in fusewatch(*sides, cwd=tmp_path, status=2).stderr
    assert fusewatch_json(*sides, "--any-machine", cwd=tmp_path)["rows"][0]["diff_pct"] == -50
