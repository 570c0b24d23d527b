"""For `fuzz.py`: damages a sample, by its bytes, its lines, its words or its structure."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from random import Random
from typing import Any

_TOKEN = re.compile(rb'"[^"\n]*"|-?\d[\d.e+:TZ-]*|\w+')
_NUMBERS = (0, -1, -100, 0.5, 1e-320, 1e-30, 1e30, 1e308, -1e308, 2**31, 2**63, 10**400, float("nan"))
_TEXTS = (
    *(
        "",
        " ",
        "\0",
        "\ud800",
        "x" * 300,
        "a\nb",
        "'",
        "[/b]",
        "../x",
        "{0}",
        "%s",
        "\u202e",
        "\u00b2",
        "\u0663",
    ),
    *(
        "ms",
        "rate",
        "fusion_gain",
        "x (, higher)",
        "nightly",
        "import",
        "confirm",
        "running",
        "slower",
        "worse",
    ),
    *(
        "0001-01-01T00:00:00+23:00",
        "0002-01-01T00:00:00Z",
        "9998-12-31T23:59:59Z",
        "9999-12-31T23:59:59-23:00",
    ),
)
_VALUES = (*_NUMBERS, *_TEXTS, None, True, [], {}, [None], [[0]], {"": 0})
_WORDS = (
    *(json.dumps(value).encode() for value in _VALUES),
    *(text.encode(errors="surrogatepass") for text in _TEXTS),
    *(b"inf", b"nan", b"1e999", b"9" * 5000, b"1,5", b"-0", b"[" * 2000, b"|", b",", b'"', b"\r"),
)


def mutated(sample: bytes, chance: Random) -> bytes:
    for _ in range(chance.choice((1, 1, 1, 2, 2, 4))):
        change = chance.choices((_bytes, _lines, _word, _structure), (2, 1, 4, 6))[0]
        sample = change(sample or b" ", chance)
    return sample


def _bytes(data: bytes, chance: Random) -> bytes:
    at, other = chance.randrange(len(data)), chance.randrange(len(data))
    return data[:at] + chance.choice(
        (
            b"",
            chance.randbytes(1) + data[at + 1 :],
            bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :],
            data[at + chance.randint(1, 20) :],
            data[other : other + 40] + data[at:],
            # A long run of one thing finds a pattern that backtracks.
            data[at : at + chance.randint(1, 4)] * 20_000 + data[at:],
        )
    )


def _lines(data: bytes, chance: Random) -> bytes:
    lines = data.splitlines(keepends=True)
    line = lines.pop(chance.randrange(len(lines)))
    for _ in range(chance.randrange(3)):
        lines.insert(chance.randint(0, len(lines)), line)
    return b"".join(lines)


def _word(data: bytes, chance: Random) -> bytes:
    if not (tokens := list(_TOKEN.finditer(data))):
        return _bytes(data, chance)
    start, end = chance.choice(tokens).span()
    return (
        data[:start]
        + (chance.choice(_WORDS) if chance.random() < 0.8 else chance.choice(tokens)[0])
        + data[end:]
    )


def _structure(data: bytes, chance: Random) -> bytes:
    if data.startswith(b"PK"):
        return _member(data, chance)
    lines = data.splitlines(keepends=True)
    at = chance.randrange(len(lines))
    before, start, rest = data.partition(b"{") if data.startswith(b"window") else (b"", b"", data)
    for head, text, tail in ((before, start + rest, []), (b"".join(lines[:at]), lines[at], lines[at + 1 :])):
        with suppress(ValueError, RecursionError):
            holder = [json.loads(text)]
            _change_value(holder, chance)
            return head + b"".join(json.dumps(each).encode() + b"\n" for each in holder) + b"".join(tail)
    return _word(data, chance)


def _change_value(holder: list[Any], chance: Random) -> None:
    places = list(_places(holder))
    container, key = chance.choice(places)
    kind, draw = type(container[key]), chance.random()
    if draw < 0.1:
        del container[key]
    elif draw < 0.25:
        other, other_key = chance.choice(places)
        container[key] = json.loads(json.dumps(other[other_key]))
    else:
        # Mostly of the same type, which gets past the schema.
        alike = {str: _TEXTS, int: _NUMBERS, float: _NUMBERS}.get(kind, _VALUES)
        container[key] = chance.choice(alike if draw < 0.85 else _VALUES)


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _member(data: bytes, chance: Random) -> bytes:
    """Damages a file inside an archive, whose checksums then still hold."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        chosen = chance.choice(list(members))
    except Exception:  # An earlier change has broken the archive.
        return data
    members[chosen] = chance.choice((_bytes, _word))(members[chosen] or b" ", chance)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()
