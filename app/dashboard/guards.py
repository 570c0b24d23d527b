"""Keeps results between the server and those who may read them."""

import re
from urllib.parse import quote, urlencode

from dash import Dash
from flask import Flask, Response, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import BadRequest, Forbidden

from fusewatch.app.api.access import Access, may_read, token_needed
from fusewatch.app.api.errors import refusal

# The login form, its styles and the health route tell nothing of what is stored.
_OPEN_BLUEPRINTS = ("login", "health", "_dash_assets")


def guard(server: Flask, access: Access, prefix: str) -> None:
    access.attach_to(server)

    @server.before_request
    def check() -> ResponseReturnValue | None:
        if access.hosts is not None and _host_name() not in access.hosts:
            wrong = "Open the address that `fusewatch serve` printed, or give it this name with --allow-host."
            return refusal(BadRequest(wrong))
        if _comes_from_another_site():
            return refusal(Forbidden("Another site's page may not use this server."))
        if request.blueprint in _OPEN_BLUEPRINTS or may_read():
            return None
        if request.method == "GET" and "text/html" in request.accept_mimetypes.values():
            return redirect(f"{prefix}login?{urlencode({'next': _wanted(prefix)})}")
        return refusal(token_needed())

    @server.after_request
    def add_headers(response: Response) -> Response:
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
        # An address holds the names of cases.
        response.headers["Referrer-Policy"] = "same-origin"
        return response


def restrict_browser(app: Dash) -> None:
    """Has the browser itself refuse other hosts, and scripts that are not ours."""
    policy = "; ".join(
        [
            "default-src 'self'",
            " ".join(["script-src 'self'", *app.csp_hashes()]),
            # Plotly writes its own styles and icons into the page.
            "style-src 'self' 'unsafe-inline'",
            "img-src 'self' data:",
            "font-src 'self' data:",
            "form-action 'self'",
            "base-uri 'none'",
            "frame-ancestors 'none'",
        ]
    )

    def add_policy(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = policy
        return response

    app.server.after_request(add_policy)


def _host_name() -> str:
    """Another site can point its own name at 127.0.0.1, but its requests still carry that name.

    Such a page can also send forwarding headers, so they excuse nothing here.
    Flask's TRUSTED_HOSTS cannot name an IPv6 address.
    """
    return re.sub(r":\d+$", "", request.headers.get("Host", "")).strip("[]").lower()


def _comes_from_another_site() -> bool:
    # Only the browser can set Sec-Fetch-*, and it is right even behind a proxy that changes Host.
    site = request.headers.get("Sec-Fetch-Site")
    if site == "same-origin":
        return False
    if site in ("same-site", "cross-site"):
        follows_a_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        return not follows_a_link
    # It sends them only over HTTPS and to localhost. Another origin cannot add a header without our consent.
    ours = [request.headers.get(name, "").lower() for name in ("Host", "X-Forwarded-Host")]
    return request.origin is not None and request.origin.lower().partition("://")[2] not in filter(None, ours)


def _wanted(prefix: str) -> str:
    """The address as the browser knows it, whether or not the proxy took the prefix off."""
    path = quote(request.script_root.removeprefix(prefix.rstrip("/")) + request.path)
    query = request.query_string.decode("latin-1")
    return prefix + path.lstrip("/") + (f"?{query}" if query else "")
