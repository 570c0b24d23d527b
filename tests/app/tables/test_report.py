from typing import get_args

import pytest

from fusewatch.app.tables.report import build_report
from fusewatch.app.tables.sentences import cost_change
from fusewatch.db.document import Accuracy, OutputCheck, Shard, Speed
from fusewatch.db.document.metrics import MetricChange
from support.runs import make_result, make_row, make_run
from support.showcase import interrupted_with_two_pairs, showcase_row, showcase_run


def report_of(*rows, **fields):
    return build_report(showcase_run(rows, **fields))


@pytest.mark.parametrize("speed", get_args(Speed))
def test_a_row_has_the_mark_of_a_regression_exactly_when_it_is_one(speed):
    for accuracy in get_args(Accuracy):
        row = showcase_row("a", 1, 1, speed, accuracy)
        compare = report_of(row).tables[0].rows[0].compare
        assert (compare.tone == "bad") == (row.verdict == "regressed")
        assert compare.tone != "bad" or compare.mark in "🔴❌"


def test_each_pair_has_its_own_table_and_geometric_mean():
    report = build_report(interrupted_with_two_pairs())
    assert [[row.test for row in table.rows] for table in report.tables] == [["lstm", "gru"], ["lstm"]]
    assert "fused against unfused: 4.000 times the rate (+300.00%) over 2 of 2 rows" in report.summary[-2]
    assert "basic against unfused: 0.9000 times" in report.summary[-1]


def test_the_geometric_mean_leaves_out_rows_that_one_side_lacks():
    lacking = showcase_row("b", 5, None, "removed")
    assert (
        "2.000 times the rate (+100.00%) over 1 of 2"
        in report_of(showcase_row("a", 1, 2, "faster"), lacking).summary[-1]
    )
    assert "no row has both rates" in report_of(lacking).summary[-1]


@pytest.mark.parametrize(
    ("new", "said"),
    [
        (0.02, "+100.00% (95% interval +80.0 to +120.0%, "),
        (0.2, "20.0 times as much (95% interval 18.0 to 22.0, "),
        (20, "2,000 times as much (95% interval 1,800 to 2,200, "),
    ],
)
def test_a_cost_that_grew_tenfold_is_given_as_a_factor(new, said):
    diff, low, high = (100 * (share * new / 0.01 - 1) for share in (1, 0.9, 1.1))
    change = MetricChange(old=0.01, new=new, diff_pct=diff, low_pct=low, high_pct=high, threshold_pct=25)
    assert cost_change("transform_time", change).endswith(f", {said}threshold 25%)")


def test_a_missing_shard_is_said():
    shards = [Shard(state="finished", planned_rows=1)]
    report = report_of(showcase_row("a", 1, 1, "same"), complete=False, shard_count=3, shards=shards)
    assert report.cautions == ["Incomplete: the table holds 1 row, from 1 of 3 shards. Missing shards: 2–3."]
    assert (report.verdict.word, report.verdict_reason) == ("check", "the run is incomplete")


def test_rows_of_one_name_and_batch_are_told_apart():
    report = report_of(
        showcase_row("a", 1, 1, "same", precision="int8"),
        showcase_row("a", 1, 1, "same", shapes={"x": [1, 8]}),
        showcase_row("a", 1, 1, "same", shapes={"x": [1, 64]}),
    )
    assert [row.test for row in report.tables[0].rows] == ["a int8", "a fp32 x=1x8", "a fp32 x=1x64"]


def test_a_note_on_every_row_is_said_once():
    report = report_of(*(showcase_row(name, 1, 1, "same", notes=["Mind this."]) for name in "abc"))
    assert report.notes == ["Every case: Mind this."]


def test_many_failed_outputs_are_counted_rather_than_listed():
    outputs = [OutputCheck(name=f"y{n}", passed=n == 0, fault="shape" if n else None) for n in range(30)]
    sentence = report_of(showcase_row("a", 1, 1, "same", "failed", outputs=outputs)).findings[0].reasons[0]
    assert sentence.startswith("Out of tolerance; output y1 has another shape")
    assert sentence.endswith("y3 has another shape; and 26 more outputs")


def test_faster_is_flagged_between_builds_only():
    assert not report_of(showcase_row("a", 1, 2, "faster")).findings
    assert report_of(showcase_row("a", 1, 2, "faster", between="builds")).findings


def test_an_accepted_slowdown_reads_as_one_in_the_cell_the_counts_and_the_verdict():
    report = report_of(showcase_row("a", 2, 1, "slower", accepted=True))
    assert str(report.tables[0].rows[0].compare) == "🟡 slower but accepted"
    assert report.counts[0] == "Speed: 1 slower but accepted"
    assert report.verdict_reason == "1 of 1 row flagged (1 slower but accepted)"
    assert "has accepted this slowdown" in report.findings[0].reasons[0]


def test_accepting_a_slowdown_does_not_excuse_a_wrong_result():
    report = report_of(showcase_row("a", 2, 1, "slower", "failed", accepted=True))
    assert str(report.findings[0].status) == "🔴 slower, failed"


@pytest.mark.parametrize(
    ("accuracy", "message", "sentence"),
    [
        ("error", "The new side crashed.", "The new side crashed."),
        ("failed", "It is new.", "out of tolerance; output y has another shape. It is new."),
        ("failed", "see the log", "out of tolerance; output y has another shape; see the log"),
    ],
)
def test_a_message_joins_its_tolerance_line_cleanly(accuracy, message, sentence):
    outputs = [OutputCheck(name="y", passed=False, fault="shape")]
    row = showcase_row("a", 1, 1, "same", accuracy, message=message, outputs=outputs)
    assert report_of(row).tables[0].rows[0].tolerance_sentence == sentence


def test_between_the_same_builds_the_variant_tells_rows_apart():
    def row(variant):
        old, new = (make_result(build=build, variant=variant) for build in ("git:a", "git:b"))
        return showcase_row("a", 2, 1, "slower", old=old, new=new)

    findings = report_of(row("fused"), row("unfused")).findings
    assert [finding.label for finding in findings] == ["a (fused)", "a (unfused)"]


def test_a_rate_that_stands_alone_does_not_look_like_a_failure():
    row = make_row(old=make_result(build="none"), rate_old=None, diff_pct=None, speed="skipped")
    (table,) = build_report(make_run([row])).tables
    assert (table.title, str(table.rows[0].compare)) == (
        "current alone, fused",
        "\N{HEAVY MINUS SIGN} skipped",
    )
