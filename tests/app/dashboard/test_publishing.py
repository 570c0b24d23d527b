"""`fusewatch publish`, on synthetic history."""

import gzip
import itertools
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from fusewatch.app.dashboard.publishing import MANIFEST, STAGING, publish
from fusewatch.db import Database, InputError
from support.browser import accessibility_faults, chromium, file_server, visit
from support.commands import fusewatch
from support.nights import Nights, nightly_row
from support.runs import make_run
from support.showcase import awkward_text, every_verdict
from synthetic_history import nightly_id, write_history

expect.set_options(timeout=30_000)

CASE = "synthetic-resnet-1"
LOG_LINE = "is missing"


def contents(folder):
    return {
        path.name: (gzip.decompress if path.suffix == ".data" else bytes)(path.read_bytes()).decode()
        for path in folder.iterdir()
    }


@pytest.fixture
def db(tmp_path):
    with Database(tmp_path / "results.db") as database:
        died = {"failure": f"exited with status 1: y {LOG_LINE}", "log": f"starting\ny {LOG_LINE}\n"}
        row = nightly_row(None, new=died, speed="error", accuracy="error", message=died["failure"])
        database.add_runs([every_verdict(), make_run([row])])
    return tmp_path / "results.db"


@pytest.mark.integration
def test_logs_are_left_out_unless_asked_for_and_other_files_are_left_alone(db, tmp_path):
    def has_log():
        return any(LOG_LINE in text for name, text in contents(folder).items() if name != "plotly.js")

    folder = tmp_path / "site"
    fusewatch("publish", folder, "--db", db, "--logs", cwd=tmp_path)
    assert has_log()
    for name in ("CNAME", "stale.html"):
        (folder / name).write_text("kept")
    (folder / MANIFEST).write_text((folder / MANIFEST).read_text() + "\nstale.html\n../results.db")
    fusewatch("publish", folder, "--db", db, cwd=tmp_path)
    assert not has_log()
    assert [path.exists() for path in (folder / "CNAME", folder / "stale.html", db)] == [True, False, True]


@pytest.mark.parametrize("name", ["index.html", "runs.html"])
def test_a_file_of_the_users_is_never_overwritten(db, tmp_path, name):
    (folder := tmp_path / "site").mkdir()
    (folder / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} exists"):
        publish(str(db), folder, with_logs=False)
    assert contents(folder) == {name: "mine"}
    with pytest.raises(InputError, match="a file stands in place"):
        publish(str(db), folder / name, with_logs=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("published")
    with Database(root / "results.db") as database:
        write_history(database, cases=4)
        database.add_runs([awkward_text()])
    publish(str(root / "results.db"), root / "any-prefix", with_logs=True)
    return root / "any-prefix"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.mark.integration
def test_every_link_leads_to_a_file_or_to_the_forge(folder):
    files = contents(folder)
    markup = "".join(text for name, text in files.items() if name.endswith((".html", ".data")))
    markup = markup.replace('\\"', '"').replace("\\u002f", "/")
    found = set(
        re.findall(r' (?:href|src|action|data-(?:rows|summary|page|compare|cases))="([^"]*)"', markup)
    )
    inside = {urlsplit(each).path for each in found if not each.startswith("https://forge.invalid/")}
    assert len(inside) > 100
    assert inside - {""} <= files.keys()
    assert not [name for name, text in files.items() if name.endswith(".html") and "<img" in text]


@pytest.mark.integration
@pytest.mark.parametrize(("width", "theme"), [(1280, "light"), (390, "dark")])
def test_a_visitor_gets_from_the_overview_to_the_cause_and_to_any_two_nights(browser, folder, width, theme):
    with file_server(folder) as address, visit(browser, address, "/", width, theme, logged_in=False) as page:

        def check(drawn_last):
            expect(page.locator(drawn_last).first).to_be_attached()
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert accessibility_faults(page) == []

        check(".scatterlayer .point")
        for label in ("Earlier", "peak memory", "unfused", "the first night"):
            page.get_by_role("link", name=label).click()
        expect(page.locator(".heat-key")).to_contain_text("peak memory got worse")
        expect(page.locator(".heat td a").last).to_have_attribute("aria-label", re.compile("1 Dec 2025"))

        page.locator(".open-groups a", has_text=CASE).click()
        check(".commits li")
        expect(page.locator("main form")).to_have_count(0)
        page.get_by_role("link", name=f"Why? {CASE}, fused:").click()
        expect(page.locator(".open .reasons")).to_contain_text("Transpose 4 → 18")
        page.get_by_role("button", name="flagged").click()
        expect(page.locator(".line:visible")).to_have_count(2)
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        assert download.value.path().read_text().count(CASE) >= 3

        page.get_by_label("Find a case").fill("resnet")
        page.keyboard.press("Enter")
        check(".scatterlayer .point")
        page.get_by_role("link", name="30", exact=True).click()
        page.wait_for_function(
            "document.querySelector('#graph').layout.xaxis.range[0].startsWith('2025-12-02')"
        )
        page.get_by_role("link", name=f"Choose {nightly_id(58)}").click()
        page.get_by_role("link", name=f"Compare {nightly_id(50)}").click()
        check(".open .outputs")
        expect(page.locator(".line .speed", has_text="slower")).to_have_count(2)
        expect(page.locator(".open .cause:visible")).to_have_count(2)
        page.get_by_text("Commits between them").click()
        expect(page.locator("#commits li")).to_have_count(16)
        expect(page.locator("#commits")).to_contain_text("change the layout pass")
        page.get_by_role("button", name="Swap").click()
        expect(page.locator(".line .speed", has_text="faster")).to_have_count(2)
        page.get_by_label("New night").select_option(nightly_id(57))
        expect(page.locator(".headline")).to_contain_text("no row is flagged")

        page.get_by_role("link", name="Fusion", exact=True).click()
        page.get_by_role("link", name="latest nightly").click()
        check(".scatterlayer .point")


@pytest.mark.integration
def test_a_site_that_is_no_longer_published_does_not_stay_green(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("support.nights.STARTED_AT", datetime.now(UTC) - timedelta(days=1))
    with Database(tmp_path / "results.db") as database:
        Nights(database).play(2, nightly_row())
    publish(str(tmp_path / "results.db"), tmp_path / "site", with_logs=False)
    with file_server(tmp_path / "site") as address, visit(browser, address, "/", logged_in=False) as page:
        expect(page.locator(".verdict.good .status")).to_have_text("✅ ok")
        page.clock.set_fixed_time(datetime.now(UTC) + timedelta(days=3))
        page.reload()
        expect(page.locator(".verdict.doubt .status")).to_have_text("🟡 check")
        expect(page.get_by_text("over two days old")).to_be_visible()


@pytest.mark.parametrize("moves", range(5))
def test_a_site_stays_whole_and_is_mended_wherever_publishing_stops(tmp_path, monkeypatch, moves):
    def write_site(page):
        def write(db, fresh, with_logs):
            (fresh / "index.html").write_text(page)
            (fresh / page).touch()

        monkeypatch.setattr("fusewatch.app.dashboard.publishing._write_site", write)
        publish("", tmp_path, False)

    def replace(path, target):
        if next(count) == moves:
            raise KeyboardInterrupt
        real(path, target)

    count, real = itertools.count(), Path.replace
    write_site("old.html")
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        write_site("new.html")
    assert (tmp_path / (tmp_path / "index.html").read_text()).exists()
    (tmp_path / STAGING / "left by a kill").mkdir(parents=True)
    write_site("new.html")
    assert {path.name for path in tmp_path.iterdir()} == {"index.html", "new.html", MANIFEST}
