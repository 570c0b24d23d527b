"""Reads a page's markup as nested lists: a tag, its attributes, and its children."""

import re
from html.parser import HTMLParser

from fusewatch.app.dashboard.site import Site

_EMPTY = {"input", "br", "link", "meta"}


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [["div", {}]]

    def handle_starttag(self, tag, attributes):
        node = [tag, dict(attributes)]
        self.open[-1].append(node)
        self.open += [node] * (tag not in _EMPTY)

    def handle_endtag(self, tag):
        assert self.open.pop()[0] == tag, f"</{tag}> closes another element"

    def handle_data(self, data):
        # Line breaks and what indents them are the template's layout.
        self.open[-1].append(re.sub(r"\s*\n\s*", "", data))


def parsed(markup):
    parser = _Parser()
    parser.feed(markup)
    [root] = parser.open
    return root


def drawn(module, database, **query):
    """The page of that module, as someone who may triage sees it."""
    return parsed(module.page(Site(database, may_write=True), query).markup)


def words(node):
    return "".join(map(words, node[2:])) if isinstance(node, list) else node or ""


def find(node, tag, class_name=None):
    if not isinstance(node, list):
        return []
    matches = node[0] == tag and class_name in (None, *node[1].get("class", "").split())
    return [node] * matches + [found for child in node[2:] for found in find(child, tag, class_name)]


def links(node):
    return {words(each): each[1].get("href") for each in find(node, "a")}
