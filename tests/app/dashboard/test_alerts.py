import pytest

from fusewatch.app.dashboard.pages import alerts
from fusewatch.app.dashboard.site import Site
from fusewatch.db import Database
from fusewatch.db.document.edit import Edit
from fusewatch.db.document.run import Commit
from support.nights import Nights, nightly_row
from support.runs import STARTED_AT
from support.serving import BEARER, TOKEN, site
from support.trees import drawn, find, links, parsed, words


@pytest.fixture
def database(tmp_path):
    """`early` recovered. Later, `a` and `b` went out of tolerance together."""
    with Database(tmp_path / "results.db") as database:
        nights = Nights(database)
        for failing in ([], ["early"], [], ["a", "b"]):
            accuracy = {case: "failed" if case in failing else "passed" for case in ("early", "a", "b")}
            nights.play(1, *(nightly_row(case=case, accuracy=each) for case, each in accuracy.items()))
        yield database


def shown(database, **query):
    return drawn(alerts, database, **query)


def cases(database, **query):
    groups = find(shown(database, **query), "section")
    return [[words(each).split(",")[0] for each in find(group, "a", "alert-case")] for group in groups]


def stored(database):
    return {alert.case: alert for alert in database.alerts()}


def forms(database):
    """By its key: what each form sends back unseen, and its buttons."""
    found = find(shown(database, state="all"), "form")
    return {
        form[1]["data-key"]: (form[1]["data-seen"], [*map(words, find(form, "button"))]) for form in found
    }


def send(client, database, key, headers=None, **request):
    """As a page that was just loaded would."""
    seen = forms(database).get(key, [""])[0]
    return client.post("/triage", json={"key": key, "seen": seen} | request, headers=headers)


def test_groups_are_filtered_by_state_and_paged(database, monkeypatch):
    assert cases(database) == [["a", "b"]]
    assert cases(database, state="recovered") == [["early"]]
    assert cases(database, state="all") == [["a", "b"], ["early"]]
    assert "No alert is dismissed" in words(shown(database, state="dismissed"))
    assert cases(database, group=stored(database)["early"].group) == [["early"]]
    monkeypatch.setattr(alerts, "GROUPS_PER_PAGE", 1)
    assert cases(database, state="all", page="2") == cases(database, state="all", page="3") == [["early"]]


def test_a_large_group_is_cut_short_and_paged_on_its_own(database, monkeypatch):
    monkeypatch.setattr(alerts, "ALERTS_LISTED", 1)
    monkeypatch.setattr(alerts, "ALERTS_PER_PAGE", 1)
    group = stored(database)["a"].group
    assert links(shown(database))["See all 2 alerts"] == f"/alerts?group={group}"
    assert cases(database, group=group, page="2") == [["b"]]


def test_an_alert_leads_to_its_case_and_to_both_nights(database):
    found = links(find(find(shown(database), "ul")[0], "li")[0])
    assert found == {
        "a, fused: out of tolerance": "/case?name=a&batch=1&variant=fused&at=night-3",
        "Why?": "/compare?old=night-2&new=night-3&case=a&batch=1&variant=fused",
    }


def test_one_alert_or_a_group_is_triaged_and_a_note_changes_no_state(database):
    client, alert = site(database), stored(database)["a"]

    def handling():
        return [(stored(database)[case].state, stored(database)[case].note) for case in "ab"]

    assert "Dismissed" in send(client, database, alert.id, action="dismissed", note="meant").text
    assert handling() == [("dismissed", "meant"), ("open", None)]
    send(client, database, alert.group, action="note", note="both")
    assert handling() == [("dismissed", "both"), ("open", "both")]
    send(client, database, alert.group, action="acknowledged", link="https://example.invalid/1")
    assert handling() == [("acknowledged", "both")] * 2
    [log] = find(shown(database, state="acknowledged"), "ol", "triage-log")
    assert [" ".join(words(each).split()[3:]) for each in find(log, "li")] == [
        "Dismissed (a, fused) meant",
        "Note both",
        "Acknowledged https://example.invalid/1",
    ]
    assert "https://example.invalid/1" in links(log).values()


