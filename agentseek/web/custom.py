"""The API inside the project's own app: behind its middleware, and after its routes."""

from starlette.applications import Starlette
from starlette.authentication import AuthCredentials
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentseek.core.auth.access import run_caller
from agentseek.core.auth.authentication import CALLER_KEY, FROM_OUTSIDE_KEY, identify
from agentseek.core.config.custom_app import lifespan_state
from agentseek.core.config.project import project
from agentseek.core.db.thread_pools import own_connections
from agentseek.core.errors import RequestError
from agentseek.core.http.addresses import SITE_ROOT_KEY, api_prefix
from agentseek.core.scopes import setting
from agentseek.web.routes import find_route, is_guarded, read_body, refuse, serve_routes


class CustomRoutes:
    def __init__(self, app: Starlette) -> None:
        http = project().http
        self._app, self._guards_own = app, http.enable_custom_route_auth
        self._is_auth_first = http.middleware_order == "auth_first"
        self._reserved: set[str | None] = {"/ok"}
        if not http.disable_meta:
            # FastAPI adds these two pages by itself. Our own two describe its routes too.
            self._reserved |= {getattr(app, name, None) for name in ("openapi_url", "docs_url")}
        self._own_routes, app.router.middleware_stack = app.router.middleware_stack, self._route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not f"{scope['path']}/".startswith(f"{api_prefix()}/"):
            return await serve_routes(scope, receive, send)
        scope = _mounted(scope)
        async with own_connections():
            if self._is_auth_first and self._needs_credentials(scope):
                return await _authenticated(self._app, scope, receive, send)
            return await self._app(scope, receive, send)

    def has_route(self, scope: Scope) -> bool:
        return self._best_match(_mounted(scope)) is not Match.NONE

    def claims_from_admin(self, scope: Scope) -> bool:
        """Whether a route names this address. A catch-all, such as a mount at /, does not."""
        prefix, asked = api_prefix(), _mounted(scope)
        elsewhere = {**asked, "path": scope["path"].replace(f"{prefix}/admin", f"{prefix}/-", 1)}
        return any(
            route.matches(dict(asked))[0] is Match.FULL
            and route.matches(dict(elsewhere))[0] is not Match.FULL
            for route in self._app.routes
        )

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Stands in for the app's router, which its middleware calls."""
        if self._is_for_api(scope):
            await serve_routes(scope, receive, send)
        elif self._guards_own:
            await _authenticated(self._own_routes, scope, receive, send)
        else:
            await self._own_routes(scope, receive, send)

    def _is_for_api(self, scope: Scope) -> bool:
        if scope["type"] == "lifespan" or find_route(scope["path"]) is None:
            return False
        is_reserved = scope["path"].removeprefix(api_prefix()) in self._reserved
        return is_reserved or self._best_match(scope) is not Match.FULL

    def _needs_credentials(self, scope: Scope) -> bool:
        return is_guarded(scope) if self._is_for_api(scope) else self._guards_own

    def _best_match(self, scope: Scope) -> Match:
        matches = (route.matches(dict(scope))[0] for route in self._app.routes)
        return max(matches, key=lambda match: match.value, default=Match.NONE)


def _mounted(scope: Scope) -> Scope:
    roots = {SITE_ROOT_KEY: scope.get("root_path", ""), "root_path": api_prefix()}
    return {**scope, **roots, "state": lifespan_state | scope.get("state", {})}


async def _authenticated(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """The app finds the user in `request.user`, and its `get_client()` acts as that user."""
    unread: list[Message] = []
    try:
        body: bytes | None = b""
        if scope["type"] == "http" and CALLER_KEY not in scope:
            body = await read_body(receive)
            unread.append({"type": "http.request", "body": body})
        if body is None:
            return None
        match = find_route(scope["path"])
        caller = await identify(scope, body, match.kwargs if match else {})
    except RequestError as error:
        return await refuse(error, scope, send)

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    scope.setdefault(FROM_OUTSIDE_KEY, CALLER_KEY not in scope)
    scope[CALLER_KEY] = caller
    if caller.user:
        scope.update(user=caller.user, auth=AuthCredentials(caller.user.permissions))
    with setting(run_caller, caller):
        return await app(scope, replay, send)
