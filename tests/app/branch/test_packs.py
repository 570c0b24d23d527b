"""A pack comes from a job that ran the build's code. It can add to the branch, and do nothing else."""

import json

import pytest

from fusewatch.app.branch import packs
from fusewatch.app.branch.packs import push_pack, write_pack
from fusewatch.db.errors import InputError
from support.commands import fusewatch
from support.histories import contents, triage, with_an_alert
from support.nights import Nights, nightly_row
from support.repositories import git

HEADER, RUN, ALERT, END = range(4)


@pytest.fixture
def lines(forge):
    """Of an honest pack: a fourth night, and the recovery of an alert that was acknowledged."""
    nights = with_an_alert(forge.database())
    triage(nights.database, "acknowledged", "Known.")
    forge.push(nights.database)
    nights.play(1, nightly_row())
    write_pack(nights.database, forge.branch, forge.folder / "pack")
    return [json.loads(line) for line in (forge.folder / "pack").read_text().splitlines()]


def push(forge, lines):
    (forge.folder / "pack").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return push_pack(forge.folder / "pack", forge.branch)


@pytest.mark.parametrize(
    ("place", "value", "said"),
    [
        ((RUN, "run", "run"), "night-0", "is stored in run night-0. What the branch holds is never changed"),
        ((RUN, "run", "kind"), "pr", "line 2: a run of the kind pr is no part of history"),
        ((RUN, "run", "started_at"), "2999-01-01T00:00:00Z", "in the future"),
        ((RUN, "run", "rows", 0, "rate_new"), 1e300, "has a rate outside"),
        ((RUN, "run", "rows", 0, "notes"), [""] * 10_001, "the limit is 10,000"),
        ((RUN, "run", "shards"), [{"state": "finished", "planned_rows": 1}] * 2, "several shards"),
        ((RUN, "type"), "::error::", "line 2: it is of no known type"),
        ((ALERT, "alert", "revised_at"), "2999-01-01T00:00:00Z", "in the future"),
        ((ALERT, "alert", "recovered", "run"), "nowhere", "about run 'nowhere', which is not stored"),
        ((ALERT, "alert", "series"), "0" * 16, "is stored for another series"),
        ((ALERT, "alert", "log", 0, "link"), "javascript:alert(1)", "must be an http"),
        ((HEADER, "judged"), "../.github/workflows/x.yml", "is no key"),
        ((HEADER, "fusewatch_export"), 3, "has version 3"),
        ((END, "runs"), 2, "was written with 2 runs"),
    ],
)
def test_a_bad_pack_changes_nothing(forge, lines, place, value, said):
    target, tip = lines, forge.tip()
    for step in place[:-1]:
        target = target[step]
    target[place[-1]] = value
    with pytest.raises(InputError, match=said):
        push(forge, lines)
    assert forge.tip() == tip


@pytest.mark.parametrize(("kept", "said"), [(0, "is not one pack"), (END, "cut short")])
def test_a_pack_that_is_cut_short_is_refused(forge, lines, kept, said):
    with pytest.raises(InputError, match=said):
        push(forge, lines[:kept])


def test_a_pack_past_a_limit_is_refused_before_the_remote_is_asked(forge):
    branch = forge.branch
    forge.remote.rename(forge.folder / "gone")
    (path := forge.folder / "pack").write_text("\n" * (packs.MAX_LINES + 1))
    with pytest.raises(InputError, match="limit of 100,000 lines"):
        push_pack(path, branch)
    with path.open("w") as sparse:
        sparse.truncate(packs.MAX_PACK_BYTES + 1)
    with pytest.raises(InputError, match="limit of 1024 MiB"):
        push_pack(path, branch)


def test_a_pack_can_neither_drop_triage_nor_name_a_file(forge, lines):
    before = set(forge.files())
    lines[ALERT]["alert"] |= {"log": [], "triage": "open", "note": None, "triaged_at": None}
    lines[RUN]["run"]["run"] = lines[ALERT]["alert"]["recovered"]["run"] = "../../.github/workflows/x\n.yml"
    push(forge, lines)
    (alert,) = forge.pull().alerts()
    assert (alert.state, alert.note) == ("recovered", "Known.")
    assert sorted(path.split("/")[0] for path in set(forge.files()) - before) == ["alerts", "judged", "runs"]


def test_a_night_is_packed_while_the_remote_is_away_and_can_be_imported(forge, caplog):
    nights, branch = with_an_alert(forge.database()), forge.branch
    forge.push(nights.database)
    behind = forge.pull()
    nights.play(1, nightly_row())
    forge.remote.rename(forge.folder / "gone")
    assert str(write_pack(nights.database, branch, forge.folder / "pack")) == "1 run, 1 alert"
    assert "when it was last fetched" in caplog.text
    fusewatch("import", "pack", "--db", "2.db", cwd=forge.folder)
    assert contents(behind) == contents(nights.database)


@pytest.mark.parametrize("loss", ["deleted", "rewound"])
def test_a_pack_does_not_pass_for_a_history_that_was_lost_meanwhile(forge, lines, loss, caplog):
    push(forge, lines)
    nights = Nights(forge.pull())
    nights.count = 9
    nights.play(1, nightly_row())
    write_pack(nights.database, forge.branch, forge.folder / "pack")
    ref = "refs/heads/fusewatch-history"
    git(forge.remote, "update-ref", *(["-d", ref] if loss == "deleted" else [ref, f"{ref}~"]))
    tip = forge.tip()
    with pytest.raises(InputError, match="has lost the nights that this pack goes on from"):
        push_pack(forge.folder / "pack", forge.branch)
    assert forge.tip() == tip
    assert "has lost nights that it had" in caplog.text


def test_a_night_that_was_measured_twice_under_one_id_is_not_dropped_unseen(forge):
    first, second = forge.database(), forge.database()
    Nights(first).play(1, nightly_row())
    Nights(second).play(1, nightly_row(accuracy="failed"))
    forge.push(first)
    tip = forge.tip()
    with pytest.raises(InputError, match=r"night-0 is on the branch .* with other values"):
        forge.push(second)
    write_pack(second, forge.branch, forge.folder / "pack")
    with pytest.raises(InputError, match="What the branch holds is never changed"):
        push_pack(forge.folder / "pack", forge.branch)
    assert forge.tip() == tip
