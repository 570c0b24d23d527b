from datetime import UTC, datetime

import pytest

from fusewatch.db import InputError

HEADER = "case,rate,commit,date\n"
PLAIN = (
    HEADER
    + "ranker,1234.5,0a1b2c3,2024-01-02\ntagger,12.25,0a1b2c3,2024-01-02\nranker,1240,0123456,2024-01-13\n"
)
SAVED_OTHERWISE = {
    "reordered": HEADER + "".join(reversed(PLAIN.splitlines(keepends=True)[1:])),
    "joined": PLAIN + PLAIN,
    "german": "\ufeffsep=;\r\nNightly, by case and date\r\n;;;\r\nCase ;RATE (1/s); Commit;Date;\r\n"
    "ranker;1.234,50;0A1B2C3;02.01.2024;\r\n;;;\r\n tagger ;12,25;0a1b2c3;02.01.24;\r\n"
    "ranker;1.240;123456;13.01.2024;",
    "american": 'date, case, rate, commit, note\n1/2/24, ranker, "1,234.5", 0a1b2c3\n'
    '1/2/24, tagger, 12.25, 0a1b2c3, "two\nlines"\n1/13/24, ranker, "1,240", 0123456\n',
    "french": "case\trate\tcommit\tdate\tBatch size\tvariant\r"
    "ranker\t1\u202f234,5\t0a1b2c3\t02/01/2024\t1,0\tFused\r"
    "tagger\t12,25000001\t0a1b2c3\t02/01/2024\t\t\rranker\t1,24E+03\t0123456\t13/01/2024\t1\tfused\r",
}


def test_a_run_for_each_commit_date_and_machine(archive):
    tally = archive.load(
        "case,batch,variant,machine,rate,commit,date\n"
        "ranker,8,unfused,Big,10.5,abc1234,2024-01-02\nranker,,,Big,2,abc1234,2024-01-02\n"
        "ranker,8,unfused,Small,5,abc1234,2024-01-02\nranker,8,unfused,Big,11,abc1234,2024-01-03\n"
    )
    assert str(tally) == "Added 4 rows, in 3 new runs."
    first, second, third = archive.runs()
    assert (first.kind, first.commit, first.started_at) == (
        "import",
        "abc1234",
        datetime(2024, 1, 2, tzinfo=UTC),
    )
    assert [run.machine.cpu for run in (first, second, third)] == ["Big", "Small", "Big"]
    assert [(r.batch, r.new.variant, r.rate_new) for r in first.rows] == [
        (8, "unfused", 10.5),
        (1, "fused", 2),
    ]
    assert {(r.new.commit, r.rate_old, r.speed, r.accuracy) for r in archive.rows()} == {
        ("abc1234", None, "skipped", "skipped")
    }


