"""The API and the custom routes as one ASGI application, with its door for each kind of caller."""

import asyncio
from typing import cast

from django.core.handlers.asgi import ASGIHandler
from starlette.types import ASGIApp, Receive, Scope, Send

from agentseek.core.auth.authentication import chosen_headers
from agentseek.core.config.custom_app import custom_app
from agentseek.core.config.project import project
from agentseek.core.http.addresses import api_prefix
from agentseek.core.http.responses import for_django
from agentseek.core.lifetime import per_runtime
from agentseek.core.logs import log_context
from agentseek.web.bodies import BodyLimit
from agentseek.web.browsers import BrowserGuard
from agentseek.web.custom import CustomRoutes
from agentseek.web.proxies import Proxies
from agentseek.web.routes import serve_routes

# Each request of the admin takes an operating-system thread and a database connection of its own.
_ADMIN_REQUESTS = 8


@per_runtime
def custom_routes() -> CustomRoutes | None:
    app = custom_app()
    return CustomRoutes(app) if app else None


@per_runtime
def from_outside() -> ASGIApp:
    # The limit is inside the guard, or a browser would hide the 413 from its page.
    guarded = BrowserGuard(BodyLimit(custom_routes() or serve_routes))
    logged = project().http.logging_headers

    async def logging_headers(scope: Scope, receive: Receive, send: Send) -> None:
        headers = chosen_headers(scope, logged)
        log_context.set({name: repr(value) for name, value in headers.items()})
        await guarded(scope, receive, send)

    return logging_headers if logged.includes else guarded


async def from_inside(scope: Scope, receive: Receive, send: Send) -> None:
    """For `agentseek.core.http.loopback`, whose paths lack the prefix."""
    if not api_prefix.cache_info().currsize:
        # A worker imports the routes only now, which would stall its graphs.
        await asyncio.to_thread(api_prefix)
    app = BodyLimit(custom_routes() or serve_routes)
    await app({**scope, "path": api_prefix() + scope["path"]}, receive, send)


class Front:
    """The stand-alone server's application: the admin through Django, the rest around it."""

    def __init__(self) -> None:
        self._api, self._custom = from_outside(), custom_routes()
        self._admin = BodyLimit(cast(ASGIApp, ASGIHandler()))
        self._admin_slots = asyncio.Semaphore(_ADMIN_REQUESTS)
        self._admin_path = f"{api_prefix()}/admin/"
        self._proxies = Proxies()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope = self._proxies.unwrap(scope)
        if self._is_for_admin(scope):
            async with self._admin_slots:
                await self._admin(for_django(scope), receive, send)
        else:
            await self._api(scope, receive, send)

    def _is_for_admin(self, scope: Scope) -> bool:
        is_below = scope["type"] == "http" and f"{scope['path']}/".startswith(self._admin_path)
        return is_below and not (self._custom and self._custom.claims_from_admin(scope))
