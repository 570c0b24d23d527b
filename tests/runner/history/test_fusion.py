from datetime import timedelta

import pytest

from fusewatch.db import InputError
from fusewatch.db.document import OutputCheck
from fusewatch.runner.history.fusion import read_fusion
from fusewatch.runner.history.fusion_rows import explain_command, is_wrong, rows_against_unfused
from fusewatch.runner.history.lines import power
from support.nights import Nights, nightly_row
from support.runs import STARTED_AT, make_row, make_run


def gains(fusion):
    return [round(power(mean), 3) for mean in fusion.means]


def test_a_nightly_gain_follows_the_code_and_not_the_machine(nights):
    database = nights.database
    nights = Nights(database, noise=0)
    for ratio, pace in ((1, 1), (1, 0.7), (0.75, 1)):
        fused = nightly_row(2 * ratio * pace, rate_old=200 * pace, ops_new={"Conv": 1})
        nights.store(nightly_row(1, variant="unfused", ops_new={"Conv": 1, "Relu": 1}), fused)
    fusion = read_fusion(database, None, None)
    [row] = fusion.rows
    assert (row.id, row.diff_pct, row.low_pct) == ("resnet/fused", pytest.approx(50), None)
    assert (row.ops_old, row.ops_new) == ({"Conv": 1, "Relu": 1}, {"Conv": 1})
    assert gains(fusion) == [2, 2, 1.5]


def test_the_latest_run_with_both_variants_is_shown_after_those_before_it(nights):
    database = nights.database
    database.add_runs(
        make_run([make_row(rate_new=rate)], run=f"run{day}", started_at=STARTED_AT + timedelta(days=day))
        for day, rate in ((-2, 200), (-1, 300))
    )
    nights.store(nightly_row(1))
    fusion = read_fusion(database, None, None)
    assert (fusion.run.run, gains(fusion)) == ("run-1", [2, 3])
    assert read_fusion(database, "run-2", None).later.document.run == "run-1"
    for run, variant in (("night-0", None), ("run-1", "fused-plus")):
        with pytest.raises(InputError, match="did not measure"):
            read_fusion(database, run, variant)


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
def test_fusion_is_blamed_only_where_unfused_is_well(unfused, fused, wrong):
    run = make_run([nightly_row(variant="unfused", **unfused), nightly_row(**fused)], kind="nightly")
    [row] = rows_against_unfused(run)
    assert (is_wrong(row), row.speed == "slower") == (wrong, False)


def test_a_known_failure_is_still_harm():
    out, fine = ([OutputCheck(name="y", passed=passed)] for passed in (False, True))
    assert is_wrong(make_row(accuracy="known", outputs=out, outputs_old=fine))
    assert not is_wrong(make_row(accuracy="known", outputs=out, outputs_old=out))


@pytest.mark.parametrize(
    ("reproduce", "model", "flags"),
    [
        ("fusewatch run 'a b.onnx' --variants unfused,fused --threads 2", "'a b.onnx'", " --threads 2"),
        ("fusewatch compare m --old git:a --new git:b --variant fused", "m", " --build git:b"),
        ("fusewatch compare m --old git:a --new current --variant fused", "m", ""),
        ("unclosed ' quote", "'$(case)'", ""),
        (None, "'$(case)'", ""),
        ("fusewatch run --variants a,b --zoo z.toml -k x --config c", "", " --zoo z.toml -k x --config c"),
    ],
)
def test_the_explain_command_names_the_model_build_and_settings(reproduce, model, flags):
    command = explain_command(make_row(case="$(case)", reproduce=reproduce))
    assert command.split() == f"fusewatch explain {model} --variants unfused,fused{flags}".split()
