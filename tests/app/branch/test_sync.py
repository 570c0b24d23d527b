"""What goes through the branch comes back the same, whoever writes and in whatever order."""

import lzma
from concurrent.futures import ThreadPoolExecutor

import pytest

from fusewatch.app.branch import layout, sync
from fusewatch.app.branch.packs import push_pack, write_pack
from fusewatch.app.branch.remote import Branch, RemoteError
from fusewatch.db.document import Pin, Shard
from fusewatch.db.document.edit import Edit
from fusewatch.db.errors import InputError
from fusewatch.runner.history.alerts import update_alerts
from support.histories import BROKEN, contents, repair, triage, with_an_alert
from support.nights import Nights, nightly_row
from support.repositories import commit, git
from support.runs import MACHINE, make_row, make_run


def story(nights, between):
    """A step that recovers, an error, a rename, an exclusion, triage and an announcement."""
    pin = Pin(build="git:abc", commit="abc")
    for number in range(30):
        between()
        rows = [
            nightly_row(0.8 if 12 <= number < 20 else 1),
            nightly_row(case="old" if number < 8 else "new"),
            nightly_row(None, case="bert", **BROKEN) if number in (5, 25) else nightly_row(case="bert"),
        ]
        nights.play(1, *rows, yardstick=pin)
        if number == 9:
            repair(nights.database, "rename", "old", "new")
        if number == 17:
            triage(nights.database, "acknowledged", "Known.")
            with nights.database.writing_alerts() as writer:
                writer.end_announcement(nights.database.alerts()[0].group, sent=True)
        if number == 26:
            repair(nights.database, "exclude", "night-25")


@pytest.mark.integration
def test_machines_that_keep_nothing_tell_the_story_that_one_database_tells(forge):
    kept, hosted = Nights(forge.database()), Nights(forge.database())
    story(kept, lambda: None)

    def next_machine():
        write_pack(hosted.database, forge.branch, forge.folder / "pack")
        push_pack(forge.folder / "pack", forge.branch)
        before, hosted.database = hosted.database, forge.pull()
        assert contents(hosted.database) == contents(before)
        with hosted.database.reading_history() as reader:
            assert reader.backlog().since is None

    story(hosted, next_machine)
    next_machine()
    assert hosted.alarms == kept.alarms != []
    assert hosted.found() == kept.found()
    assert {state for *_, state in kept.found()} == {"recovered", "withdrawn"}
    handling = [
        [(each.id, each.group, each.note, bool(each.announced_at)) for each in nights.database.alerts()]
        for nights in (hosted, kept)
    ]
    assert handling[0] == handling[1]
    assert set(git(forge.remote, "log", "--format=", "--name-status", "--all").split()[::2]) == {"A"}


@pytest.mark.integration
def test_a_database_that_keeps_up_equals_one_that_is_rebuilt(forge):
    nights, follower = Nights(forge.database()), forge.database()
    story(nights, lambda: (forge.push(nights.database), forge.pull(follower)))
    forge.push(nights.database)
    assert contents(forge.pull(follower)) == contents(forge.pull()) == contents(nights.database)
    assert not forge.push(follower)


def test_pushing_again_adds_nothing(forge):
    database = with_an_alert(forge.database()).database
    write_pack(database, forge.branch, pack := forge.folder / "pack")
    assert str(push_pack(pack, forge.branch)) == "3 runs, 1 alert"
    tip = forge.tip()
    assert not push_pack(pack, forge.branch)
    assert not forge.push(database)
    assert not write_pack(database, forge.branch, pack)
    assert forge.tip() == tip


def test_a_run_that_could_not_be_pulled_again_is_not_pushed(forge, monkeypatch):
    monkeypatch.setattr("fusewatch.app.branch.layout.MAX_RUN_BYTES", 100)
    with pytest.raises(InputError, match="Run 'night-0' is larger than the limit"):
        forge.push(with_an_alert(forge.database()).database)
    assert not forge.tip()


def test_experiments_stay_on_their_machine(forge):
    database = with_an_alert(forge.database()).database
    database.add_runs([make_run([make_row(case="secret")], run=kind, kind=kind) for kind in ("run", "pr")])
    repair(database, "exclude", "run")
    repair(database, "rename", "secret", "other")
    forge.push(database)
    runs, edits, _ = contents(forge.pull())
    assert ({run.kind for run, _ in runs}, edits) == ({"nightly"}, [])


def test_a_night_that_timed_out_is_judged_and_resumed_by_the_next_machine(forge):
    nights = Nights(forge.database())
    nights.play(2, nightly_row(), nightly_row(case="bert"))
    forge.push(nights.database)
    cut = nights.store(nightly_row(None, **BROKEN), state="running", complete=False)
    forge.push(nights.database)
    second = forge.pull()
    assert second.run().state == "interrupted"
    with second.recording(cut.model_copy(update={"rows": []}), cut.shards[0]) as recorder:
        recorder.add(nightly_row(case="bert", position=1))
    assert [alert.kind for alert in update_alerts(second).new] == ["error"]
    forge.push(second)
    third = forge.pull()
    assert (third.run().state, third.run().rows) == ("finished", second.run().rows)
    assert update_alerts(third).new == []
    assert not forge.push(third)


