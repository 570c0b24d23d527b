import logging

import pytest

from fusewatch.app.cli.progress import TerminalProgress
from support.runs import make_result, make_row


@pytest.mark.parametrize(
    ("between", "variant", "name"),
    [
        ("builds", "fused", "ranker"),
        ("builds", "fused-plus", "ranker, fused-plus"),
        ("variants", "fused", "ranker, fused"),
    ],
)
def test_a_row_names_its_variant_unless_two_builds_run_the_usual_one(caplog, between, variant, name):
    caplog.set_level(logging.INFO, "fusewatch")
    progress = TerminalProgress()
    progress.run_started("run", 1)
    progress.row_finished(
        make_row(case="ranker", between=between, new=make_result(variant=variant), diff_pct=-0.01)
    )
    assert caplog.messages[-1] == f"1/1 {name}: same +0.0%, accuracy passed"


def test_a_long_row_says_once_a_minute_what_it_is_doing(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "fusewatch")
    progress = TerminalProgress()
    progress.run_started("run", 1)
    for second in range(0, 150, 25):
        monkeypatch.setattr("time.monotonic", lambda second=second: second)
        progress.step("ranker", f"trial {second}")
    assert caplog.messages[1:] == ["1/1 ranker: trial 0", "1/1 ranker: trial 75"]
