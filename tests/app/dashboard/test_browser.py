"""The frame, and the pages of runs and alerts."""

import socket
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from fusewatch.app.server.serving import serve
from fusewatch.db import Database, JobError
from fusewatch.db.document import Shard
from support.browser import chromium, dashboard, visit
from support.nights import Nights, nightly_row
from support.runs import STARTED_AT, make_row, make_run
from support.serving import TOKEN, served
from support.showcase import AWKWARD_NAMES

pytestmark = pytest.mark.integration
expect.set_options(timeout=30_000)

MARKUP = AWKWARD_NAMES[2]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def path(tmp_path):
    """Of two nights, the second with two alerts."""
    with Database(tmp_path / "results.db") as database:
        nights = Nights(database)
        for accuracy in ("passed", "failed"):
            rows = [nightly_row(case=case, accuracy=accuracy) for case in (MARKUP, "plain")]
            nights.play(1, *rows, commit_title=MARKUP)
    return tmp_path / "results.db"


def test_two_runs_are_chosen_by_keyboard_and_a_running_one_fills_in(browser, path):
    with Database(path) as database, dashboard(path) as address, visit(browser, address, "/runs") as page:
        focused = page.locator(":focus")
        expect(page).to_have_title("Runs · Fusewatch")
        expect(page.locator("#sections [aria-current]")).to_have_text("Runs")
        page.keyboard.press("Tab")
        expect(focused).to_have_text("Skip to the content")
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_be_focused()
        page.get_by_role("link", name="Choose night-1").press("Enter")
        expect(focused).to_have_text("✓ Chosen")
        page.get_by_role("link", name="Compare night-0").press("Enter")
        expect(page).to_have_url(f"{address}/compare?old=night-0&new=night-1")
        expect(page.locator("#sections [aria-current]")).to_have_text("Compare")
        expect(page.locator("main")).to_be_focused()

        line = page.get_by_role("row", name="live")
        with database.recording(make_run(run="live"), Shard(state="running", planned_rows=2)) as recorder:
            page.go_back()
            expect(line).to_contain_text("0 of 2 rows")
            page.get_by_role("link", name="Compare night-0").focus()
            recorder.add(make_row())
            expect(line).to_contain_text("1 of 2 rows")
            expect(focused).to_have_text("Compare")
        expect(line).not_to_contain_text("running")


