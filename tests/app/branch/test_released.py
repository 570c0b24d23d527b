"""A branch as each format wrote it still pulls whole. Add a bundle for a new format, and change none."""

from pathlib import Path

import pytest

from fusewatch.app.branch import layout
from fusewatch.runner.history.alerts import update_alerts
from support.repositories import git


@pytest.mark.parametrize("version", range(1, layout.VERSION + 1))
def test_its_branch_pulls_whole_and_lacks_nothing_afterwards(forge, version):
    git(
        forge.remote,
        "fetch",
        Path(__file__).with_name(f"format-{version}.bundle"),
        "refs/heads/*:refs/heads/*",
    )
    database = forge.pull()
    with database.reading_history() as reader:
        assert reader.backlog().since is None
        assert (reader.repairs.name_of("old"), reader.repairs.excluded) == ("new", {"night-25"})
    assert (database.run_count(), database.run().yardstick.build) == (30, "git:abc")
    assert update_alerts(database).new == []
    assert [(each.id, each.state, each.note, bool(each.announced_at)) for each in database.alerts()] == [
        ("ea599fbaa42c", "withdrawn", None, False),
        ("153d85bd8311", "recovered", None, True),
        ("f0bc37632eb5", "withdrawn", None, False),
        ("e3fac2ca2a22", "recovered", "Known.", False),
    ]
    assert not forge.push(database)
