import pytest

from fusewatch.app.untrusted import parse_result
from support.runs import make_row, make_run


def test_a_result_that_windows_saved():
    run = make_run([make_row(case="café")])
    saved = run.model_dump_json(indent=2).replace("\n", "\r\n")
    assert parse_result(saved.encode("utf-8-sig")) == run
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(ValueError, match="it is not UTF-8"):
            parse_result(saved.encode(encoding))
