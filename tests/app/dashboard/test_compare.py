import csv
import io
import re
from datetime import timedelta
from html import unescape

import pytest

from fusewatch.app.dashboard.application import create_app
from fusewatch.app.dashboard.markup.comparison import ComparisonView, Scale
from fusewatch.app.dashboard.markup.detail import calls_of, op_counts, op_times, output_lines
from fusewatch.app.dashboard.markup.standalone import render_standalone, write_standalone
from fusewatch.app.dashboard.pages.compare import page
from fusewatch.app.dashboard.site import Kept, Site
from fusewatch.app.tables.formats import render_markdown
from fusewatch.app.tables.report import build_report
from fusewatch.db import Database, InputError
from fusewatch.db.document import Machine, OutputCheck, Pin, PullRequest, Run, Shard
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.metrics import MetricChange
from fusewatch.runner.history.commands import next_commands
from fusewatch.runner.reasons import duration
from support.runs import STARTED_AT, make_result, make_row, make_run
from support.showcase import REPRODUCE, awkward_text, every_verdict, interrupted_with_two_pairs, showcase_row
from support.trees import find, links, parsed


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "results.db") as database:
        yield database


@pytest.fixture
def client(database):
    return create_app(database).server.test_client()


@pytest.fixture
def shown(database, client):
    def title_and_markup(**query):
        drawn = page(Site(database), query)
        return drawn.title, drawn.markup

    return title_and_markup


def cases(markup):
    return re.findall(r'data-case="([^"]*)"', markup)


def words(markup):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def two_runs(**later):
    return [
        make_run([make_row()], run="monday", commit="a" * 40),
        make_run(
            [make_row(rate_new=50.5)],
            run="tuesday",
            commit="b" * 40,
            started_at=STARTED_AT + timedelta(seconds=9),
            **later,
        ),
    ]


def test_flagged_rows_come_first_with_failures_before_losses(database, shown):
    database.add_runs([every_verdict(), interrupted_with_two_pairs()])
    assert cases(shown(run="showcase")[1])[:5] == ["rmsnorm", "divmul", "skip-layernorm", "llama", "resnet"]
    _, markup = shown(run="two-pairs")
    assert re.findall(r'data-variant="([^"]*)"', markup) == ["basic", "fused", "fused"]
    assert "Interrupted: the table holds 3 of 8 rows." in markup
    assert not page(Site(database), {"run": "two-pairs"}).is_live


@pytest.mark.parametrize("query", [{}, {"new": "bbb"}, {"old": "aaa", "new": "tuesday"}, {"old": "mon"}])
def test_sides_are_runs_or_commits_and_default_to_the_latest_two(database, shown, query):
    database.add_runs(two_runs())
    title, markup = shown(**query)
    assert title == "bbbbbbbbbb against aaaaaaaaaa"
    assert "-50.00%" in markup
    assert "Not paired" in markup


def test_other_machines_are_shown_with_a_caution(database, shown):
    database.add_runs(two_runs(machine=Machine(cpu="Other CPU")))
    _, markup = shown(old="monday", new="tuesday")
    assert "their machines are Synthetic CPU and Other CPU" in markup
    assert cases(markup) == ["resnet", "resnet"]


def test_two_variants_of_one_run(database, shown):
    database.add_runs([interrupted_with_two_pairs()])
    title, markup = shown(new="two-pairs", old_variant="basic", new_variant="fused")
    assert title == "fused against basic in two-pairs"
    assert "+122.22%" in markup


def test_a_slip_in_a_picker_keeps_the_pickers_and_an_unknown_run_is_an_input_error(database, shown):
    assert "fusewatch run --zoo quick" in shown()[1]
    database.add_runs(two_runs())
    title, markup = shown(old="sunday", new="tuesday")
    assert (title, 'value="sunday"' in markup, "No run has" in markup) == ("Not found", True, True)
    with pytest.raises(InputError):
        shown(run="sunday")


def test_a_run_without_rows(database, shown):
    database.add_runs([Run(run="bare", complete=True, paired=False)])
    assert "the run has no rows" in shown(run="bare")[1]
    assert shown()[0] == "Run bare"


