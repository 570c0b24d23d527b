"""Words why a file is not TOML: the line, and the slip that usually causes it."""

import re

from fusewatch.runner.config.fields import WINDOWS_PATHS

QUOTED_CHARS = 100

_SLIPS = {
    "[“”‘’]": "Use straight quotes in place of curly ones.",  # noqa: RUF001
    r'"[^"]*\\': f"{WINDOWS_PATHS}.",
    r"[^\S \t]": "Replace the special space, as a web page leaves them, with a plain one.",
    r"=\s*\d+,\d": "Write a number with a decimal point.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"""=\s*(?!true|false)[^\s"'\[{\d+-]""": "Put text in quotes.",
}


def describe_syntax_error(error: ValueError, text: str) -> str:
    # tomllib has the line as an attribute only from Python 3.14.
    if not (place := re.search(r"at line (\d+)", str(error))):
        return f"{error}."
    line = text.split("\n")[int(place[1]) - 1].removesuffix("\r")[:QUOTED_CHARS]
    if "\r" in line:
        return f"{error}. Its lines end in CR alone. Save it with LF or CRLF."
    remedy = next((remedy for slip, remedy in _SLIPS.items() if re.search(slip, line)), "")
    return f"{error}: `{line.strip()}`. {remedy}".rstrip()