@pytest.mark.parametrize("first", [{"action": "dismissed"}, {"action": "note", "note": "mine"}])
def test_a_stale_page_saves_nothing_and_is_sent_to_the_group(database, first):
    client, alert = site(database), stored(database)["a"]
    stale = forms(database)[alert.group][0]
    send(client, database, alert.id, **first)
    before = database.alerts()
    reply = send(client, database, alert.group, seen=stale, action="acknowledged", note="theirs")
    assert (reply.status_code, reply.json["address"]) == (409, f"/alerts?group={alert.group}")
    assert database.alerts() == before


def test_only_what_would_change_a_state_is_offered_or_taken(database):
    client, early, alert = site(database), stored(database)["early"], stored(database)["a"]
    assert forms(database)[early.group][1] == ["Add the note", "Dismiss"]
    for action in ("acknowledged", "open"):
        assert send(client, database, early.group, action=action).status_code == 409
    assert not stored(database)["early"].log
    send(client, database, alert.id, action="acknowledged")
    assert forms(database)[alert.group][1][1:] == ["Acknowledge 1 of 2", "Dismiss all 2", "Reopen 1 of 2"]
    assert (
        send(client, database, alert.group, action="acknowledged").json["message"] == "Acknowledged 1 alert."
    )


@pytest.mark.parametrize(("count", "summary"), [(2, "4 commits"), (60, "At least 4 commits")])
def test_a_range_lists_the_commits_of_all_its_nights_and_links_to_the_forge(tmp_path, count, summary):
    def night(number, *rows, **about):
        hashes = [f"{number}{side}" * 20 for side in "ba"]
        commits = [Commit(commit=each, title=f"<b>title {each[:2]}") for each in hashes]
        url = f"https://forge.invalid/a/-/commit/{hashes[0]}"
        nights.play(1, *rows, commit=hashes[0], commit_url=url, commits=commits, commit_count=count, **about)

    with Database(tmp_path / "results.db") as database:
        nights = Nights(database)
        night(1, nightly_row())
        night(2, nightly_row(case="other"), filter="other")
        night(3, nightly_row(accuracy="failed"))
        database.edit_history([Edit(action="exclude", subject="night-1", at=STARTED_AT)])
        [card] = find(shown(database), "section")
    assert words(find(card, "summary")[0]) == summary
    assert [words(each)[11:] for each in find(find(card, "ol")[0], "li")] == [
        f"<b>title {each}" for each in ("3b", "3a", "2b", "2a")
    ]
    assert links(card)["2a2a2a2a2a"] == f"https://forge.invalid/a/-/commit/{'2a' * 20}"
    assert (
        links(card)["1b1b1b1b1b..3b3b3b3b3b"]
        == f"https://forge.invalid/a/-/compare/{'1b' * 20}...{'3b' * 20}"
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"link": "javascript:alert(1)"},
        {"action": "deleted"},
        {"key": "absent"},
        {"note": 5},
        {"action": "note"},
    ],
)
def test_a_wrong_form_saves_nothing(database, fields):
    before = database.alerts()
    request = {"key": stored(database)["a"].group, "action": "acknowledged"} | fields
    assert send(site(database), database, **request).status_code == 400
    assert database.alerts() == before


def test_triage_needs_the_token(database):
    client = site(database, token=TOKEN)
    request = {"key": stored(database)["a"].id, "action": "acknowledged"}
    assert send(client, database, **request).status_code == 401
    assert stored(database)["a"].state == "open"
    send(client, database, headers=BEARER, **request)
    assert stored(database)["a"].state == "acknowledged"


def test_a_reader_gets_a_link_to_log_in_and_no_form(database):
    assert find(shown(database), "form")
    page = parsed(alerts.page(Site(database), {"state": "all"}).markup)
    assert not find(page, "form")
    assert "/login?next=%2Falerts%3Fstate%3Dall" in links(page).values()
