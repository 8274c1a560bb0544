"""Who may use a page that we serve: this machine's own programs, or whoever has the token."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from flask import Flask, Response, abort, redirect, request
from werkzeug.wrappers import Response as AnyResponse

SAFE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
COOKIE_SECONDS = 365 * 24 * 3600


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def guard(app: Flask, token: str | None, cookie: str) -> None:
    """Refuse what another site's page sends through a visitor's browser and, if there is a token, all without it."""

    def is_token(given: str | None) -> bool:
        return bool(token and given and hmac.compare_digest(given.encode(), token.encode()))

    @app.before_request
    def check() -> AnyResponse | None:
        if request.origin is not None and request.origin.partition("://")[2] != request.host:
            abort(403, "the request comes from another site")
        if token is None:  # any site can give its own name the address 127.0.0.1
            if not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
                abort(403, "ask for 127.0.0.1 or localhost")
            return None
        if request.path == "/" and is_token(request.args.get("token")):
            response = redirect("./")  # so that the token leaves the address bar
            response.set_cookie(cookie, token, COOKIE_SECONDS, httponly=True, samesite="Lax")
            return response
        bearer = request.authorization.token if request.authorization else None
        if not any(map(is_token, (request.cookies.get(cookie), bearer, request.args.get("token")))):
            abort(401, "this needs the token: open the address that was printed at the start")
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(SAFE_HEADERS)
        return response
