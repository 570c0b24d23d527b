import io
import os
import sys
from pathlib import Path

import pytest

from fusewatch.app.tables.formats import print_run
from fusewatch.app.tables.listing import print_listing
from support.showcase import every_verdict

FORMATS = ["table", "markdown", "json", "csv"]
CASES = [{"case": "模型", "source": "a  b.onnx"}, {"case": "café", "source": "c.onnx"}]


def print_both(format):
    print_listing("cases", ["case", "source"], CASES, format)
    print_run(every_verdict(), format)


def printed_in_latin_1(format, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding="latin-1"))
    print_both(format)
    return written.getvalue()


def test_a_table_is_in_the_terminals_encoding_and_lines_up(monkeypatch):
    assert printed_in_latin_1("table", monkeypatch).decode("latin-1").splitlines()[:3] == [
        "Case          Source",
        r"\u6a21\u578b  a  b.onnx",
        "café          c.onnx",
    ]


def test_a_document_is_utf8_whatever_the_terminal(monkeypatch):
    assert printed_in_latin_1("csv", monkeypatch).decode().startswith("case,source\n模型,a  b.onnx\n")


@pytest.mark.parametrize("format", FORMATS)
def test_after_the_reader_has_left_the_rest_goes_nowhere(format, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        print_both(format)
        assert os.path.samestat(os.fstat(writer), Path(os.devnull).stat())


@pytest.mark.parametrize("format", FORMATS)
def test_a_closed_output_gets_nothing_and_a_full_one_is_named(format, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    print_both(format)
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        with pytest.raises(OSError, match="Standard output cannot be written: No space left"):
            print_both(format)