def test_an_open_row_says_what_is_known_and_what_is_not(database, client):
    database.add_runs([every_verdict()])

    def opened(case):
        return client.get(f"/compare/row?run=showcase&key={fingerprint(f'{case}/1/fused')}")

    slower = opened("skip-layernorm").text
    assert all(each in words(slower) for each in (REPRODUCE, "SkipLayerNormFusion", "Not profiled."))
    assert "/case?name=skip-layernorm&amp;batch=1&amp;variant=fused&amp;at=showcase" in slower
    assert "logits new 2.7 1,840 of 1 0.041 of 0.001 out" in words(opened("rmsnorm").text)
    assert "step 8 Node input 'y' is missing" in words(opened("divmul").text)
    assert opened("absent").status_code == 400


def test_markdown_and_csv_are_those_of_the_command_line(database, client):
    database.add_runs([every_verdict(), *two_runs()])
    assert client.get("/compare/markdown?run=showcase").text == render_markdown(build_report(every_verdict()))
    sheet = csv.DictReader(io.StringIO(client.get("/compare/csv?old=monday&new=tuesday").text))
    assert [line["diff_pct"] for line in sheet] == ["0.0", "-50.0"]


def test_users_text_stays_text_in_the_page_its_rows_and_the_report(database, shown):
    run = awkward_text()
    tag = "<img src=x>"
    run.rows[0].ops_old, run.rows[0].ops_new = {tag: 1, f"{tag}2": 1}, {tag: 2, f"{tag}2": 1}
    run.rows[0].new.op_times_ms, run.rows[0].workaround = {tag: 1}, tag
    run.rows[0].id = '"><img src=x>'
    database.add_runs([run])
    for markup in (shown(run="awkward")[1], shown(new="awkward")[1], render_standalone(run)):
        assert "&lt;img src=x" in markup
        assert "<img" not in markup


def test_the_report_names_a_place_that_it_cannot_write(tmp_path):
    with pytest.raises(InputError, match="--html: cannot write"):
        write_standalone(every_verdict(), tmp_path)


def test_the_scale_shows_a_threshold_beside_a_large_gain():
    scale = Scale([showcase_row("a", 1, 8, "faster"), showcase_row("b", 2, 1, "slower")])
    places = [scale.place(percent) for percent in (-99, -50, -3, 0, 3, 700, 1e9)]
    assert places == sorted(set(places))
    assert (places[0], places[-1]) == (0, 100)
    assert places[4] - places[2] > 10
    assert scale.ticks()["0"] == places[3]


def test_the_op_that_moved_most_comes_first_and_an_absent_profile_is_unknown():
    old = make_result(op_times_ms={"Conv": 9, "Relu": 1, "Add": 0.5})
    row = make_row(old=old, new=make_result(op_times_ms={"Conv": 9.25, "Relu": 3}))
    assert [(each.op, each.change) for each in op_times(row)] == [
        ("Relu", "+2.00 ms"),
        ("Add", "-500 µs"),
        ("Conv", "+250 µs"),
    ]
    assert op_times(make_row(old=old))[0][:4] == ("Conv", "9.00 ms", "-", "-")


def test_op_counts_part_what_changed_from_what_did_not():
    counts = op_counts(make_row(ops_old={"Conv": 3, "Relu": 2}, ops_new={"Conv": 3}))
    assert counts == ([("Relu", 2, 0)], "Conv\N{NO-BREAK SPACE}3", (5, 3))
    assert op_counts(make_row(ops_new={"Conv": 3})).changed == []


def test_a_stalled_call_does_not_squeeze_the_histograms():
    sides = {"old": make_result(samples_ms=[1] * 99 + [500]), "new": make_result(samples_ms=[2] * 99 + [0])}
    old, new = calls_of(make_row(**sides)).histograms
    assert old.median_at < 3 and new.median_at > 45
    assert [duration(ms) for ms in (0, 0.0123, 0.5, 999.7, 2500)] == [
        "0",
        "12.3 µs",
        "500 µs",
        "1,000 ms",
        "2.50 s",
    ]


def test_outputs_that_are_out_come_first_and_pass_the_middle_of_the_meter():
    within = [OutputCheck(name=f"y{n}", passed=True, rms_error=1e-5, rms_limit=1e-3) for n in range(20)]
    lines, more = output_lines(
        make_row(outputs=[*within, OutputCheck(name="z", passed=False, element_error=100)])
    )
    assert ([(each.name, each.meter) for each in lines[:2]], more) == ([("z", 75), ("y0", 25)], 9)


