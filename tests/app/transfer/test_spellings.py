from datetime import UTC, datetime

import pytest

from fusewatch.app.transfer.cells import read_date, read_number


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ("12", 12, 12),
        ("1.234", 1.234, 1234),
        ("0.234", 0.234, None),
        ("1234,567", None, 1234.567),
        ("1,234,567.5", 1234567.5, None),
        ("12,34,567", 1234567, None),
        ("1'234.5", 1234.5, None),
        ("1\xa0234,5", None, 1234.5),
        ("1,5E-03", None, 0.0015),
        ("−.5", -0.5, None),
        ("\uff11\uff12", 12, 12),
        *((text, None, None) for text in ("", ".", "1 2", "1.2.3", "inf", "1e999", "1_000", "about 3")),
    ],
)
def test_numbers(text, with_point, with_comma):
    assert (read_number("point", text), read_number("comma", text)) == (with_point, with_comma)


@pytest.mark.parametrize(
    "text",
    ["2024-03-04", "2024/3/4", "20240304", "4 Mar 2024", "March 4, 2024", "4-Mar-24", "45355", "1709510400"],
)
def test_dates_that_need_no_order(text):
    assert {read_date(order, text) for order in ("dmy", "mdy")} == {datetime(2024, 3, 4, tzinfo=UTC)}


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-04T15:00:00.250Z",
        "2024-03-04 16:00:00 +0100",
        "2024-03-04 15:00 UTC",
        "Mon Mar 4 10:00:00 2024 -0500",
        "4/3/2024 3:00 PM",
        "04.03.2024, 15:00",
        "45355,625",
        "1709564400000",
    ],
)
def test_times(text):
    assert read_date("dmy", text) == datetime(2024, 3, 4, 15, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    ["", "7", "2024", "March 2024", "4 Mar", "15:00", "today", "2024-13-01 3:00 PM", "2024-03-04 15:00 CST"],
)
def test_what_is_no_whole_date(text):
    assert read_date("dmy", text) is None


def test_the_order_is_never_bent():
    assert read_date("mdy", "13/01/2024") is None
    assert read_date("mdy", "01.02.2024") is None
    assert (read_date("ymd", "24-01-02").year, read_date("dmy", "24-01-02").year) == (2024, 2002)
