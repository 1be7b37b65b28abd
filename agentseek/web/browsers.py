"""Keeping web pages that were not invited from using the API: Host, Origin and CORS."""

from collections.abc import Callable
from functools import lru_cache

from django.conf import settings
from django.http.request import split_domain_port, validate_host
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from agentseek.core.auth.authentication import LOOPBACK_OR_STUDIO, trusts_studio
from agentseek.core.compat.starlette import PrivateNetworkCORS
from agentseek.core.config.custom_app import custom_app
from agentseek.core.config.file import Cors
from agentseek.core.config.project import project
from agentseek.core.errors import Forbidden, RequestError
from agentseek.core.http.addresses import api_prefix
from agentseek.core.lifetime import per_runtime
from agentseek.core.secrets import set_known
from agentseek.web.routes import find_route, refuse
from runs.feedback import tokens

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
        given = {name: getattr(cors, name) for name in Cors.model_fields}
        given["expose_headers"] = list(dict.fromkeys([*cors.expose_headers, *_EXPOSED]))
        self._cors = PrivateNetworkCORS(app, **given)
        self._for_any_page = PrivateNetworkCORS(app, ["*"], ["GET", "POST"], ["*"])
        self._app, self._allows_cookies = app, cors.allow_credentials

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        host, origin = (headers.get(name, b"").decode("latin-1") for name in (b"host", b"origin"))
        if is_feedback_url := scope["path"].startswith(api_prefix() + tokens.PATH):
            # This keeps the token out of the request's log lines, such as uvicorn's access log.
            set_known({"token": scope["path"].removeprefix(api_prefix() + tokens.PATH)})
        if not _host_check()(host):
            unknown = RequestError(f"The host {host!r} is not in ALLOWED_HOSTS.")
            return await refuse(unknown, scope, send)
        if not origin:
            return await self._app(scope, receive, send)
        if is_feedback_url and find_route(scope["path"]):
            # The token is all the right that a page needs, and no cookie adds to it.
            return await self._for_any_page(_without_cookies(scope), receive, send)
        # Behind a proxy that changes Host, only the browser can tell that the page is our own.
        if origin.partition("://")[2] != host and headers.get(b"sec-fetch-site") != b"same-origin":
            # CORS alone only hides the answer: a form's POST or a WebSocket would still get in.
            if not self._cors.is_allowed_origin(origin):
                foreign = f"Pages from {origin!r} may not call this server. See http.cors."
                return await refuse(Forbidden(foreign), scope, send)
            if not self._allows_cookies:
                scope = _without_cookies(scope)
        return await self._cors(scope, receive, send)


def _without_cookies(scope: Scope) -> Scope:
    return {**scope, "headers": [x for x in scope["headers"] if x[0] != b"cookie"]}


def _default_cors() -> Cors:
    app = custom_app()
    for middleware in app.user_middleware if app else ():
        if middleware.cls is CORSMiddleware:
            return Cors.model_construct(**middleware.kwargs)  # type: ignore[arg-type]
    # With auth, a page has nothing that any other client lacks: cookies are not let through.
    if project().auth.path and not trusts_studio():
        return Cors(allow_origins=["*"])
    return Cors(allow_origin_regex=LOOPBACK_OR_STUDIO)


@per_runtime
def _host_check() -> Callable[[str], bool]:
    loopback = [".localhost", "127.0.0.1", "[::1]"] if settings.DEBUG else []
    allowed = settings.ALLOWED_HOSTS or loopback
    return lru_cache(64)(lambda host: validate_host(split_domain_port(host)[0], allowed))