def test_the_address_is_pinned_to_the_runs_that_a_default_or_a_commit_meant(database):
    database.add_runs(two_runs())
    for query in ({}, {"old": "aaa", "new": "bbb"}):
        assert page(Site(database), query).pinned == {"old": "monday", "new": "tuesday"}


def test_what_is_kept_between_requests_goes_when_anything_is_stored(database):
    kept, run = Kept(), make_run(run="live")

    def caution():
        return words(page(Site(database, kept=kept), {"run": "live"}).markup)

    with pytest.raises(KeyError), database.recording(run, Shard(state="running", planned_rows=2)) as recorder:
        assert "Still running: the table holds 0 of 2" in caution()
        recorder.add(make_row())
        assert "Still running: the table holds 1 of 2" in caution()
        raise KeyError
    assert "Interrupted" in caution()
    with database.recording(run, Shard(state="running", planned_rows=1)):
        pass
    assert "Interrupted" not in caution()


BUILDS = {
    "between": "builds",
    "old": make_result(build="git:main", commit="a"),
    "new": make_result(build="pip:onnxruntime==1.21"),
}
BETWEEN = "--old git:a --new pip:onnxruntime==1.21 --variant fused"
HUNGRY = {"peak_memory": MetricChange(old=100, new=200, threshold_pct=10, verdict="worse")}


@pytest.mark.parametrize(
    ("fields", "command"),
    [
        ({"speed": "slower"}, "resnet --variants unfused,fused"),
        ({"speed": "slower", "arguments": ["a b", "-k", "x"], **BUILDS}, f"'a b' -k x {BETWEEN}"),
        ({"accuracy": "failed", **BUILDS}, f"resnet {BETWEEN}"),
        ({"metrics": HUNGRY, "gate": ["peak_memory"], **BUILDS}, f"resnet {BETWEEN} --metric peak_memory"),
        (
            {"accuracy": "failed", "between": "builds", "old": make_result(build="none")},
            "resnet --variants unfused,fused",
        ),
        ({}, None),
    ],
)
def test_a_flagged_row_leads_on_to_explain(database, client, fields, command):
    row = make_row(**{"reproduce": "fusewatch run", "arguments": ["resnet"]} | fields)
    database.add_runs([make_run([row], run="r")])
    found = find(parsed(client.get(f"/compare/row?run=r&key={fingerprint(row.id)}").text), "pre", "explain")
    assert [each[2] for each in found] == ([f"fusewatch explain {command}"] if command else [])


@pytest.mark.parametrize("url", ["https://forge.invalid/a/b/commit/", "javascript:alert(1)//commit/"])
def test_commits_and_pull_requests_link_to_the_forge_and_to_nothing_but_the_web(database, shown, url):
    monday, tuesday = two_runs(commit_url=url + "b" * 40, pull_request=PullRequest(number=7, url=url + "7"))
    database.add_runs([monday, tuesday])
    found = {**links(parsed(shown(run="tuesday")[1])), **links(parsed(shown()[1]))}
    outside = {label: href for label, href in found.items() if not href.startswith("/")}
    expected = {
        "Open commit bbbbbbbbbb": url + "b" * 40,
        "bbbbbbbbbb": url + "b" * 40,
        "pull request 7": url + "7",
        "See the whole range on the forge": f"https://forge.invalid/a/b/compare/{'a' * 40}...{'b' * 40}",
    }
    assert outside == (expected if url.startswith("https") else {})


def test_explain_of_a_night_on_one_release_takes_each_commits_own_model():
    old, new = make_result(build="pip:onnxruntime==1.32.0", commit="a"), make_result(commit="b")
    row = make_row(old=old, new=new, between="builds", speed="slower", reproduce="x", arguments=["m"])
    night = make_run([row], kind="nightly", rebuild=Pin(build="pip:onnxruntime==1.32.0 onnx", commit="b"))
    assert (
        next_commands(row, night)["explain"] == "fusewatch explain m --old git:a --new git:b --variant fused"
    )


def test_the_filter_same_leaves_out_a_row_that_is_worse_in_another_metric():
    worse = MetricChange(old=100, new=200, diff_pct=100, threshold_pct=10, verdict="worse")
    larger = make_row(
        case="larger", speed="same", gate=["rate", "peak_memory"], metrics={"peak_memory": worse}
    )
    view = ComparisonView(build_report(make_run([make_row(speed="same"), larger])))
    assert view.filters == {"flagged": 1, "same": 1}
