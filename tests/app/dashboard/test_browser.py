"""The frame, and the pages of runs and alerts."""

import socket

import pytest
from playwright.sync_api import expect

from fusewatch.app.server.serving import serve
from fusewatch.db import Database, JobError
from fusewatch.db.document import Shard
from support.browser import chromium, dashboard, visit
from support.nights import Nights, nightly_row
from support.runs import make_row, make_run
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
        visit(browser, address, "/alerts", logged_in=False) as page,
    ):
        expect(page.locator(".alert-case").first).to_contain_text(MARKUP)
        expect(page.locator("form")).to_have_count(0)
        page.get_by_role("link", name="Log in").click()
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")

        alert, outcome = page.locator(".alert-group li").last, page.get_by_role("status")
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
        expect(alert.locator(".alert-note")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        expect(alert.locator(".alert-note a")).to_have_attribute("href", f"{address}/health")


def test_a_busy_port_names_the_option(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        Database(tmp_path / "results.db") as database,
        pytest.raises(JobError, match="--port"),
    ):
        serve(database, "127.0.0.1", taken.getsockname()[1])
