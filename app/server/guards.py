"""Keeps results between the server and those who may read them: host checks, headers and the login."""

import re
from urllib.parse import quote, urlencode

from dash import Dash
from flask import Blueprint, Flask, Response, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import BadRequest, Forbidden

from fusewatch.app.dashboard.markup.rendering import render
from fusewatch.app.server.access import (
    LOGIN_LASTS_S,
    Access,
    current_access,
    has_token,
    login_cookie,
    may_read,
    token_needed,
)
from fusewatch.app.server.errors import refusal

# The login form, its styles and the health route tell nothing of what is stored.
_OPEN_BLUEPRINTS = ("login", "health")
_OPEN_FILES = ("/assets/icon.svg", "/assets/dashboard.css", "/assets/login.css")


def login_routes(prefix: str) -> Blueprint:
    routes = Blueprint("login", __name__)

    def page(refused: bool) -> str:
        return render("login", prefix=prefix, logged_in=has_token() and not refused, refused=refused)

    @routes.get("/login")
    def form_or_link() -> ResponseReturnValue:
        if "token" in request.args:
            return log_in(request.args["token"])
        # A browser sends no cookie to /PREFIX without its slash, so even one that is logged in comes here.
        return (
            redirect(_destination(prefix)) if "next" in request.args and has_token() else page(refused=False)
        )

    @routes.post("/login")
    def submitted() -> ResponseReturnValue:
        return log_in(request.form.get("token", ""))

    def log_in(token: str) -> ResponseReturnValue:
        access = current_access()
        if not access.is_token(token.strip()):
            return page(refused=True), 403
        response = redirect(_destination(prefix), 303)
        # With a form the browser says what it used. With a link only the proxy does.
        secure = (request.origin or request.headers.get("X-Forwarded-Proto", "")).startswith("https")
        # Lax, so that a link in a review opens without logging in again.
        response.set_cookie(
            login_cookie(),
            access.new_login(),
            LOGIN_LASTS_S,
            path=prefix,
            secure=secure,
            httponly=True,
            samesite="Lax",
        )
        return response

    @routes.post("/logout")
    def log_out() -> ResponseReturnValue:
        response = redirect(f"{prefix}login", 303)
        response.delete_cookie(login_cookie(), path=prefix)
        return response

    return routes


def _destination(prefix: str) -> str:
    """Returns the page to open after a login, if ours. To a browser `//host` and `/\\host` are not."""
    wanted = request.args.get("next", "")
    return wanted if wanted.startswith(prefix) and re.fullmatch(r"/(?![/\\])[!-~]*", wanted) else prefix


def guard(server: Flask, access: Access, prefix: str) -> None:
    access.attach_to(server)

    @server.before_request
    def check() -> ResponseReturnValue | None:
        if access.hosts is not None and _host_name() not in access.hosts:
            wrong = "Open the address that `fusewatch serve` printed, or give it this name with --allow-host."
            return refusal(BadRequest(wrong))
        if _comes_from_another_site():
            return refusal(Forbidden("Another site's page may not use this server."))
        if request.blueprint in _OPEN_BLUEPRINTS or request.path in _OPEN_FILES or may_read():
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
    """Returns the request's Host, without its port.

    Another site can point its own name at 127.0.0.1, but its requests still carry that name.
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
    """Returns the address as the browser knows it, whether or not the proxy took the prefix off."""
    path = quote(request.script_root.removeprefix(prefix.rstrip("/")) + request.path)
    query = request.query_string.decode("latin-1")
    return prefix + path.lstrip("/") + (f"?{query}" if query else "")