def test_behind_a_prefix_triage_needs_a_login_and_notes_stay_text(browser, path):
    with (
        served(path, "--prefix", "/perf", "--public", token=TOKEN) as address,
        visit(browser, address, "/alerts", logged_in=False, refusals=[400]) as page,
    ):
        expect(page.locator(".alert-case").first).to_contain_text(MARKUP)
        expect(page.locator("main form")).to_have_count(0)
        page.get_by_role("link", name="Log in to").click()
        page.locator("#token").fill(TOKEN)
        page.keyboard.press("Enter")

        alert, outcome = page.locator(".alert-group ul li").last, page.get_by_role("status")
        alert.get_by_text("Triage").click()
        alert.get_by_label("Note").fill(MARKUP)
        alert.get_by_label("Link").fill("javascript:alert(1)")
        alert.get_by_role("button", name="Dismiss").click()
        expect(outcome).to_contain_text("Nothing was saved. A link must be")
        expect(alert.get_by_label("Note")).to_have_value(MARKUP)
        alert.get_by_label("Link").fill(f"{address}/health")
        alert.get_by_role("button", name="Dismiss").click()
        expect(outcome).to_have_text("Dismissed 1 alert.")
        expect(alert.locator(".status")).to_contain_text("dismissed")
        expect(page.locator(".alert-note")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        expect(page.locator(".alert-note a")).to_have_attribute("href", f"{address}/health")


def two_ranges(path):
    with Database(path) as database:
        nights = Nights(database)
        for failing in ("", "a", "ab"):
            nights.play(
                1,
                *(
                    nightly_row(case=case, accuracy="failed" if case in failing else "passed")
                    for case in "ab"
                ),
            )
    return path


def handling(path):
    with Database(path) as database:
        return {alert.case: (alert.state, [each.note for each in alert.log]) for alert in database.alerts()}


@pytest.mark.parametrize(("button", "state"), [("Dismiss", "dismissed"), ("Acknowledge", "acknowledged")])
@pytest.mark.parametrize("view", ["/alerts", "/alerts?state=all"])
def test_a_double_click_is_one_action_however_quick_the_server(browser, tmp_path, button, state, view):
    path = two_ranges(tmp_path / "results.db")
    with dashboard(path) as address, visit(browser, address, view) as page:
        outcome, held = page.get_by_role("status"), []
        page.route("**/triage", lambda route: held.append(route))
        page.get_by_role("button", name=button).first.hover()
        page.mouse.down()
        page.mouse.up()
        expect(outcome).to_have_text("Saving…")
        expect(page.get_by_role("button", name=button).first).to_be_disabled()
        held.pop().continue_()
        expect(outcome).to_have_text(f"{state.capitalize()} 1 alert.")
        expect(page.locator(".alert-group .status", has_text="open")).to_have_count(1)
        expect(page.locator(".triage button").first).to_be_enabled()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        assert outcome.text_content() != "Saving…"
        assert not held
    assert handling(path) == {"a": ("open", []), "b": (state, [None])}


def test_a_cut_network_an_ended_login_and_a_conflict_save_nothing_and_lose_no_note(browser, tmp_path):
    path = two_ranges(tmp_path / "results.db")
    with (
        served(path, "--prefix", "/perf", "--private", token=TOKEN) as address,
        # Dash's own script trips over a refused callback, and reads its reply twice.
        visit(browser, address, "/alerts", refusals=[401, 409, "net::ERR", "already read"]) as page,
    ):
        outcome, form = page.get_by_role("status"), page.locator(".triage").first
        form.get_by_label("Note").fill("first")
        form.get_by_role("button", name="Add the note").click()
        expect(outcome).to_have_text("Added the note to 1 alert.")
        expect(page.locator(".triage-log")).to_contain_text("first")

        form.get_by_label("Note").fill("second")
        page.context.set_offline(True)
        form.get_by_role("button", name="Acknowledge").click()
        expect(outcome).to_contain_text("Nothing was saved")
        page.context.set_offline(False)

        page.context.clear_cookies()
        form.get_by_role("button", name="Acknowledge").click()
        expect(outcome).to_contain_text("Nothing was saved, because your login has ended")
        page.get_by_label("Token").fill(TOKEN)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(form.get_by_label("Note")).to_have_value("second")

        with Database(path) as database, database.writing_alerts() as writer:
            writer.triage(form.get_attribute("data-key"), "dismissed", "theirs", None)
        form.get_by_role("button", name="Acknowledge").click()
        expect(outcome).to_contain_text("Nothing was saved. These alerts have changed")
        expect(page.locator(".alert-note")).to_have_text(["first", "theirs"])
        form.get_by_role("button", name="Acknowledge").click()
        expect(page.locator(".alert-note")).to_have_text(["first", "theirs", "second"])

        page.goto(address)
        page.wait_for_selector(".trace", state="attached")
        page.get_by_role("button", name="Log out").click()
        expect(page.locator("h1")).to_have_text("Log in")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.wait_for_selector(".trace", state="attached")
        page.context.clear_cookies()
        page.get_by_role("link", name="Runs", exact=True).click()
        expect(page.locator("h1")).to_have_text("Log in")
    assert handling(path)["b"] == ("acknowledged", ["first", "theirs", "second"])


def test_a_case_is_found_by_name_from_any_page(browser, tmp_path):
    with Database(tmp_path / "results.db") as database:
        Nights(database).store(*(nightly_row(case=name) for name in ("bert", "bert-large", "ResNet")))
    with dashboard(tmp_path / "results.db") as address, visit(browser, address, "/runs") as page:
        for typed, heading in (("resn", "ResNet, batch 1"), ("bert", "bert, batch 1"), ("BER", "Cases")):
            page.keyboard.press("/")
            page.keyboard.type(typed)
            page.keyboard.press("Enter")
            expect(page.locator("h1")).to_have_text(heading)
            page.locator("h1").click()
        expect(page.locator(".cases td:first-child:visible")).to_have_text(["bert", "bert-large"])


def test_a_shared_address_of_compare_keeps_its_runs(browser, path):
    with Database(path) as database, dashboard(path) as address, visit(browser, address, "/compare") as page:
        page.evaluate("document.querySelector('h1').id = 'before'")
        page.get_by_role("link", name="Compare", exact=True).click()
        expect(page.locator("#before")).to_have_count(0)
        page.get_by_role("button", name="flagged").click()
        database.add_runs([make_run(run="later", kind="nightly", started_at=STARTED_AT + timedelta(days=9))])
        page.goto(page.url)
        expect(page.locator("h1")).to_have_text("c1 against c0")
        expect(page.get_by_role("button", name="flagged")).to_have_attribute("aria-pressed", "true")


def test_a_busy_port_names_the_option(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        Database(tmp_path / "results.db") as database,
        pytest.raises(JobError, match="--port"),
    ):
        serve(database, "127.0.0.1", taken.getsockname()[1])
