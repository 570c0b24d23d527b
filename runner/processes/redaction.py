"""Tells which variables hold secrets, and takes secrets out of a text."""

import base64
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote, quote_plus, unquote

# A password may hold an unescaped @ or /. A port's number, and the `git@` of ssh, are no secrets.
_LOGIN = re.compile(r"(?<=://)(?!(?<=ssh://)[^/\s:@]*@)(?:[^/\s]*@|[^/\s:\[]*:(?!\d+/)[^\s@]*@)")
# Signed addresses carry their token in the query.
_QUERY = re.compile(r"""(://[^\s?'"`]*)\?[^\s#'"`)]*""")

HIDDEN = "[hidden]"
# Hiding anything shorter would garble ordinary words and numbers.
MIN_SECRET_CHARS = 6
# The search for credentials reads a word once for each address in it.
MAX_ADDRESSES_IN_WORD = 8
LOG_TAIL_CHARS = 8_000
# Far more is searched than is kept, so that the tail's cut goes through no secret.
LOG_SEARCHED_BYTES = 2**20

SECRET_NAME = re.compile(
    r"""
    (^|[_-]) (TOKEN|SECRET|PASS|PASSWD|PASSWORD|PASSPHRASE|KEY|APIKEY|PAT|JWT|CREDENTIAL|AUTH|AUTHORIZATION
              |COOKIE|WEBHOOK|DSN|(DATABASE|DB)_UR[IL]|CONNECTION_STRING) S? ([_-]|$)
    | (TOKEN|SECRET|PASSWORD|_PWD)$
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Those of GitHub, Hugging Face, GitLab, Slack and AWS, and a JSON Web Token.
KNOWN_TOKEN = re.compile(
    r"""
    \b (gh[pousr]|github_pat|hf)_[A-Za-z0-9]{20}\w* | \b (glpat|xox[abps])-[\w-]{20,}
    | \b A[KS]IA[A-Z0-9]{16} \b | (?<![\w-]) eyJ[\w-]+ \. eyJ[\w-]+ \. [\w-]+
    """,
    re.VERBOSE,
)
_LABELLED = re.compile(
    r"""(authorization["']?[:=] ?["']?(?:bearer|basic|token) |password=["']?(?!\[hidden\]))[^\s"',;&)]+""",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]*")
_URL_LOGIN = re.compile(r"://([^/\s]*)@")
_URL_PARAMETER = re.compile(r"[?&]([\w-]+)=([^&#\s]+)")
_URL_PATH = re.compile(r"https?://[^/\s]+/([^?#\s]+)")


def without_credentials(text: str) -> str:
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def secrets_in(*environments: Mapping[str, str]) -> set[str]:
    """Finds the secrets in these variables, in each spelling in which a program is likely to print them."""
    return {
        spelling
        for variables in environments
        for name, value in variables.items()
        for secret in _secret_parts(name, value.strip())
        if len(secret) >= MIN_SECRET_CHARS
        for spelling in _spellings(secret)
    }


def redacted(text: str, secrets: Collection[str]) -> str:
    """Hides these secrets, the logins and queries of URLs, and whatever has a credential's form."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= MIN_SECRET_CHARS:
            text = text.replace(secret, HIDDEN)
    if "://" in text:
        text = re.sub(r"\S+", _without_login, text)
    for pattern in (_LABELLED, _PRIVATE_KEY):
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return KNOWN_TOKEN.sub(HIDDEN, text)


def redacted_tail(log: IO[bytes], secrets: Collection[str]) -> str:
    """Reads and redacts the end of a log that another process may still write through the same offset."""
    start = max(0, os.fstat(log.fileno()).st_size - LOG_SEARCHED_BYTES)
    text = redacted(os.pread(log.fileno(), LOG_SEARCHED_BYTES, start).decode(errors="replace"), secrets)
    if start:
        # The end of a secret or of a URL's login no longer looks like one.
        text = re.sub(r"\A\S*@", "", text[max(map(len, secrets), default=0) :])
    # The writer may have been killed halfway through a secret.
    begun = max((_length_begun(text, secret) for secret in secrets), default=0)
    return (text[:-begun] + HIDDEN if begun else text)[-LOG_TAIL_CHARS:]


def _secret_parts(name: str, value: str) -> Iterator[str]:
    for login in _URL_LOGIN.findall(value):
        user, _, password = login.partition(":")
        # A token may stand in the user's place. Basic authentication encodes the whole login.
        yield from (password or user, unquote(password or user), unquote(login))
    for key, argument in _URL_PARAMETER.findall(value):
        if SECRET_NAME.search(key):
            yield argument
    # SSH_AUTH_SOCK and the like only say where a secret is.
    if SECRET_NAME.search(name) and not _is_path(value):
        yield value
        yield from (line.strip() for line in value.splitlines())
        # A webhook's secret is its path, and `Bearer TOKEN` is printed without its first word too.
        yield from _URL_PATH.findall(value)
        yield from re.findall(r"(?i)^(?:bearer|basic|token) +(\S+)$", value)


def _is_path(value: str) -> bool:
    with suppress(OSError):  # A secret may be too long for a file's name.
        return value.startswith("/") and Path(value).exists()
    return False


def _spellings(secret: str) -> set[str]:
    raw = os.fsencode(secret)
    quoted = {quote(raw), quote(raw, safe=""), quote_plus(raw), repr(secret)[1:-1], json.dumps(secret)[1:-1]}
    return {secret, raw.decode(errors="replace"), base64.b64encode(raw).decode().rstrip("="), *quoted}


def _without_login(found: re.Match[str]) -> str:
    if "://" not in (word := found[0]):
        return word
    return HIDDEN if word.count("://") > MAX_ADDRESSES_IN_WORD else without_credentials(word)


def _length_begun(text: str, secret: str) -> int:
    """Returns how much of the secret's start the text ends with, if that is enough to tell."""
    lengths = range(len(secret) - 1, MIN_SECRET_CHARS - 1, -1)
    return next((length for length in lengths if text.endswith(secret[:length])), 0)
