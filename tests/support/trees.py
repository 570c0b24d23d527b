"""Reads what a page drew with `parts/tree.py`."""

from fusewatch.app.dashboard.elements import Tree


def drawn(page):
    return ["div", {}, *(node for part in page if isinstance(part, Tree) for node in part.nodes)]


def words(node):
    return "".join(map(words, node[2:])) if isinstance(node, list) else node or ""


def find(node, tag, class_name=None):
    if not isinstance(node, list):
        return []
    matches = node[0] == tag and class_name in (None, *node[1].get("className", "").split())
    return [node] * matches + [found for child in node[2:] for found in find(child, tag, class_name)]


def links(node):
    return {words(each): each[1].get("href") for each in find(node, "a")}
