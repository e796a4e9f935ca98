"""Who may ask: holders of the token, from our own pages or from a program, with a small body."""

import hashlib
import hmac
import os
import secrets
from pathlib import Path

from jinja2 import Template
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.text import encodable

MAX_BODY_BYTES = 1 << 20
LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PAGES = ("/", "/viewer.html", "/docs", "/docs/")
_ENTRY_PAGE, _COOKIE_SECONDS = Path(__file__).with_name("entry.html"), 90 * 24 * 3600
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "worker-src blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def kept_token(path: Path) -> str:
    """The same after a restart, so that open pages and bookmarks go on working. Only its owner can read the file."""
    try:
        if not (path.exists() and path.stat().st_size):
            with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(secrets.token_hex(24))
        return path.read_text("utf-8").strip()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}; delete it to get a new token") from error


class Guard:
    def __init__(self, app: ASGIApp, token: str, loopback_only: bool) -> None:
        self._app, self._token, self._loopback_only = app, token, loopback_only
        # Cookies go to every port of a host, so each service needs a name of its own.
        self._cookie = "wsi-pipeline-" + hashlib.sha256(token.encode()).hexdigest()[:8]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._intercept(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        path, headers = request.scope["path"], request.headers
        if path == "/health" and request.method == "GET":
            return None
        if self._loopback_only and request.url.hostname not in LOOPBACK:
            return _refusal(403, "this service answers only to localhost; open the link that it printed")
        if _is_from_another_site(request):
            return _refusal(403, "requests from other sites are refused; open the service in a tab of its own")
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        in_link = self._is_token(request.query_params.get("token", ""))
        in_header = scheme.lower() in ("bearer", "token") and self._is_token(bearer)
        if not (in_link or in_header or self._is_token(request.cookies.get(self._cookie, ""))):
            if request.method == "GET" and "text/html" in headers.get("accept", ""):
                return _entry_page(request)
            advice = "open the link that `wsi-pipeline serve` printed, or send its token as a bearer header"
            return _refusal(401, advice, {"WWW-Authenticate": "Bearer"})
        if "transfer-encoding" in headers:
            return _refusal(411, "a body needs a Content-Length")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return _refusal(413, f"a body may hold at most {MAX_BODY_BYTES >> 20} MiB")
        if in_link and path in _PAGES:  # the token leaves the address bar
            rest = request.url.remove_query_params("token").query
            response = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
            is_secure = request.url.scheme == "https"
            response.set_cookie(self._cookie, self._token, _COOKIE_SECONDS, httponly=True, secure=is_secure)
            return response
        return None

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(encodable(given).encode(), self._token.encode())


def _is_from_another_site(request: Request) -> bool:
    """Another port of this host counts too, though the browser sends it our cookie. A plain link may be followed."""
    headers = request.headers
    if "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
        return True
    is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link


def _entry_page(request: Request) -> Response:
    """Asks a person for the token, and then leads on to where the bookmark pointed."""
    kept = [(name, value) for name, value in request.query_params.multi_items() if name != "token"]
    page = Template(_ENTRY_PAGE.read_text("utf-8"), autoescape=True).render(
        action=request.url.path if request.url.path in _PAGES else "/",
        kept=kept,
        was_wrong="token" in request.query_params,
    )
    return HTMLResponse(page, 401, {"WWW-Authenticate": "Bearer"})


def _refusal(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)
