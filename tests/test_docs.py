"""The manual against the product: its links lead somewhere, its commands parse, it names what is public."""

import importlib
import re
import runpy
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from fusewatch.runner.config.schema import Config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    parsed = tokens(page)
    titles = (parsed[at + 1].content for at, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(page):
    """The arguments of each `fusewatch` line in a block of shell."""
    for token in tokens(page):
        if token.type == "fence" and token.info == "sh":
            for line in re.findall(
                r"^fusewatch ([^|>&\n]*)", token.content.replace("\\\n", ""), re.MULTILINE
            ):
                yield shlex.split(line, comments=True)


REFERENCE = runpy.run_path(str(ROOT / "docs/make_reference.py"))
COMMANDS = REFERENCE["commands"]()


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (target.exists() and (not anchor or anchor in anchors(target))):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in links(PAGES[0])}
    assert {f"docs/{page.name}" for page in PAGES[2:]} <= linked


def test_commands_use_flags_that_exist():
    shown = [words for page in PAGES for words in commands(page) if not words[0].startswith("-")]
    assert len(shown) > 20
    for words in shown:
        command = COMMANDS.get(tuple(words[:1])) or COMMANDS[tuple(words[:2])]
        known = {flag for param in command.params for flag in (*param.opts, *param.secondary_opts)}
        assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known, words


def test_the_reference_is_what_the_code_says():
    assert REFERENCE["PAGE"].read_text() == REFERENCE["render"](), "Run: python docs/make_reference.py"


def test_the_reference_names_every_flag_and_key():
    named = set(re.findall(r"[\w-]+", " ".join(re.findall("`(.*?)`", REFERENCE["PAGE"].read_text()))))
    params = [param for command in COMMANDS.values() for param in command.params]
    flags = {flag for param in params for flag in (*param.opts, *param.secondary_opts) if flag[0] == "-"}
    schema = Config.model_json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    assert (flags | keys) - named == set()


@pytest.mark.parametrize("module", ["fusewatch.runner", "fusewatch.runner.fusion", "fusewatch.db"])
def test_the_promise_names_exactly_what_is_public(module):
    (line,) = re.findall(rf"^\| `{module}` \|(.*)", (ROOT / "docs/programs.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", line)) == set(importlib.import_module(module).__all__)
