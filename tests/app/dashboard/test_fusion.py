from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest

from fusewatch.app.dashboard.pages import compare
from fusewatch.app.dashboard.pages import fusion as fusion_page
from fusewatch.app.dashboard.pages.fusion import is_wrong, read_fusion
from fusewatch.app.dashboard.site import Site
from fusewatch.db import Database, InputError
from fusewatch.db.document import OutputCheck
from fusewatch.runner.history.tracks import power
from support.nights import Nights, nightly_row
from support.runs import STARTED_AT, make_result, make_row, make_run
from support.trees import drawn, find, links, words


@pytest.fixture
def nights(tmp_path):
    with Database(tmp_path / "results.db") as database:
        yield Nights(database, noise=0)


def gains(fusion):
    return [round(power(mean), 3) for mean in fusion.means]


def test_a_nightly_gain_follows_the_code_and_not_the_machine(nights):
    for ratio, pace in ((1, 1), (1, 1), (0.75, 0.7)):
        fused = nightly_row(2 * ratio * pace, rate_old=200 * pace, ops_new={"Conv": 1})
        nights.store(nightly_row(1, variant="unfused", ops_new={"Conv": 1, "Relu": 1}), fused)
    fusion = read_fusion(Site(nights.database), None, None)
    [row] = fusion.rows["fused"]
    assert row.low_pct < row.diff_pct == pytest.approx(50)
    assert (row.ops_old, row.ops_new) == ({"Conv": 1, "Relu": 1}, {"Conv": 1})
    assert gains(fusion) == [2, 2, 1.5]


def test_the_headline_is_the_end_of_the_trend_and_a_harm_opens_its_variant_against_unfused(nights):
    for wrong in ("passed", "known"):
        cases = {"good": (2, "passed"), "slow": (0.125, "passed"), "wrong": (9, wrong)}
        nights.store(
            *(nightly_row(1, case, "unfused") for case in cases),
            *(
                nightly_row(gain, case, rate_old=100 * gain, accuracy=accuracy)
                for case, (gain, accuracy) in cases.items()
            ),
        )
    page = drawn(fusion_page, nights.database)
    assert "fused runs at 0.50× the rate of unfused, in the geometric mean of 2 of 3 cases." in words(page)
    assert gains(read_fusion(Site(nights.database), None, None)) == [0.5, 0.5]
    site = Site(nights.database)
    query = dict(parse_qsl(urlsplit(links(find(page, "article")[1])["slow, fused"]).query))
    [row] = (row for row in compare.sides_at(site, query).compared(site)[0].rows if row.id == query["row"])
    assert (row.old.variant, row.new.variant, row.speed, row.diff_pct) == (
        "unfused",
        "fused",
        "slower",
        pytest.approx(-87.5),
    )


def test_the_latest_run_with_both_variants_is_shown_after_those_before_it(nights):
    database = nights.database
    database.add_runs(
        make_run([make_row(rate_new=rate)], run=f"run{day}", started_at=STARTED_AT + timedelta(days=day))
        for day, rate in ((-2, 200), (-1, 300))
    )
    nights.store(nightly_row(1))
    fusion = read_fusion(Site(database), None, None)
    assert (fusion.run.run, gains(fusion)) == ("run-1", [2, 3])
    assert read_fusion(Site(database), "run-2", None).later.document.run == "run-1"
    for run, variant in (("night-0", None), ("run-1", "fused-plus")):
        with pytest.raises(InputError, match="did not measure"):
            read_fusion(Site(database), run, variant)


@pytest.mark.parametrize(
    ("unfused", "fused", "wrong"),
    [
        ({}, {"accuracy": "failed"}, True),
        ({}, {"accuracy": "known"}, True),
        ({}, {"accuracy": "known", "rate_new": None, "speed": "skipped"}, True),
        ({}, {"accuracy": "unstable"}, False),
        ({}, {"speed": "slower"}, False),
        ({"accuracy": "failed"}, {"accuracy": "failed"}, False),
        ({"accuracy": "error", "rate_new": None}, {"accuracy": "error", "rate_new": None}, False),
    ],
)
def test_fusion_is_blamed_only_where_unfused_is_well(nights, unfused, fused, wrong):
    nights.store(nightly_row(variant="unfused", **unfused), nightly_row(**fused))
    [row] = read_fusion(Site(nights.database), None, None).rows["fused"]
    assert (is_wrong(row), row.speed == "slower") == (wrong, False)


def test_a_known_failure_is_still_harm():
    out, fine = ([OutputCheck(name="y", passed=passed)] for passed in (False, True))
    assert is_wrong(make_row(accuracy="known", outputs=out, outputs_old=fine))
    assert not is_wrong(make_row(accuracy="known", outputs=out, outputs_old=out))


@pytest.mark.parametrize(
    ("row", "command"),
    [
        ({"arguments": ["a b.onnx", "--threads", "2"]}, "'a b.onnx' --threads 2 --variants unfused,fused"),
        (
            {"new": make_result(build="git:main", commit="b")},
            "'$(case)' --variants unfused,fused --build git:b",
        ),
    ],
)
def test_the_explain_command_names_the_model_build_and_settings(nights, row, command):
    nights.database.add_runs([make_run([make_row(case="$(case)", speed="slower", **row)])])
    assert words(find(drawn(fusion_page, nights.database), "pre")[0]) == f"fusewatch explain {command}"
