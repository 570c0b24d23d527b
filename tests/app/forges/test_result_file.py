import json

import pytest

from fusewatch.app.forges.comment_text import render_comment
from fusewatch.app.forges.posting import MAX_BYTES, read_result
from fusewatch.db.errors import InputError
from support.posting import pull_result, slower_row

SIDE = {"build": "current", "runtime": "onnxruntime 1.32.0", "commit": None}
ROW = {
    "id": "a",
    "case": "resnet",
    "shapes": None,
    "old": SIDE | {"variant": "unfused"},
    "new": SIDE | {"variant": "fused"},
    "rate_old": 10.0,
    "rate_new": 12.5,
    "diff_pct": 25,
    "speed": "faster",
    "accuracy": "passed",
}


def minimal(row=None, **fields):
    document = {"schema": 1, "run": "r", "verdict": "ok", "complete": True, "paired": True, "machine": {}}
    return json.dumps(document | {"rows": [ROW | (row or {})]} | fields)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "result.json").write_text(text, encoding="utf-8")
        return read_result(tmp_path / "result.json")

    return read


def test_whole_document_is_kept(read):
    run = pull_result(slower_row())
    assert read(run.model_dump_json()) == run


def test_minimal_document_keeps_its_verdict(read):
    assert "OK to merge" in render_comment(read(minimal()), max_chars=5000)
    assert read(minimal({"old": {"build": "onnxruntime==1.23.2", "variant": "fused"}})).verdict == "check"


def test_verdict_follows_from_the_rows(read):
    assert read(minimal({"speed": "slower", "verdict": "ok"})).verdict == "regressed"


@pytest.mark.parametrize("rates", [(1e-12, 1e18), (1e18, 1e-12)])
def test_figures_at_the_limits_render(read, rates):
    output = {"name": "y", "passed": False, "max_abs_error": 1e308, "element_error": 1e308}
    row = {"rate_old": rates[0], "rate_new": rates[1], "diff_pct": -1e18, "batch": 2**63, "outputs": [output]}
    run = read(minimal(row | {"accuracy": "failed"}, started_at="1970-01-01T00:00:00+23:59"))
    assert "Not recommended to merge" in render_comment(run, max_chars=65_000)


def test_word_of_countless_addresses_is_hidden_whole(read):
    assert read(minimal({"message": "see " + "a://b:" * 100_000})).rows[0].message == "see [hidden]"


REFUSED = [
    ("", "not JSON"),
    ("[]", "no list of `rows`"),
    ('{"alerts": []}', "no list of `rows`"),
    ("[" * 100_000, "16 levels"),
    ("[" + "[]," * 600_000 + "[]]", "500,000 opening brackets"),
    (minimal(extra=json.loads("[" * 20 + "]" * 20)), "16 levels"),
    (minimal(rows=[{}] * 10_001), "limit is 10,000"),
    (minimal(rows=[3]), "rows.0: Input should be"),
    (minimal(schema=2), "schema"),
    (minimal(threads=10**400), "number beyond"),
    (minimal(started_at="0001-01-01T00:00:00+10:00"), "year 1 "),
    (minimal({"case": "\ud800"}), "not JSON"),
    (minimal({"speed": "great"}), "rows.0.speed"),
    (minimal({"diff_pct": float("nan")}), "not JSON"),
    (minimal({"diff_pct": "inf"}), "rows.0.diff_pct"),
    (minimal({"diff_pct": 10**400}), "rows.0.diff_pct"),
    (minimal({"diff_pct": 1e300}), "number beyond"),
    (minimal({"batch": 10**100}), "number beyond"),
    (minimal({"rate_new": 0}), "rows.0.rate_new"),
    (minimal({"rate_new": 1e-320}), "rate outside"),
    (minimal({"rate_old": 1e308}), "rate outside"),
    (minimal({"shapes": {"\n::error::x": "y"}}), r"shapes\.\?\?\?error"),
]


@pytest.mark.parametrize(("text", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_refusal_names_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_large_or_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_result(tmp_path / "result.json")
    with (tmp_path / "result.json").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="32 MiB"):
        read_result(tmp_path / "result.json")
