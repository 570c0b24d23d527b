"""From "is anything wrong?" to the cause, and what holds for every page. The history is synthetic."""

import pytest
from playwright.sync_api import expect

from fusewatch.db import Database
from support.browser import accessibility_faults, chromium, dashboard, visit
from support.nights import Nights, nightly_row
from support.showcase import every_verdict
from synthetic_history import nightly_id, write_history

pytestmark = pytest.mark.integration
expect.set_options(timeout=30_000)

CASE = "synthetic-resnet-1"
MARKUP = '<img src="//example.invalid/x"><a href="//example.invalid/">a</a> [b](//example.invalid/)'
# Each view, and what it draws last.
VIEWS = {
    "/?zoo=synthetic": ".scatterlayer .point",
    f"/compare?case={CASE}&variant=fused": ".open .outputs",
    "/runs/showcase?row=rmsnorm/1/fused": ".open .outputs",
    f"/case?name={CASE}": ".scatterlayer .point",
    "/fusion": ".scatterlayer .point",
    "/cases": ".cases",
    "/alerts?state=all": ".alert-group",
    "/runs": ".runs",
    "/elsewhere": "main p",
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("journey") / "results.db"
    with Database(path) as database:
        write_history(database, cases=4)
        database.add_runs([every_verdict()])
    return path


@pytest.fixture(scope="module")
def address(path):
    with dashboard(path) as address:
        yield address


def press_by_keyboard(page, control):
    """Reaches it with Tab alone."""
    expect(control).to_be_visible()
    for _ in range(100):
        page.keyboard.press("Tab")
        if control.evaluate("(control) => control === document.activeElement"):
            return page.keyboard.press("Enter")
    pytest.fail(f"Tab does not reach {control}")


def press_by_mouse(page, control):
    control.click()


def open_alerts(database):
    return {(alert.case, alert.variant) for alert in database.alerts() if alert.state == "open"}


@pytest.mark.parametrize(
    ("press", "variant"),
    [(press_by_mouse, "fused"), (press_by_keyboard, "fused-plus")],
    ids=["mouse", "keys"],
)
def test_from_the_overview_to_the_op_that_got_slower(browser, address, path, press, variant):
    with Database(path) as database, visit(browser, address, "/") as page:
        before = open_alerts(database)
        assert (CASE, variant) in before
        expect(page.locator(".headline")).to_contain_text(f"regressed {len(before)} alerts are open")
        press(page, page.locator(".open-groups a", has_text=CASE))

        expect(page.locator(".alert-group h2")).to_contain_text("change the layout pass")
        press(page, page.locator(f".alert-case[href*='variant={variant}&']"))

        expect(page.locator("h1")).to_have_text(f"{CASE}, batch 1")
        expect(page.locator(".scatterlayer .point").first).to_be_attached()
        event = page.locator(".case-events li").filter(has_text=f"{variant}:")
        press(page, event.get_by_role("link", name="Why?"))

        expect(page.locator("h1")).to_have_text(f"Run {nightly_id(52)}")
        slowest = page.locator(".open .op-times tbody tr").first
        expect(slowest.locator("th")).to_have_text("Transpose")
        expect(slowest.locator("td").last).to_contain_text("+")
        expect(slowest).to_be_in_viewport()
        expect(page.locator(".open .reasons")).to_contain_text("Transpose 4 → 18")
        expect(page.locator(".open .explain")).to_contain_text(f"fusewatch explain {CASE} --old git:")

        page.go_back()
        press(page, event.get_by_role("link", name="Triage"))
        alert = page.locator(f".alert-group ul li:has(.alert-case[href*='variant={variant}&'])")
        press(page, alert.locator("summary"))
        press(page, alert.get_by_role("button", name="Acknowledge"))
        expect(page.get_by_role("status")).to_have_text("Acknowledged 1 alert.")
        expect(alert.locator(".status")).to_contain_text("acknowledged")
        assert open_alerts(database) == before - {(CASE, variant)}

        page.get_by_role("link", name="Overview").click()
        expect(page.locator(".headline")).to_contain_text(f"regressed {len(before) - 1} alert")


@pytest.mark.parametrize(("width", "theme"), [(1280, "light"), (390, "dark")])
@pytest.mark.parametrize("view", VIEWS)
def test_every_page_is_accessible_and_fits_the_window(browser, address, view, width, theme):
    with visit(browser, address, view, width, theme) as page:
        expect(page.locator(VIEWS[view]).first).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert accessibility_faults(page) == []


def test_names_stay_text_on_every_page(browser, tmp_path):
    with Database(tmp_path / "results.db") as database:
        nights = Nights(database)
        for accuracy in ("passed", "passed", "failed"):
            rows = [
                nightly_row(case=MARKUP, variant="unfused"),
                nightly_row(case=MARKUP, variant=MARKUP, accuracy=accuracy),
            ]
            nights.play(1, *rows, cpus=[MARKUP], commit_title=MARKUP, zoo=MARKUP)
    with dashboard(tmp_path / "results.db") as address, visit(browser, address, "/", width=390) as page:

        def check(heading):
            expect(page.locator("h1")).to_contain_text(heading)
            expect(page.locator("main")).to_contain_text(MARKUP)
            expect(page.locator("main img, main a[href^='//'], main svg a[*|href^='//']")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") == 390

        check("Overview")
        for section, heading in {
            "Compare": "c2",
            "Fusion": "Fusion",
            "Runs": "Runs",
            "Alerts": "Alerts",
        }.items():
            page.locator("#sections").get_by_role("link", name=section).click()
            check(heading)
        page.locator(".alert-case").click()
        expect(page.locator(".scatterlayer .point").first).to_be_attached()
        check(MARKUP)
