"""The link and the form that trade the token for a cookie."""

import re

from flask import Blueprint, redirect, render_template_string, request
from flask.typing import ResponseReturnValue

from fusewatch.app.api.access import LOGIN_LASTS_S, current_access, has_token, login_cookie

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Log in · Fusewatch</title>
<link rel="icon" href="{{ prefix }}assets/icon.svg">
<link rel="stylesheet" href="{{ prefix }}assets/dashboard.css">
<link rel="stylesheet" href="{{ prefix }}assets/login.css">
</head>
<body>
<header><nav><a class="brand" href="{{ prefix }}">Fusewatch</a></nav></header>
<main class="login">
{% if logged_in %}
<h1>You are logged in</h1>
<form method="post" action="{{ prefix }}logout"><button>Log out</button></form>
{% else %}
<h1>Log in</h1>
<p class="muted">With the FUSEWATCH_TOKEN that this server was started with, or else the token in the link
that it printed.</p>
<form method="post">
<label for="token">Token</label>
<input id="token" name="token" type="password" autocomplete="current-password" required autofocus>
{% if refused %}<p class="status bad" role="alert">That is not the token.</p>{% endif %}
<button>Log in</button>
</form>
{% endif %}
</main>
</body>
</html>"""


def login_routes(prefix: str) -> Blueprint:
    routes = Blueprint("login", __name__)

    def page(refused: bool) -> str:
        return render_template_string(
            _PAGE, prefix=prefix, logged_in=has_token() and not refused, refused=refused
        )

    @routes.get("/login")
    def form_or_link() -> ResponseReturnValue:
        return log_in(request.args["token"]) if "token" in request.args else page(refused=False)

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
    """Only a page of ours. A browser reads `//host` and `/\\host` as another site."""
    wanted = request.args.get("next", "")
    return wanted if wanted.startswith(prefix) and re.fullmatch(r"/(?![/\\])[!-~]*", wanted) else prefix
