import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect

from fusewatch.app.tables.formats import render_markdown
from fusewatch.app.tables.report import build_report
from fusewatch.db import Database
from fusewatch.db.document import Shard
from support.browser import chromium, dashboard, visit
from support.runs import make_row, make_run
from support.showcase import AWKWARD_NAMES, REPRODUCE, awkward_text, every_verdict, interrupted_with_two_pairs

pytestmark = pytest.mark.integration
expect.set_options(timeout=30_000)
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("compare") / "results.db"
    with Database(path) as database:
        database.add_runs([every_verdict(), interrupted_with_two_pairs(), awkward_text()])
    return path


@pytest.fixture(scope="module")
def address(path):
    with dashboard(path) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def names(page):
    return page.locator(".line:visible .test")


def test_filters_order_and_open_rows_live_in_the_address(browser, address):
    row = build_report(every_verdict()).tables[0].rows[4]
    with visit(browser, address, "/runs/showcase") as page:
        page.get_by_role("button", name="Rate old").click()
        expect(page.locator(".line td:nth-child(4)")).to_contain_text(["0.003012", "11.20", "152.30", "-"])
        page.get_by_role("button", name="flagged").click()
        expect(names(page)).to_have_text(["llama", "divmul", "rmsnorm", "skip-layernorm"])
        page.get_by_role("searchbox").press_sequentially("NORM sk")
        expect(page.get_by_role("searchbox")).to_be_focused()
        page.get_by_role("button", name="skip-layernorm").press("Enter")
        page.reload()
        cells = [row.test, *row.figures, "", str(row.compare), str(row.tolerance)]
        expect(page.locator(".line:visible > *")).to_have_text(cells)
        expect(page.locator(".command:not(.explain, .reduce)")).to_have_text(REPRODUCE)
        page.go_back()
        expect(page.locator(".detail:visible")).to_have_count(0)
        page.go_back()
        expect(names(page)).to_have_count(11)
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.get_by_role("link", name="Copy as Markdown").click()
        expect(page.get_by_text("Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == render_markdown(
            build_report(every_verdict())
        )


def test_pickers_choose_variants_and_runs(browser, address):
    with visit(browser, address, "/runs/two-pairs") as page:
        page.get_by_role("link", name="Choose other sides").click()
        page.get_by_label("Old variant").select_option("basic")
        expect(page.get_by_label("New variant")).to_have_value("basic")
        page.get_by_label("New variant").select_option("fused")
        expect(page.locator("h1")).to_have_text("fused against basic in two-pairs")
        page.get_by_role("button", name="Swap").click()
        expect(page.locator("h1")).to_have_text("basic against fused in two-pairs")
        page.get_by_label("Old run or commit").fill("4f2a9c")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Old run or commit")).to_have_value("showcase")


def test_a_run_in_progress_fills_in_and_keeps_its_open_row(browser, address, path):
    run, shard = make_run(run="live"), Shard(state="running", planned_rows=2)
    with Database(path) as database, ExitStack() as running:
        recorder = running.enter_context(database.recording(run, shard))
        recorder.add(make_row(case="first"))
        with visit(browser, address, "/runs/live") as page:
            page.get_by_role("button", name="first").click()
            recorder.add(make_row(case="second", speed="slower", position=1))
            expect(names(page)).to_have_text(["second", "first"])
            expect(page.get_by_role("button", name="first")).to_be_focused()
            expect(page.locator(".detail:visible")).to_have_count(1)
            expect(page.locator(".caution")).to_contain_text("Still running")
            running.close()
            expect(page.locator(".caution")).to_have_count(0)


def test_names_stay_text_on_a_phone(browser, address):
    with visit(browser, address, "/runs/awkward?show=flagged", width=390, theme="dark") as page:
        expect(names(page)).to_contain_text(AWKWARD_NAMES[:5])
        names(page).nth(2).click()
        expect(page.locator(".reasons")).to_contain_text(AWKWARD_NAMES[2])
        expect(page.locator("main img, a[href*='/elsewhere']")).to_have_count(0)
        assert page.evaluate(OVERFLOW) == 0


@pytest.mark.parametrize("query", ["case=rmsnorm&batch=1&variant=fused", "row=rmsnorm/1/fused"])
def test_an_address_opens_its_row_and_brings_it_into_view(browser, address, query):
    with visit(browser, address, f"/runs/showcase?{query}", width=390) as page:
        expect(page.locator(".open .outputs")).to_contain_text("logits")
        for column in (".speed", ".diff"):
            expect(page.locator(f".open {column}")).to_be_in_viewport()
        assert page.evaluate(OVERFLOW) == 0


@pytest.mark.parametrize(("theme", "scripts"), [("light", True), ("dark", False)])
def test_the_html_report_works_from_a_file_with_no_request(browser, path, tmp_path, theme, scripts):
    file = tmp_path / "artifacts" / "report.html"
    command = ["report", "showcase", "--db", path, "--html", file]
    subprocess.run([Path(sys.executable).with_name("fusewatch"), *command], check=True, capture_output=True)
    with browser.new_context(color_scheme=theme, java_script_enabled=scripts, offline=True) as context:
        page, seen = context.new_page(), []
        page.on("request", lambda request: seen.append(request.url))
        page.on("pageerror", lambda error: seen.append(str(error)))
        page.on("console", lambda message: seen.append(message.text))
        page.goto(file.as_uri())
        background = {"light": "rgb(247, 248, 250)", "dark": "rgb(17, 20, 24)"}[theme]
        expect(page.locator("body")).to_have_css("background-color", background)
        if scripts:
            expect(page.locator(".command:not(.explain, .reduce)")).to_be_hidden()
            page.get_by_role("button", name="skip-layernorm").click()
        expect(page.locator(".command:not(.explain, .reduce)")).to_be_visible()
        assert seen == [file.as_uri()]
