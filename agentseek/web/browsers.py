"""Keeping web pages that were not invited from using the API: Host, Origin and CORS."""

from functools import lru_cache

from django.conf import settings
from django.http.request import split_domain_port, validate_host
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from agentseek.core.config import Cors
from agentseek.core.errors import Forbidden, RequestError
from agentseek.core.http import reply_error
from agentseek.core.project import project
from agentseek.web.routes import send_response

_LOOPBACK_OR_STUDIO = (
    r"https?://(([\w-]+\.)*localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"
    r"|https://([a-z]+\.)?smith\.langchain\.com"
)
# The SDKs cannot find a run, reconnect or page without these.
_EXPOSED = (
    "content-location",
    "location",
    "x-pagination-total",
    "x-pagination-next",
    "retry-after",
)


class BrowserGuard:
    def __init__(self, app: ASGIApp) -> None:
        cors = project().http.cors or _default_cors()
        self._cors = CORSMiddleware(
            app,
            allow_origins=cors.allow_origins,
            allow_origin_regex=cors.allow_origin_regex,
            allow_methods=cors.allow_methods,
            allow_headers=cors.allow_headers,
            allow_credentials=cors.allow_credentials,
            allow_private_network=True,
            expose_headers=list(dict.fromkeys([*cors.expose_headers, *_EXPOSED])),
            max_age=cors.max_age,
        )
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        host, origin = (headers.get(name, b"").decode("latin-1") for name in (b"host", b"origin"))
        if not _is_our_host(host):
            refusal = RequestError(f"The host {host!r} is not in ALLOWED_HOSTS.")
        # CORS alone only hides the answer: a form's POST would still start a run.
        elif origin and not self._cors.is_allowed_origin(origin) and not _is_same(origin, host):
            refusal = Forbidden(f"Pages from {origin!r} may not call this server. See http.cors.")
        else:
            return await (self._cors if origin else self._app)(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        return await send_response(reply_error(refusal), send)


def _default_cors() -> Cors:
    """With auth, a page has nothing that any other client lacks: cookies are not let through."""
    if project().auth.path:
        return Cors(allow_origins=["*"])
    return Cors(allow_origin_regex=_LOOPBACK_OR_STUDIO)


@lru_cache(maxsize=64)
def _is_our_host(host: str) -> bool:
    loopback = [".localhost", "127.0.0.1", "[::1]"] if settings.DEBUG else []
    return validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS or loopback)


def _is_same(origin: str, host: str) -> bool:
    return origin.partition("://")[2] == host
