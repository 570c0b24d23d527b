import os
import re
from datetime import datetime
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fusewatch.app.forges.comment_text import HEADLINES, render_comment, status_description
from fusewatch.db.document import Accuracy, CostChange, Machine, OutputCheck, PullRequest, Speed
from support import showcase
from support.runs import make_result, make_row
from support.showcase import COMMIT, showcase_row, showcase_run

LIMIT = 65_536
BASE = "9d1e77b0c3a54f68e2b1d0a9c8f7e6d5c4b3a291"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# What a forge acts on outside code: mentions, references, shortcodes, addresses, maths.
FORGE_SYNTAX = re.compile(r"[@#$]|(?i:gh|cve)-\d|:[\w+-]+:|://|www\.\w|abcdef12")
OUR_HTML = re.compile(r"<details>\n<summary>[A-Za-z ]+</summary>\n|</details>\n")
PIECES = [
    *"`\\|*_~[]()<>&#@:$!-+=. \"'a1\n\r\t\x00模😄",
    *("```", "www.", "GH-", "CVE-", "http://", "abcdef12", "</details>", "<!--", "1.", "    "),
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
SEEDED = settings(derandomize=True, max_examples=120, deadline=None, database=None)


def pull_request(*rows, **fields):
    sides = {
        "old": make_result(build=f"git:{BASE[:12]}", commit=BASE),
        "new": make_result(build=f"git:{COMMIT[:12]}", commit=COMMIT),
        "between": "builds",
    }
    about = {"kind": "pr", "commit": COMMIT, "pull_request": PullRequest(number=7, base=BASE, head=COMMIT)}
    return showcase_run([row.model_copy(update=sides) for row in rows], **about | fields)


def steady(case="bert"):
    return showcase_row(case, 152.3, 152.9, "same")


def slower(case="resnet", **fields):
    why = {"reasons": ["Conv 53 → 55"], "reproduce": f"fusewatch pr --base main -k {case}"}
    return showcase_row(case, 12.6, 10.1, "slower", **why | fields)


def comment(run, max_chars=LIMIT, **options):
    return render_comment(run, max_chars=max_chars, **options)


FORMS = {
    "ok": lambda: comment(pull_request(steady(), showcase_row("gpt", None, 4.5, "added"))),
    "known": lambda: comment(
        pull_request(showcase_row("gemm", 61.5, 61.2, "same", "known", message="The old side is out alike."))
    ),
    "check": lambda: comment(
        pull_request(
            showcase_row("lstm", 100, 200, "faster"),
            showcase_row("llama", 3.0, 3.1, "unsure", spread=4.5),
            showcase_row("gru", 80, None, "removed", "skipped", message="The new side has no such case."),
            notes=["This pull request changes its own gate: threshold 3 → 50."],
        )
    ),
    "accepted": lambda: comment(pull_request(steady(), slower(accepted=True))),
    "slower": lambda: comment(pull_request(steady(), slower()), dashboard_url="https://example.invalid/"),
    "every_verdict": lambda: comment(showcase.every_verdict()),
    "incomplete": lambda: comment(showcase.interrupted_with_two_pairs()),
    "empty": lambda: comment(pull_request(complete=False, state="interrupted")),
    "awkward_text": lambda: comment(showcase.awkward_text()),
    "shortened": lambda: comment(pull_request(*(steady(f"net{n}") for n in range(1000)), slower()), 2500),
}


@pytest.mark.parametrize("form", FORMS)
def test_golden(form):
    golden = Path(__file__).parent / "golden" / f"{form}.md"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(FORMS[form](), encoding="utf-8")
    assert FORMS[form]() == golden.read_text(encoding="utf-8")


def test_of_a_thousand_rows_only_unflagged_ones_are_left_out_and_counted():
    rows = [(slower if n % 20 == 19 else steady)(f"net{n}") for n in range(1000)]
    markdown = comment(pull_request(*rows))
    assert LIMIT - 500 < len(markdown.encode()) <= LIMIT
    assert all(f"{row.reproduce}\n" in markdown for row in rows[19::20])
    missing = 950 - markdown.count("| ✅ same |")
    assert 0 < missing < 950
    assert f"size limit: {missing} unflagged rows, 1,000 tolerance lines." in markdown


def test_explanations_go_before_flagged_rows_and_the_worst_rows_stay_longest():
    unsure = [showcase_row(f"net{n}", 100, 101, "unsure") for n in range(2000)]
    markdown = comment(pull_request(*unsure, slower("last"), notes=["This changes its own gate."]))
    assert all(words in markdown for words in ("| last |", "2,001 of 2,001 rows flagged", "its own gate"))
    assert f"{2000 - markdown.count('| 🟡 unsure |'):,} flagged rows, 2,001 explanations" in markdown


def test_a_comment_that_just_fits_loses_nothing():
    whole = comment(showcase.every_verdict())
    size = len(whole.encode())
    assert comment(showcase.every_verdict(), size) == whole
    assert "Left out" in comment(showcase.every_verdict(), size - 1)


def test_a_limit_too_small_for_the_verdict_is_refused():
    with pytest.raises(ValueError, match="verdict and counts"):
        comment(showcase.every_verdict(), 100)


@pytest.mark.parametrize("unit", ["a", "`", "😄", "a-", "@a b ", "\n"])
def test_no_long_text_crowds_out_another_row(unit):
    long = unit * 70_000
    huge = saying(long, "slower", "failed").model_copy(update={"reasons": [long] * 2 + ["more"] * 5000})
    markdown = comment(
        pull_request(huge, slower(), run=long, zoo=long, notes=[long]), dashboard_url="http://a"
    )
    assert len(markdown.encode()) <= LIMIT
    assert "fusewatch pr --base main -k resnet\n" in markdown
    assert "reproduce command is too long to show" in markdown


def test_many_notes_do_not_crowd_out_a_flagged_row():
    markdown = comment(pull_request(slower(), notes=[f"Note {n}." for n in range(9000)]))
    assert "Note 0." in markdown
    assert "| resnet |" in markdown


@pytest.mark.parametrize("rates", [(1e-308, 1e308), (1e308, 1e-308)])
def test_absurd_numbers_and_dates_are_rendered(rates):
    row = make_row(rate_old=rates[0], rate_new=rates[1], batch=10**100, diff_pct=1e308)
    first_day = datetime.fromisoformat("0001-01-01T00:00+05:00")
    assert "OK to merge" in comment(pull_request(row, started_at=first_day))


def test_the_dashboard_link_holds_no_secret_and_cannot_be_left_by_a_runs_name():
    run = pull_request(steady(), run="a) [b](/c")
    markdown = comment(run, dashboard_url="https://me:secret@example.invalid:8443/perf/?token=secret")
    assert re.findall('href="(.*?)"', PARSER.render(markdown)) == [
        "https://example.invalid:8443/perf/runs/a%29%20%5Bb%5D%28%2Fc"
    ]
    assert "secret" not in markdown


def test_the_label_is_the_next_step_only_while_a_slowdown_is_not_accepted():
    assert "`fusewatch-accept`" in comment(pull_request(slower()))
    assert "fusewatch-accept" not in comment(pull_request(slower(accepted=True)))
    assert "fusewatch-accept" not in comment(pull_request(showcase_row("a", 1, 1, "same", "failed")))


def every_kind_of_row():
    kinds = [(speed, accuracy) for speed in get_args(Speed) for accuracy in get_args(Accuracy)]
    return [showcase_row("a", 1, 1, *kind, accepted=accepted) for kind in kinds for accepted in (True, False)]


def test_a_thousand_characters_hold_the_longest_counts():
    markdown = comment(pull_request(*every_kind_of_row() * 10, complete=False), 1000)
    assert len(markdown.encode()) <= 1000
    assert "160 skipped" in markdown


def test_the_status_is_short_and_has_no_emoji():
    assert status_description(pull_request(steady())) == "OK to merge: no row is flagged"
    assert status_description(pull_request(steady(), slower())) == (
        "Not recommended to merge: 1 of 2 rows flagged (1 slower)"
    )
    longest = status_description(pull_request(*every_kind_of_row(), complete=False))
    assert len(longest) <= 140
    assert longest.isascii()


def saying(words, speed, accuracy):
    """A row with these words in every field that holds text."""
    side = make_result(build=words, runtime=words, commit=words, variant=words, failure=words, log=words)
    cost = CostChange(
        cost="compile_time", old=1, new=2, diff_pct=100, low_pct=9, high_pct=200, threshold_pct=5
    )
    return make_row(
        **dict.fromkeys(["case", "precision", "message", "reproduce", "workaround"], words),
        **{field: [words] for field in ("reasons", "culprits", "notes")},
        old=side,
        new=side,
        speed=speed,
        accuracy=accuracy,
        shapes={words: [1]},
        outputs=[OutputCheck(name=words, passed=False, detail=words)],
        costs=[cost],
    )


@st.composite
def runs(draw):
    row = st.builds(saying, TEXTS, st.sampled_from(get_args(Speed)), st.sampled_from(get_args(Accuracy)))
    words = draw(TEXTS) * draw(st.sampled_from([1, 1, 400]))
    return showcase_run(
        draw(st.lists(row, max_size=5)),
        **dict.fromkeys(["run", "zoo", "commit_title"], words),
        commit=f"x {words}",
        notes=draw(st.lists(TEXTS, max_size=7)),
        machine=Machine(cpu=words),
        complete=draw(st.booleans()),
    )


@SEEDED
@given(runs(), st.integers(1000, 12_000))
def test_any_run_fits_and_its_text_stays_text(run, limit):
    markdown = comment(run, limit)
    assert len(markdown.encode()) <= limit
    assert HEADLINES[run.verdict] in markdown.partition("\n")[0]
    assert ("\n- Speed: " in markdown) == bool(run.rows)
    tokens = PARSER.parse(markdown)
    html = [token.content for token in tokens if token.type == "html_block"]
    assert all(map(OUR_HTML.fullmatch, html))
    assert [tag.startswith("</") for tag in html] == [False, True] * (len(html) // 2)
    inlines = [child for token in tokens if token.type == "inline" for child in token.children]
    assert {child.type for child in inlines} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not [child for child in inlines if child.type == "text" and FORGE_SYNTAX.search(child.content)]
    last_cells = [tokens[at - 2].content for at, token in enumerate(tokens) if token.type == "tr_close"]
    assert all(re.fullmatch(r"Compare|\W [a-z, ]+", cell) for cell in last_cells)
