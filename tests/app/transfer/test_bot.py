import re
from pathlib import Path

import pytest

from fusewatch.app.tables.marks import speed_status
from fusewatch.db import InputError

FIXTURES = Path(__file__).with_name("fixtures")
PUBLIC = Path(__file__).parents[4] / "shared" / "bot-comments"
RATES, ACCURACY = FIXTURES / "rates-pasted.txt", FIXTURES / "accuracy-table.md"
PASTED = RATES.read_text(encoding="utf-8")
LAYOUTS = {
    "linked": FIXTURES / "rates-linked.md",
    "padded": FIXTURES / "rates-padded.md",
    "pasted": RATES,
    "broken header": PASTED.replace("new aa", "new\naa").replace("old cc", "old\ncc"),
    "spaces for tabs": PASTED.replace("\t", "   "),
    "quoted": "".join(f"> {line}\r\n" for line in PASTED.splitlines()),
    "from a log": "".join(f"\x1b[32m{line}\x1b[0m\n" for line in PASTED.splitlines()),
    "german": PASTED.translate(str.maketrans("\t.,", ";,.")),
}


def accuracies(archive):
    return {row.case: row.accuracy for row in archive.rows() if row.accuracy != "skipped"}


@pytest.mark.parametrize("comment", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_run(archive, comment):
    archive.load(comment)
    (run,) = archive.runs()
    assert (run.kind, run.paired, run.commit, run.verdict) == ("table", False, "aa11bb", "regressed")
    assert {(row.new.commit, row.old.commit, row.low_pct) for row in run.rows} == {("aa11bb", "cc22dd", None)}
    assert [(r.case, r.batch, r.rate_new, r.rate_old, r.diff_pct, r.speed) for r in run.rows] == [
        ("tiny-ranker", 64, 1820.4, 2011.75, -9.51, "slower"),
        ("tiny-ranker_fp16", 64, 4310.02, 4102.66, 5.05, "faster"),
        # By its rounded rates, this row would be 3.3% faster.
        ("speech-gru", 1, 0.31, 0.3, 2.1, "same"),
        ("segmenter", 2, 77.1, None, None, "skipped"),
        ("captioner", 8, None, 212.4, None, "error"),
    ]
    assert str(archive.load(RATES)) == "Added nothing. Already stored: 5 rows."


@pytest.mark.parametrize("name", ["accuracy-table.md", "accuracy-pasted.txt"])
@pytest.mark.parametrize("way", ["apart", "accuracy first", "together", "later"])
def test_accuracy_joins_by_name(archive, name, way):
    accuracy = (FIXTURES / name).read_text(encoding="utf-8")
    if way == "later":
        archive.load(RATES)
    archive.load(
        *{"accuracy first": [accuracy, RATES], "together": [PASTED + accuracy]}.get(way, [RATES, accuracy])
    )
    (run,) = archive.runs()
    assert accuracies(archive) == {
        "tiny-ranker": "passed",
        "tiny-ranker_fp16": "failed",
        "captioner": "error",
        "tagger": "error",
    }
    assert [row.case for row in run.rows][::5] == ["tiny-ranker", "tagger"]
    before = archive.dump()
    for again in ([RATES], [RATES, accuracy]):
        assert str(archive.load(*again)).startswith("Added nothing.")
    assert archive.dump() == before


def test_a_row_without_a_rate_takes_its_first_accuracy_and_no_other(archive):
    archive.load(RATES)
    archive.load(RATES, "❌ captioner: ERROR - check error output")
    assert str(archive.load(RATES)).startswith("Added nothing.")
    with pytest.raises(InputError, match="accuracy passed, but error is stored"):
        archive.load(RATES, "✅ captioner: PASSED: MIGraphX meets tolerance")


def test_accuracy_goes_with_the_rates_before_it(archive):
    archive.load(RATES, ACCURACY, PASTED.replace("aa11bb", "ee33ff"))
    assert {run.commit: len(run.rows) for run in archive.runs()} == {"aa11bb": 6, "ee33ff": 5}


def test_accuracy_alone_is_a_run(archive):
    archive.load(ACCURACY, FIXTURES / "accuracy-pasted.txt")
    assert len(archive.runs()) == 1
    assert accuracies(archive) == {"tiny-ranker": "passed", "tiny-ranker_fp16": "failed", "tagger": "error"}


def test_another_threshold_judges_the_rows_again(archive):
    archive.load(RATES)
    assert str(archive.load(RATES, threshold_pct=6)) == "Updated 5 rows."
    assert [row.speed for row in archive.rows()][:2] == ["slower", "same"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("4,310.02", "fast", "line 3: 'fast' cannot be read"),
        ("\t4,102.66\t5.05%", "", "line 3: a row needs"),
        ("\t64\t4,3", "\tmany\t4,3", "line 3: the batch 'many'"),
        ("4,310.02", "4,310.99", "line 3: 'tiny-ranker_fp16' has rate_new 4310.99, but 4310.02 is stored"),
        ("tiny-ranker_fp16", "tiny-ranker", "line 3: 'tiny-ranker' has other rates in"),
        ("speech-gru", '"speech\ngru"', "line 5: the name"),
        ("Rate old cc22dd\t", "", "line 1: the header must be"),
        ("Look at", "✅ tagger: PASED", "line 8: the result 'PASED"),
    ],
)
def test_a_bad_row_is_named(archive, old, new, cause):
    archive.load(RATES)
    with pytest.raises(InputError, match=re.escape(cause)):
        archive.load(PASTED.replace(old, new))


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs public comments of the bot")
@pytest.mark.parametrize(
    "name",
    [
        "rates-linked.md",
        "rates-missing.md",
        "rates-padded.md",
        "rates-pasted.txt",
        "accuracy-table.md",
        "accuracy-pasted.txt",
    ],
)
def test_the_flags_are_the_bots_own(archive, name):
    text = (PUBLIC / name).read_text(encoding="utf-8").partition("Check results")[0]
    codes = {":white_check_mark:": "✅", ":red_circle:": "🔴", ":high_brightness:": "🔆", ":x:": "❌"}
    flags = [codes.get(mark, mark) for mark in re.findall("|".join([*codes, *codes.values()]), text)]
    archive.load(PUBLIC / name)
    if name.startswith("rates"):
        assert [speed_status(row).mark for row in archive.rows()] == flags
    else:
        assert [{"passed": "✅", "failed": "🔴"}[row.accuracy] for row in archive.rows()] == flags
