"""The stand-alone server's ASGI application: the admin through Django, the rest around it."""

import asyncio

from django.core.handlers.asgi import ASGIHandler
from starlette.types import Receive, Scope, Send

from agentseek.core.http.responses import for_django
from agentseek.web.application import custom_routes, from_outside
from agentseek.web.proxies import Proxies
from agentseek.web.routes import api_prefix

# Each request of the admin takes an operating-system thread and a database connection of its own.
_ADMIN_REQUESTS = 8


class Front:
    def __init__(self) -> None:
        self._api, self._custom = from_outside(), custom_routes()
        self._admin, self._admin_slots = ASGIHandler(), asyncio.Semaphore(_ADMIN_REQUESTS)
        self._admin_path = f"{api_prefix()}/admin/"
        self._proxies = Proxies()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope = self._proxies.unwrap(scope)
        if self._is_for_admin(scope):
            async with self._admin_slots:
                await self._admin(for_django(scope), receive, send)  # type: ignore[arg-type]
        else:
            await self._api(scope, receive, send)

    def _is_for_admin(self, scope: Scope) -> bool:
        is_below = scope["type"] == "http" and f"{scope['path']}/".startswith(self._admin_path)
        return is_below and not (self._custom and self._custom.claims_from_admin(scope))