@pytest.mark.parametrize("text", SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_saved_otherwise_it_adds_nothing(archive, text):
    archive.load(PLAIN)
    before = archive.dump()
    assert str(archive.load(text)) == "Added nothing. Already stored: 3 rows."
    assert archive.dump() == before


def test_appended_rows_are_added(archive):
    archive.load(PLAIN)
    tally = archive.load(PLAIN + "tagger,13,0123456,2024-01-13\ntagger,14,fedcba9,2024-01-14\n")
    assert (tally.new_rows, tally.known_rows, len(tally.new_runs), len(tally.extended_runs)) == (2, 3, 1, 1)


def test_commits_of_one_day_keep_their_order(archive):
    archive.load(HEADER + "a,1,c,2024-01-02\na,1,a,2024-01-02\n")
    archive.load(HEADER + "a,1,b,2024-01-02\na,1,c,2024-01-02\n")
    archive.load(HEADER + "a,1,z,2024-02-03\na,1,y,2024-02-02\na,1,x,2024-02-02\n")
    runs = archive.runs()
    assert [run.commit for run in runs] == list("cabxyz")
    assert len({run.started_at for run in runs}) == 6


def test_a_night_is_one_run_until_a_case_is_measured_again(archive):
    archive.load(HEADER + "a,3,c,2024-01-02 14:00\na,1,c,2024-01-02 02:00\nb,2,c,2024-01-02 02:05\n")
    assert [(run.started_at.hour, [row.rate_new for row in run.rows]) for run in archive.runs()] == [
        (2, [1, 2]),
        (14, [3]),
    ]


def test_another_value_for_a_stored_row_is_reported(archive, caplog):
    archive.load(PLAIN)
    changed = PLAIN.replace("12.25", "12.5") + "tagger,14,fedcba9,2024-01-14\n"
    with pytest.raises(InputError, match=r"line 3: 'tagger' has rate_new 12\.5, but 12\.25 is stored"):
        archive.load(changed)
    assert len(archive.rows()) == 3
    assert "Left out, since another value is stored: 1 row." in str(archive.load(changed, keep_stored=True))
    assert "line 3: 'tagger'" in caplog.text
    assert [row.rate_new for row in archive.rows()] == [1234.5, 12.25, 1240, 14]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,,abcdef0,2024-01-20", "the rate is empty"),
        ("a,nan,abcdef0,2024-01-20", "'nan' cannot be read as a rate"),
        ("a,-3,abcdef0,2024-01-20", "the rate '-3' is not between"),
        ('a,"12,5",abcdef0,2024-01-20', "the rate '12,5' does not go with '1234.5' in line 2"),
        ("a,1,234.5,abcdef0,2024-01-20", "it has 5 cells under 4"),
        ("a,1,1.23E+07,2024-01-20", "a spreadsheet took for a number"),
        ("a,1,abcdef0,2024-02-30", "cannot be read as a date"),
        ("a,1,abcdef0,1970-01-01", "cannot be read as a date from 1971 to 2199"),
        (",1,abcdef0,2024-01-20", "the case is empty"),
        ("Total,2486.75,,", "the date is empty"),
        ('"a,1,abcdef0,2024-01-20\nb,1,abcdef0,2024-01-20', "quotation marks"),
        ("tagger,13,0a1b2c3,2024-01-02", "has the rate 13.0, but 12.25 in line 3"),
        ("a" * 2**20 + ",1", "longer than the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_row_is_named_and_no_file_is_imported(archive, row, cause):
    with pytest.raises(InputError, match=r"file-2, line 6: ") as refusal:
        archive.load(HEADER + "good,1,v1,2023-01-01\n", f"{PLAIN}\n{row}\n")
    assert cause in str(refusal.value)
    assert archive.runs() == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("Dear diary\n", "no form that can be imported"),
        ("Title\n" * 50 + PLAIN, "commit and date, named within 50 lines"),
        ("case,rate,date\na,1,2024-01-02\n", "line 1: the header lacks commit"),
        ("case,rate,Rate,commit,date\n", "two columns are named 'rate'"),
        ("case,rate,commit,date,batch\na,1,c,2024-01-02,1.5\n", "line 2: the batch '1.5'"),
        (
            "case,commit,date,rate,machine\na,c,2024-01-02,9,\nb,c,2024-01-02,1,234,\n",
            "line 3: it has 6 cells",
        ),
    ],
)
def test_a_bad_file(archive, text, cause):
    with pytest.raises(InputError, match=cause):
        archive.load(text)


def test_another_encoding_is_named(archive, tmp_path):
    (path := tmp_path / "wide.csv").write_text(PLAIN, encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        archive.load(path)


def test_what_no_row_settles_takes_an_option(archive):
    text = "case;rate;commit;date\na;1.234;c;01/02/2024\n"
    with pytest.raises(
        InputError, match=r"line 2: .* --decimal point for 1\.234 or --decimal comma for 1234"
    ):
        archive.load(text)
    with pytest.raises(InputError, match=r"--date-order dmy for 2024-02-01 .* mdy for 2024-01-02"):
        archive.load(text, decimal="comma")
    archive.load(text, decimal="comma", date_order="dmy")
    assert [(run.started_at.month, run.rows[0].rate_new) for run in archive.runs()] == [(2, 1234)]


def test_between_commas_a_point_is_decimal_but_a_comma_is_open(archive):
    archive.load(HEADER + "a,303.458,c,2024-01-02\n")
    assert archive.rows()[0].rate_new == 303.458
    with pytest.raises(InputError, match="ambiguous"):
        archive.load(HEADER + 'b,"303,458",c,2024-01-02\n')


def test_what_may_be_a_slip_is_mentioned(archive, caplog):
    archive.load("case,rate,commit,date,host\nranker,1,c,2024-01-02,x\nRanker.,1,c,2024-01-02,x\n")
    assert "columns that were not read: 'host'" in caplog.text
    assert "'ranker' and 'Ranker.' are taken as two cases" in caplog.text


def test_the_limit_on_lines_is_checked_before_any_is_read(archive):
    with pytest.raises(InputError, match=r"more than the limit of 2,000,000 lines\. Split it\. Nothing was"):
        archive.load(HEADER + "bad\r" + "\r" * 2_000_000)