def test_shards_that_never_met_join_and_are_judged_together(forge):
    nights = Nights(forge.database())
    nights.play(2, *(nightly_row(case=case) for case in "abc"))
    forge.push(nights.database)
    for index, case, database in [(1, "a", forge.pull()), (2, "b", forge.pull())]:
        own = Nights(database)
        own.count = 2
        shards = [Shard(index=index, state="finished", planned_rows=1, machine=MACHINE)]
        own.play(1, nightly_row(case=case, shard=index), shards=shards, shard_count=2, complete=False)
        assert own.found() == []
        forge.push(database)
    joined = forge.pull()
    assert (joined.run().complete, len(joined.run().rows)) == (True, 2)
    assert [(alert.kind, alert.case) for alert in update_alerts(joined).new] == [("missing", "c")]
    assert str(forge.push(joined)) == "1 alert"


def test_writers_at_once_lose_nothing(forge, monkeypatch):
    forge.push(with_an_alert(forge.database()).database)
    writers = []
    for number in range(6):
        triage(database := forge.pull(), "acknowledged", f"Note {number}")
        database.add_runs([make_run([nightly_row()], run=f"own-{number}", kind="nightly", zoo=str(number))])
        monkeypatch.setenv("FUSEWATCH_CACHE", str(forge.folder / f"cache-{number}"))
        writers.append((database, forge.branch))
    with ThreadPoolExecutor(len(writers)) as pool:
        list(pool.map(lambda writer: sync.push(*writer), writers))
    merged = forge.pull()
    assert merged.run_count() == 9
    assert [each.note for each in merged.alerts()[0].log] == [f"Note {number}" for number in range(6)]


def test_triage_during_a_night_and_the_nights_recovery_both_stand(forge):
    nights = with_an_alert(forge.database())
    forge.push(nights.database)
    laptop = forge.pull()
    nights.play(1, nightly_row())
    triage(laptop, "acknowledged", "Mine.")
    forge.push(nights.database)
    forge.push(laptop)
    (alert,) = forge.pull().alerts()
    assert (alert.state, alert.note) == ("recovered", "Mine.")


def test_git_merges_two_histories_that_went_apart(forge):
    forge.push(with_an_alert(forge.database()).database)
    clone = forge.clone()
    git(clone, "push", "origin", "HEAD:refs/heads/other")
    for name, database in [("other", forge.pull()), ("fusewatch-history", forge.pull())]:
        triage(database, "acknowledged", name)
        database.add_runs([make_run([nightly_row()], run=name, kind="nightly")])
        sync.push(database, Branch(str(forge.remote), name))
    git(clone, "pull", "--no-rebase", "origin", "fusewatch-history", "other")
    git(clone, "push")
    merged = forge.pull()
    assert (merged.run_count(), len(merged.alerts()[0].log)) == (5, 2)


def test_a_rejected_push_is_tried_again_and_a_refusal_names_its_cause(forge):
    database = with_an_alert(forge.database()).database
    forge.hook("echo The branch is protected. >&2; exit 1")
    with pytest.raises(RemoteError, match="The branch is protected"):
        forge.push(database)
    forge.hook("test -e ../refused || { touch ../refused; exit 1; }")
    forge.push(database)
    assert (forge.folder / "refused").exists()
    assert contents(forge.pull()) == contents(database)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"fusewatch-history.json": '{"fusewatch_history": 2}'}, "has format 2, and this Fusewatch reads up"),
        ({"fusewatch-history.json": None}, "is not a history"),
        ({f"runs/x-{'0' * 16}.json.xz": "damaged"}, "runs/x-0+.json.xz on the branch .* cannot be read"),
        ({f"runs/x-{'0' * 16}.json.xz": lzma.compress(b"{}")[:-9]}, "cannot be read"),
        ({f"triage/x-{'0' * 16}.json": "{}"}, r"cannot be read \(alert: Field required"),
    ],
)
def test_a_branch_that_cannot_be_read_whole_is_neither_pulled_nor_pushed_to(forge, files, said):
    forge.push(with_an_alert(forge.database()).database)
    tip = commit(clone := forge.clone(), files)
    git(clone, "push")
    empty = forge.database()
    for attempt in (forge.pull, forge.push):
        with pytest.raises(InputError, match=said):
            attempt(empty)
    assert (empty.run_count(), forge.tip()) == (0, tip)


@pytest.mark.parametrize("at", ["9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+23:00"])
def test_a_time_that_leaves_the_calendar_in_utc_is_refused(at):
    with pytest.raises(InputError, match="outside the calendar"):
        layout.key_of(Edit(action="rename", subject="old", new_name="new", at=at))
