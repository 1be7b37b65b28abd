"""Carrying notices between processes over the Channels pub/sub layer. It may lose any of them."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID, uuid4

from channels_redis.pubsub import RedisPubSubChannelLayer

from agentseek.core.options import options
from runs.streaming.frames import Batch
from runs.streaming.hub import Notice, hub

logger = logging.getLogger("agentseek.relay")

_NOTICES, _ALERTS = "notices", "alerts"
_BACKLOG = 2000
# Redis disconnects a subscriber that is sent too much. Readers fetch a larger batch themselves.
_MAX_NOTICE_BYTES = 1024 * 1024


class Relay:
    def __init__(self, url: str) -> None:
        # Pub/sub ignores Redis's database number, by which deployments expect to be kept apart.
        prefix = f"{options().celery_queue}{urlsplit(url).path}"
        self._layer = RedisPubSubChannelLayer(hosts=[url], prefix=prefix)
        self._origin = uuid4().bytes
        self._loop = asyncio.get_running_loop()
        self._outbox: deque[tuple[str, list[Any]]] = deque(maxlen=_BACKLOG)
        self._has_mail = asyncio.Event()
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def start(self, serves_streams: bool) -> None:
        hub.on_publish = lambda notices: self._post(_NOTICES, [_to_wire(x) for x in notices])
        hub.on_alert = lambda run_ids: self._post(_ALERTS, [run_id.bytes for run_id in run_ids])
        self._spawn("sending", self._send)
        self._spawn(_ALERTS, lambda: self._listen(_ALERTS, _alerted))
        # A worker has readers only if a node calls the API, so it spares itself the traffic.
        hub.on_watch = self._listen_for_notices
        if serves_streams:
            self._listen_for_notices()

    async def stop(self) -> None:
        hub.on_publish = hub.on_alert = hub.on_watch = None
        with suppress(Exception):
            await asyncio.wait_for(self._send_all(), 1)
        for task in self._tasks.values():
            task.cancel()

    def _listen_for_notices(self) -> None:
        hub.on_watch = None
        listen = lambda: self._listen(_NOTICES, _noticed)  # noqa: E731
        self._loop.call_soon_threadsafe(self._spawn, _NOTICES, listen)

    def _spawn(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if name not in self._tasks:
            self._tasks[name] = self._loop.create_task(work(), context=Context())

    def _post(self, group: str, items: list[Any]) -> None:
        self._outbox.append((group, items))
        self._loop.call_soon_threadsafe(self._has_mail.set)

    async def _send(self) -> None:
        while await self._has_mail.wait():
            self._has_mail.clear()
            try:
                await self._send_all()
            except Exception as error:
                logger.warning("Redis is unavailable, so streams poll the database: %s", error)
                await asyncio.sleep(1)
                self._outbox.clear()

    async def _send_all(self) -> None:
        mail = [self._outbox.popleft() for _ in range(len(self._outbox))]
        for group in (_ALERTS, _NOTICES):
            if items := [item for to, some in mail if to == group for item in some]:
                await self._layer.group_send(group, {"origin": self._origin, "items": items})

    async def _listen(self, group: str, receive: Callable[[list[Any]], None]) -> None:
        while True:
            try:
                channel = await self._layer.new_channel()
                await self._layer.group_add(group, channel)
                break
            except Exception as error:
                logger.debug("Subscribing failed: %s", error)
                await asyncio.sleep(1)
        # From here on the layer subscribes again by itself whenever Redis comes back.
        while True:
            message = await self._layer.receive(channel)
            if message["origin"] != self._origin:
                receive(message["items"])


def _alerted(items: list[bytes]) -> None:
    if hub.check_runs:
        hub.check_runs([UUID(bytes=item) for item in items])


def _noticed(items: list[Any]) -> None:
    hub.deliver(map(_from_wire, items))


def _to_wire(notice: Notice) -> list[Any]:
    if notice.size > _MAX_NOTICE_BYTES:
        notice = Notice(notice.thread_id, notice.run_id)
    thread_id, run_id, batch, has_ended, result = notice
    return [thread_id.bytes, run_id and run_id.bytes, batch and batch[2:], has_ended, result]


def _from_wire(item: list[Any]) -> Notice:
    thread, run, batch, has_ended, result = item
    thread_id, run_id = UUID(bytes=thread), run and UUID(bytes=run)
    return Notice(thread_id, run_id, batch and Batch(thread_id, run_id, *batch), has_ended, result)
