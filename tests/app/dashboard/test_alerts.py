import pytest

from fusewatch.app.dashboard.pages import alerts
from fusewatch.db import Database
from support.nights import Nights, nightly_row
from support.serving import BEARER, TOKEN, site
from support.trees import drawn, find, links, words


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
    return drawn([alerts.listing(database, query)])


def cases(database, **query):
    groups = find(shown(database, **query), "section")
    return [[words(each).split(",")[0] for each in find(group, "a", "alert-case")] for group in groups]


def stored(database):
    return {alert.case: alert for alert in database.alerts()}


def send(client, headers=None, **request):
    """As the browser would. Returns the reply's text."""
    outputs = [{"id": name, "property": "children"} for name in ("triage-outcome", "alerts-list")]
    body = {
        "output": "..triage-outcome.children...alerts-list.children..",
        "outputs": outputs,
        "inputs": [{"id": "triage-request", "property": "data", "value": request}],
        "state": [{"id": "alerts-query", "property": "data", "value": {}}],
    }
    return client.post("/_dash-update-component", json=body, headers=headers).text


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
    found = links(find(shown(database), "li")[0])
    assert found == {
        "a, fused: out of tolerance": "/case?name=a&batch=1&variant=fused&at=night-3",
        "Why?": "/compare?old=night-2&new=night-3&case=a&batch=1&variant=fused",
    }


def test_one_alert_or_a_group_is_triaged_and_a_note_changes_no_state(database):
    client, alert = site(database), stored(database)["a"]

    def handling():
        return [(stored(database)[case].state, stored(database)[case].note) for case in "ab"]

    assert "Dismissed" in send(client, key=alert.id, action="dismissed", note="meant")
    assert handling() == [("dismissed", "meant"), ("open", None)]
    send(client, key=alert.group, action="note", note="both")
    assert handling() == [("dismissed", "both"), ("open", "both")]
    send(client, key=alert.group, action="acknowledged", link="https://example.invalid/1")
    assert handling() == [("acknowledged", "both")] * 2
    assert "https://example.invalid/1" in links(shown(database, state="acknowledged")).values()


@pytest.mark.parametrize(
    "fields", [{"link": "javascript:alert(1)"}, {"action": "deleted"}, {"key": "absent"}, {"note": 5}]
)
def test_a_wrong_form_saves_nothing(database, fields):
    before = database.alerts()
    request = {"key": stored(database)["a"].group, "action": "acknowledged"} | fields
    assert "Nothing was saved" in send(site(database), **request)
    assert database.alerts() == before


def test_triage_needs_the_token(database):
    client = site(database, token=TOKEN)
    request = {"key": stored(database)["a"].id, "action": "acknowledged"}
    assert "Log in" in send(client, **request)
    assert stored(database)["a"].state == "open"
    send(client, BEARER, **request)
    assert stored(database)["a"].state == "acknowledged"


def test_a_reader_gets_a_link_to_log_in_and_no_form(database, monkeypatch):
    assert find(shown(database), "form")
    monkeypatch.setattr(alerts, "may_write", lambda: False)
    page = shown(database, state="all")
    assert not find(page, "form")
    assert "/login?next=%2Falerts%3Fstate%3Dall" in links(page).values()
