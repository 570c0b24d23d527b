"""Who may read and who may write."""

import hashlib
import hmac
import re
import time
from dataclasses import dataclass, field

from flask import Flask, current_app, has_request_context, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

LOGIN_LASTS_S = 30 * 24 * 3600
_FORWARDING_HEADERS = re.compile(r"forwarded|via|x-real-ip|x-forwarded-.*", re.IGNORECASE)


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    # Whether reading needs the token too. With None, it does for a request that came through a proxy.
    private: bool | None = None
    # The names that a request may call it by. None allows any.
    hosts: frozenset[str] | None = None

    def attach_to(self, server: Flask) -> None:
        server.extensions[__name__] = self

    def is_token(self, offered: str) -> bool:
        # Digests, so that the time does not tell the length either.
        return hmac.compare_digest(_digest(offered), _digest(self.token))

    def new_login(self) -> str:
        """Makes a login cookie: its expiry, signed with the token. Changing the token ends every login."""
        return self._login_until(int(time.time()) + LOGIN_LASTS_S)

    def is_login(self, offered: str) -> bool:
        found = re.fullmatch(r"([0-9]{1,12})\.[0-9a-f]{64}", offered)
        if found is None or int(found[1]) < time.time():
            return False
        return hmac.compare_digest(offered, self._login_until(int(found[1])))

    def _login_until(self, end: int) -> str:
        return f"{end}.{hmac.new(self.token.encode(), f'login until {end}'.encode(), 'sha256').hexdigest()}"


def current_access() -> Access:
    access: Access = current_app.extensions[__name__]
    return access


def may_read() -> bool:
    private = current_access().private
    return not (_is_forwarded() if private is None else private) or has_token()


def may_write() -> bool:
    """Tells whether the request's sender may triage or upload. A caller in this process always may."""
    return not has_request_context() or (__name__ in current_app.extensions and has_token())


def require_writer() -> None:
    if not may_write():
        raise token_needed()


def token_needed() -> Unauthorized:
    return Unauthorized(
        "This needs the server's token, which is missing or wrong. "
        "Set FUSEWATCH_TOKEN, send `Authorization: Bearer TOKEN`, or log in. "
        "A server that was given no token has printed the one that it made.",
        www_authenticate=WWWAuthenticate("bearer"),
    )


def has_token() -> bool:
    access = current_access()
    # Werkzeug would read a token with `=` inside as parameters.
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer" and access.is_token(offered.strip()):
        return True
    return access.is_login(request.cookies.get(login_cookie(), ""))


def login_cookie() -> str:
    """Names the cookie after the port. Browsers go by host alone, so two servers would share one."""
    port = re.search(r":([0-9]{1,5})$", request.headers.get("Host", ""))
    return f"fusewatch_login_{port[1]}" if port else "fusewatch_login"


def _is_forwarded() -> bool:
    return any(_FORWARDING_HEADERS.fullmatch(name) for name, _ in request.headers)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
