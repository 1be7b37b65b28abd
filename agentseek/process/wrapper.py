"""The wrapper around a host's ASGI application. It answers the API, and starts the runtime."""

import asyncio
import logging
import math
import sys
import time
from contextvars import Context

from django.urls import NoReverseMatch, Resolver404, resolve
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentseek.core.errors import ConfigError, RequestError
from agentseek.core.http.addresses import api_prefix
from agentseek.core.http.responses import for_django
from agentseek.gateways.ui.routes import prepare_ui
from agentseek.process.runtime import Runtime
from agentseek.web.application import custom_routes, from_outside
from agentseek.web.bodies import BodyLimit
from agentseek.web.routes import find_route, refuse

logger = logging.getLogger("agentseek")

# Where `serve` puts its own runtime in a request's scope.
RUNTIME_KEY = "agentseek.runtime"
_RETRY_SECONDS = 2


class Wrapper:
    def __init__(self, site: ASGIApp) -> None:
        self._site, self._life = site, _Life()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(scope, receive, send)
        runtime = scope.get(RUNTIME_KEY, self._life.runtime)
        if not runtime.is_running:
            self._life.begin()
        path = scope.get("path", "").removeprefix(scope.get("root_path", "").rstrip("/"))
        if _is_below_prefix(path):
            ours = {**scope, "path": path}
            is_running = runtime.is_running or await self._life.has_begun()
            custom = custom_routes() if is_running else None
            if (custom and custom.has_route(ours)) or _is_api_route(ours):
                return await (from_outside() if is_running else _not_started)(ours, receive, send)
        # `serve` receives no larger body for any page. Another server has its own rules.
        site = BodyLimit(self._site) if RUNTIME_KEY in scope else self._site
        return await site(for_django(scope), receive, send)

    async def _lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        heard: list[str] = []

        async def obey() -> Message:
            message = await receive()
            heard.append(message["type"])
            if message["type"] == "lifespan.startup":
                self._life.begin()
                await self._life.has_begun()
            else:
                await self._life.end()
                await asyncio.to_thread(self._life.runtime.close)
            return message

        try:
            await self._site(scope, obey, send)
        except Exception:
            # Django and Channels raise at once: they have no lifespan.
            if heard:
                raise
        if not heard:
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await obey())['type']}.complete"})


def _is_below_prefix(path: str) -> bool:
    try:
        return f"{path}/".startswith(f"{api_prefix()}/")
    except NoReverseMatch:
        return False


def _is_api_route(scope: Scope) -> bool:
    if scope["type"] != "http":
        return find_route(scope["path"]) is not None
    try:
        # The host's URLconf decides, so its own pages may share the prefix.
        return "agentseek" in resolve(scope["path"]).app_names
    except Resolver404:
        return False


async def _not_started(scope: Scope, receive: Receive, send: Send) -> None:
    """A fault of ours, such as a missing migration, does not take the host's pages down."""
    failure = RequestError("AgentSeek could not start. See the server's log.", status=503)
    await refuse(failure, scope, send)


class _Life:
    """The runtime's time on the server's event loop. A start that failed is tried again."""

    def __init__(self) -> None:
        self.runtime = Runtime(serves=True)
        self._task: asyncio.Task[None] | None = None
        self._failed_at = -math.inf
        self._is_settled, self._is_ending = asyncio.Event(), asyncio.Event()

    def begin(self) -> None:
        is_over = self._task is None or self._task.done()
        if is_over and time.monotonic() - self._failed_at > _RETRY_SECONDS:
            self._is_settled.clear()
            self._task = asyncio.create_task(self._live(), context=Context())

    async def has_begun(self) -> bool:
        await self._is_settled.wait()
        return self.runtime.is_running

    async def end(self) -> None:
        self._is_ending.set()
        if self._task:
            await self._task

    async def _live(self) -> None:
        try:
            await asyncio.to_thread(self.runtime.open, False)
            await asyncio.to_thread(prepare_ui)
            async with self.runtime.running():
                self._end_before_daphne_does()
                self._is_settled.set()
                await self._is_ending.wait()
        except Exception as error:
            what = "stop" if self.runtime.is_running else "start"
            trace = not isinstance(error, ConfigError)
            logger.error("AgentSeek could not %s: %s", what, error, exc_info=trace)
            self._failed_at = time.monotonic()
        finally:
            self._is_settled.set()

    def _end_before_daphne_does(self) -> None:
        """Daphne sends no lifespan events."""
        reactor = sys.modules.get("twisted.internet.reactor")
        if reactor and reactor.running:
            from twisted.internet.defer import Deferred

            def drain() -> "Deferred[None]":
                return Deferred.fromFuture(asyncio.ensure_future(self.end()))

            reactor.addSystemEventTrigger("before", "shutdown", drain)
            reactor.addSystemEventTrigger("after", "shutdown", self.runtime.close)
