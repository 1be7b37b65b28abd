"""The stand-alone server's ASGI application: the admin through Django, the rest around it."""

import asyncio

from django.core.handlers.asgi import ASGIHandler
from starlette.types import Receive, Scope, Send

from agentseek.web.application import from_outside
from agentseek.web.routes import api_prefix

# Each takes an operating-system thread and a database connection of its own.
_ADMIN_REQUESTS = 8


class Front:
    def __init__(self) -> None:
        self._api = from_outside()
        self._admin, self._admin_slots = ASGIHandler(), asyncio.Semaphore(_ADMIN_REQUESTS)
        self._admin_path = f"{api_prefix()}/admin/"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and f"{scope['path']}/".startswith(self._admin_path):
            async with self._admin_slots:
                await self._admin(scope, receive, send)  # type: ignore[arg-type]
        else:
            await self._api(scope, receive, send)
