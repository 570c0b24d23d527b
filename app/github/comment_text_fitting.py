"""Fits a comment into a size limit by leaving out what matters least, and saying so."""

from collections import Counter
from collections.abc import Iterable
from enum import IntEnum, auto
from itertools import groupby
from typing import NamedTuple

from fusewatch.app.tables.text import count


class Rank(IntEnum):
    """What is worth most comes first, and is left out last."""

    OPENING = auto()
    CAUTION = auto()
    ALERT = auto()
    NIGHT_ROW = auto()
    FLAGGED_ROW = auto()
    FURTHER_CAUTION = auto()
    FINDING = auto()
    KNOWN_FAILURE = auto()
    COST = auto()
    SETTING = auto()
    FLAGGED_ROW_AGAIN = auto()
    NOTABLE_TOLERANCE = auto()
    NOTABLE_ROW = auto()
    SAME_ROW = auto()
    PASSED_TOLERANCE = auto()


# A flagged row's second appearance is not missed, so it is not counted.
_NOUNS = {
    Rank.OPENING: "note",
    Rank.CAUTION: "note",
    Rank.ALERT: "alert",
    Rank.NIGHT_ROW: "row",
    Rank.FLAGGED_ROW: "flagged row",
    Rank.FURTHER_CAUTION: "note",
    Rank.FINDING: "explanation",
    Rank.KNOWN_FAILURE: "known failure",
    Rank.COST: "cost change",
    Rank.SETTING: "note",
    Rank.NOTABLE_ROW: "unflagged row",
    Rank.SAME_ROW: "unflagged row",
    Rank.NOTABLE_TOLERANCE: "tolerance line",
    Rank.PASSED_TOLERANCE: "tolerance line",
}
_GAP = "\n\n"


class Section(NamedTuple):
    """What surrounds some pieces. It is left out with the last of them."""

    opening: str = ""
    closing: str = ""
    separator: str = "\n"


class Piece(NamedTuple):
    """Whole lines of Markdown, so that leaving one out breaks no table, fence or fold."""

    section: Section
    rank: Rank
    text: str


def fit(head: str, pieces: list[Piece], limit: int, whole: str) -> str:
    """The head, and as many of the pieces as fit, in their given order. `whole` says where all of it is."""
    by_rank = sorted(range(len(pieces)), key=lambda index: pieces[index].rank)
    ranked = [pieces[index] for index in by_rank]
    room = limit - _size(head + "\n")
    kept, tail = _how_many_fit(ranked, room), []
    if kept < len(pieces):
        # No list of what is left out is longer than the list of everything.
        room -= _size(_GAP + _left_out(ranked, whole))
        kept = _how_many_fit(ranked, room)
        tail = [_left_out(ranked[kept:], whole)]
    if room < 0:
        raise ValueError(f"{limit} characters cannot hold even a comment's verdict and counts.")
    shown = (pieces[index] for index in sorted(by_rank[:kept]))
    sections = (
        section.opening + section.separator.join(piece.text for piece in group) + section.closing
        for section, group in groupby(shown, key=lambda piece: piece.section)
    )
    return _GAP.join([head, *sections, *tail]) + "\n"


def _how_many_fit(ranked: list[Piece], room: int) -> int:
    opened = set()
    for number, (section, _, text) in enumerate(ranked):
        around = section.separator if section in opened else _GAP + section.opening + section.closing
        opened.add(section)
        room -= _size(around + text)
        if room < 0:
            return number
    return len(ranked)


def _left_out(pieces: Iterable[Piece], whole: str) -> str:
    nouns = Counter(_NOUNS[piece.rank] for piece in pieces if piece.rank in _NOUNS)
    listed = ", ".join(count(number, noun) for noun, number in nouns.items())
    return f"Left out to fit the size limit: {listed}. {whole} holds everything."


def _size(text: str) -> int:
    """In UTF-8 bytes, which are never fewer than the characters, however a forge counts those."""
    return len(text.encode())
