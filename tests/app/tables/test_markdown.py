import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fusewatch.app.tables.formats import render_markdown
from fusewatch.app.tables.report import build_report
from fusewatch.app.tables.text import cell, prose
from support import showcase

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# What a forge acts on outside code: mentions, references, shortcodes, addresses, maths.
FORGE_SYNTAX = re.compile(r"[@#$]|(?i:gh)-\d|:[\w+-]+:|://|www\.\w")
PIECES = [*"`\\|*_~[]()<>&#@:$!-+=. \"'a1", "www.", "GH-", "http://", "smile", "&lt;", "1."]
LINES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join).filter(str.strip)


def shown(inline):
    """What a reader sees, provided that it is only text and code."""
    assert {child.type for child in inline.children} <= {"text", "code_inline"}
    assert not any(FORGE_SYNTAX.search(child.content) for child in inline.children if child.type == "text")
    return "".join(child.content for child in inline.children)


@pytest.mark.parametrize("name", ["every_verdict", "interrupted_with_two_pairs", "awkward_text"])
def test_golden(name):
    golden = Path(__file__).parent / "golden" / f"{name}.md"
    markdown = render_markdown(build_report(getattr(showcase, name)()))
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(markdown, encoding="utf-8")
    assert markdown == golden.read_text(encoding="utf-8")


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(LINES)
def test_any_line_reads_as_typed_in_a_list_and_in_a_cell(line):
    typed = " ".join(line.split())
    item = PARSER.parse(f"- {prose(line)}")
    assert [token.type for token in item[:4]] == [
        "bullet_list_open",
        "list_item_open",
        "paragraph_open",
        "inline",
    ]
    assert shown(item[3]) == typed
    table = PARSER.parse(f"| a | b |\n| - | - |\n| {cell(line)} | end |")
    assert [shown(token) for token in table if token.type == "inline"] == ["a", "b", typed, "end"]


def test_no_field_of_a_run_adds_markup():
    *tokens, _verdict, _close = PARSER.parse(render_markdown(build_report(showcase.awkward_text())))
    texts = [shown(token) for token in tokens if token.type == "inline"]
    assert set(showcase.AWKWARD_NAMES[:5]) <= set(texts)
    assert "html_block" not in {token.type for token in tokens}
    assert sum(token.type == "fence" for token in tokens) == 4 * len(showcase.AWKWARD_NAMES)
