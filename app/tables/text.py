"""Numbers and users' text, as every table and page writes them.

In Markdown, backslashes are not enough: forges find mentions, references, addresses and emoji shortcodes
after rendering, and leave only code alone. So any word that is not plainly harmless becomes a code span.
"""

import math
import re
from datetime import UTC, datetime
from itertools import groupby

FROM_NOTHING_PCT = 1e6
UNKNOWN = "-"
LOG_LINES = 6
LOG_LINE_LENGTH = 400

# Control characters, line separators, changes of writing direction, and halves of surrogate pairs.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_HASH = re.compile(r"[0-9a-f]{10,}")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")

_HARMLESS = re.compile(
    r"""
    (?!.*(?i: (?:gh|cve)-\d | ghsa- ))                    # GH-12 refers to an issue or advisory,
    (?!.*\b(?i:[0-9a-f]{7,64})\b)                         # and a hash to a commit
    [("']* (?:[+-]|--)? [^\W_]+                           # letters and digits,
    (?: (?: [-+_/,'’=] | (?<=\d)\.(?=\d) ) [^\W_]+ )*     # joined, but never into a host name,
    [%×)"',.;:]*                                          # and the punctuation after them
    | \d\d:\d\d | [-+=:/→×−–]                              # or a time of day, or a lone sign
    """,
    re.VERBOSE,
)
_OPENS_BLOCK = re.compile(r"\d+[.)]|[-+=:]")


def inert(text: str) -> str:
    """Escapes the characters that would act rather than show, such as control characters."""
    if text.isprintable():
        return text
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Joins the lines and escapes them. Spaces stay, since a path or a command may hold several."""
    if text.isprintable():
        return text.strip()
    lines = _COLOUR.sub("", text).replace("\t", "\n").splitlines()
    return inert(" ".join(filter(None, map(str.strip, lines))))


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "..."


def capitalised(text: str) -> str:
    """Raises the first letter. Unlike `str.capitalize`, it leaves the rest as it is."""
    return text[:1].upper() + text[1:]


def log_lines(log: str) -> list[str]:
    """Splits a log into escaped lines, without the colour codes that ONNX Runtime writes even to a pipe."""
    return [inert(line.expandtabs().rstrip()) for line in _COLOUR.sub("", log).splitlines() if line.strip()]


def log_tail(log: str) -> list[str]:
    return [clipped(line, LOG_LINE_LENGTH) for line in log_lines(log)[-LOG_LINES:]]


def rate(value: float | None) -> str:
    """Formats a rate with at least four significant digits, so that a change of 1% always shows."""
    if value is None:
        return UNKNOWN
    decimals = 0 if value >= 100_000 else max(2, 3 - math.floor(math.log10(value)))
    return f"{value:,.{decimals}f}"


def growth(percent: float, decimals: int = 1) -> str:
    """For a metric that may have been zero, of which a percentage says nothing."""
    return "up from next to nothing" if percent >= FROM_NOTHING_PCT else f"{percent:+z,.{decimals}f}%"


def diff(percent: float | None) -> str:
    return UNKNOWN if percent is None else f"{percent:+z,.2f}%"


def interval(low: float | None, high: float | None, threshold: float | None = None) -> str:
    """Has a second decimal where one would not show on which side of the threshold an end lies."""
    if low is None or high is None:
        return UNKNOWN
    is_close = threshold is not None and (
        threshold < 1 or any(0 < abs(abs(end) - threshold) < 0.05 for end in (low, high))
    )
    if not is_close:
        return f"{low:+z,.1f} to {high:+z,.1f}%"
    return f"{math.floor(100 * low) / 100:+z,.2f} to {math.ceil(100 * high) / 100:+z,.2f}%"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def first_few(names: list[str], shown: int, separator: str = ", ") -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return separator.join(names[:shown]) + more


def moment(time: datetime) -> str:
    try:
        return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    except OverflowError:
        return time.isoformat(" ", "minutes")


def short_commit(commit: str) -> str:
    """Cuts a hash to ten digits. Whatever follows it, or stands in its place, is kept."""
    return inert(commit[:10] + commit[found.end() :] if (found := _HASH.match(commit)) else commit)


def prose(line: str) -> str:
    words = line.split()
    harmless = [bool(_HARMLESS.fullmatch(word)) for word in words]
    if words and _OPENS_BLOCK.fullmatch(words[0]):
        harmless[0] = False
    if all(harmless):
        return " ".join(words)
    stretches = []
    for plain, group in groupby(zip(words, harmless, strict=True), key=lambda entry: entry[1]):
        stretch = " ".join(word for word, _ in group)
        stretches.append(stretch if plain else _code_span(stretch))
    return " ".join(stretches)


def cell(line: str) -> str:
    """Escapes text for a Markdown table, where a bar ends the cell even inside a code span."""
    return prose(line).replace("|", r"\|")


def code_block(lines: list[str], language: str) -> str:
    content = "\n".join(lines)
    fence = _fence(content, shortest=3)
    return f"{fence}{language}\n{content}\n{fence}"


def _code_span(content: str) -> str:
    if len(content) > 1 and content[-1] in ",.;:" and content[-2] not in " .":
        # The sentence's own punctuation reads better outside.
        return _fenced(content[:-1]) + content[-1]
    return _fenced(content)


def _fenced(content: str) -> str:
    fence = _fence(content, shortest=1)
    space = " " if "`" in content else ""
    return f"{fence}{space}{content}{space}{fence}"


def _fence(content: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(ticks) + 1 for ticks in re.findall("`+", content))])
