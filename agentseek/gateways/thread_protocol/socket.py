"""The thread protocol (v2) over a WebSocket: commands, subscriptions and events on one line."""

import asyncio
import re
from contextlib import aclosing
from typing import Any
from uuid import UUID, uuid4

from channels.generic.websocket import AsyncWebsocketConsumer
from starlette.types import Receive, Scope, Send

from agentseek.core.auth.access import Caller
from agentseek.core.auth.authentication import identify_again
from agentseek.core.config.project import project
from agentseek.core.encoding import dumps, parse_body
from agentseek.core.errors import RequestError
from agentseek.gateways.failures import report_failure
from agentseek.gateways.thread_protocol.commands import execute, success
from agentseek.gateways.thread_protocol.feed import thread_feed
from agentseek.gateways.thread_protocol.schemas import (
    Command,
    ProtocolError,
    Subscription,
    Unsubscription,
    parse,
    refusal,
)
from runs.api.streams import ThreadAccess

_PATH = re.compile(r"/threads/([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})/stream/events", re.I)
_MAX_SUBSCRIPTIONS = 256
# The SDKs read a close code as this plus an HTTP status, and reconnect after a 5xx.
_CLOSE_CODES = 4000


async def serve_socket(path: str, scope: Scope, receive: Receive, send: Send) -> None:
    http, match = project().http, _PATH.fullmatch(path)
    if match is None or http.disable_runs or http.disable_threads:
        await send({"type": "websocket.close"})
    else:
        await ThreadConsumer(UUID(match[1]))(dict(scope), receive, send)


class ThreadConsumer(AsyncWebsocketConsumer):
    """One reader serves all the subscriptions. The JS SDK hands each event to every subscription
    that matches it, so with a reader for each, a run's end could overtake its messages.
    """

    def __init__(self, thread_id: UUID) -> None:
        super().__init__()
        self.thread_id = thread_id
        # Each subscription's `since` is moved on as its events are sent.
        self.subscriptions: dict[str, Subscription] = {}
        self._reading: asyncio.Task[None] | None = None
        self._sending = asyncio.Lock()
        self._is_open = False

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        # Not the inherited loop: it subscribes to the layer, and takes a hop through an
        # operating-system thread for each message.
        self.scope, self.base_send = scope, send
        try:
            while (message := await receive())["type"] != "websocket.disconnect":
                if message["type"] == "websocket.connect":
                    await self.connect()
                elif self._is_open:
                    await self.websocket_receive(message)
        finally:
            if self._reading:
                self._reading.cancel()

    async def connect(self) -> None:
        try:
            self.access = ThreadAccess(await self._identify(), self._identify, self.thread_id)
            await self.access.check()
        except RequestError:
            await self.close()
        else:
            self._is_open = True
            await self.accept()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        command_id = None
        try:
            command = parse(Command, parse_body(bytes_data or (text_data or "").encode()))
            command_id = command.id
            # The caller is identified again, since a socket may outlive the token that opened it.
            self.access.caller = await self._identify()
            await self._obey(command)
        except RequestError as error:
            await self._say(dumps(refusal(command_id, error)))
        except Exception as error:
            await self._say(dumps(refusal(command_id, _unexpected(error))))

    async def _identify(self) -> Caller:
        return await identify_again(self.scope, b"", {"thread_id": self.thread_id})

    async def _obey(self, command: Command) -> None:
        if command.method == "subscription.subscribe":
            wanted, name = parse(Subscription, command.params), str(uuid4())
            if len(self.subscriptions) >= _MAX_SUBSCRIPTIONS:
                raise RequestError(f"A socket may have {_MAX_SUBSCRIPTIONS} subscriptions.")
            await self._say(dumps(success(command, {"subscription_id": name})))
            async with self._sending:
                self.subscriptions[name] = wanted
                self._read_again()
        elif command.method == "subscription.unsubscribe":
            name = parse(Unsubscription, command.params).subscription_id
            async with self._sending:
                if self.subscriptions.pop(name, None) is None:
                    raise ProtocolError("no_such_subscription", "There is no such subscription.")
            await self._say(dumps(success(command, {})))
        else:
            await self._say(dumps(await execute(self.access.caller, self.thread_id, command)))

    def _read_again(self) -> None:
        if self._reading:
            self._reading.cancel()
        since = min(wanted.since for wanted in self.subscriptions.values())
        self._reading = asyncio.create_task(self._read(since))

    async def _read(self, since: int) -> None:
        try:
            async with aclosing(thread_feed(self.access, since)) as batches:
                async for events in batches:
                    async with self._sending:
                        subscriptions = self.subscriptions.values()
                        for event in events:
                            behind = (x for x in subscriptions if x.since < event.seq)
                            if any(x.wants(event.topic, event.namespace) for x in behind):
                                await self._say(event.as_json())
                        for wanted in subscriptions if events else ():
                            wanted.since = max(wanted.since, events[-1].seq)
        except Exception as error:
            reason = error if isinstance(error, RequestError) else _unexpected(error)
            await self._say(dumps(refusal(None, reason)))
            self._is_open = False
            await self.close(_CLOSE_CODES + reason.status)

    async def _say(self, message: bytes) -> None:
        if self._is_open:
            await self.send(message.decode())


def _unexpected(error: Exception) -> ProtocolError:
    failure = ProtocolError("unknown_error", report_failure("A WebSocket", error))
    failure.status = 500
    return failure
