"""Damages a tool's output at random."""

import re

_TOKEN = re.compile(r'"[^"\n]*"|-?\d[\d.e+-]*|\w+')
_ODD = (
    *("null", "true", "[]", "{}", "[null]", '""', '"\\ud800"', '"\\u0000"', '"ms"', '"x"', f'"{"x" * 300}"'),
    *("0", "-1", "1e999", "1e-320", "1e300", "9" * 400, "NaN", "nan", "-Infinity", "inf", ""),
)


def damaged(text, chance):
    if chance.random() < 0.15:
        return text[: chance.randrange(len(text))]
    for _ in range(chance.randint(1, 2)):
        start, end = chance.choice([found.span() for found in _TOKEN.finditer(text)])
        text = text[:start] + chance.choice(_ODD) + text[end:]
    return text
