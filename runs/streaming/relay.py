"""Carrying notifications between processes, over Redis pub/sub. It may lose any of them.

A process tells the workers which threads its readers follow, and a worker sends a notification only
to those that follow its thread. The few that a server makes go to everyone.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from channels_redis.pubsub import RedisPubSubChannelLayer

from agentseek.core.background import start_loop
from agentseek.core.config.options import options
from agentseek.core.config.redis_url import RedisUrl
from runs.streaming.frames import Batch
from runs.streaming.hub import Notification, Topic, hub

logger = logging.getLogger("agentseek.relay")

# The pub/sub groups: for notifications, for the threads that are followed, and for stopped runs.
# Beside these, each process has a group of its own.
_EVERYONE, _FOLLOWING, _STOPPED = "everyone", "following", "stopped"
_BACKLOG = 2000
# Redis disconnects a subscriber that is sent too much. Readers fetch a larger batch themselves.
_MAX_NOTIFICATION_BYTES = 1024 * 1024
# Each process repeats all that it follows this often, so a lost message is soon made up for.
REPEAT_SECONDS = 3
_FORGOTTEN_SECONDS = 4 * REPEAT_SECONDS


class Followers:
    """Which processes follow which threads, as a worker has heard. A thread is its id's bytes."""

    def __init__(self) -> None:
        self._threads: dict[str, set[bytes]] = {}
        self._heard_at: dict[str, float] = {}
        # The threads about which something was sent in this period, and in the one before.
        self._lately: tuple[set[bytes], set[bytes]] = set(), set()
        self.start_listening()

    @property
    def are_known(self) -> bool:
        """Whether every process has had time to say what it follows."""
        return time.monotonic() - self._listening_since > 2 * REPEAT_SECONDS

    def start_listening(self) -> None:
        self._listening_since = time.monotonic()

    def hear(self, process: str, threads: Iterable[bytes], is_all: bool) -> set[bytes]:
        """Returns the process's new threads whose latest notifications it may have missed."""
        known, named = self._threads.setdefault(process, set()), set(threads)
        missed = {x for x in named - known if any(x in period for period in self._lately)}
        if is_all:
            known.clear()
        known |= named
        self._heard_at[process] = time.monotonic()
        return missed

    def of(self, thread: bytes) -> list[str]:
        self._lately[0].add(thread)
        return [process for process, threads in self._threads.items() if thread in threads]

    def next_period(self) -> None:
        self._lately = set(), self._lately[0]
        for process, heard_at in list(self._heard_at.items()):
            if time.monotonic() - heard_at > _FORGOTTEN_SECONDS:
                del self._threads[process], self._heard_at[process]


class Relay:
    def __init__(self, url: str, is_worker: bool) -> None:
        redis = RedisUrl.parse(url)
        prefix = options().celery_queue + redis.channel_suffix
        self._layer = RedisPubSubChannelLayer(hosts=[redis.channels_host()], prefix=prefix)
        self._origin = uuid4().bytes
        self._loop = asyncio.get_running_loop()
        self._outbox: deque[tuple[str, list[Any]]] = deque(maxlen=_BACKLOG)
        self._has_mail = asyncio.Event()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._followers = Followers() if is_worker else None
        # The threads that the workers know us to follow.
        self._announced: set[bytes] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._spawn("sending", self._send)
        self._listen(_STOPPED, self._receive_stopped)
        if self._followers:
            self._listen(_FOLLOWING, self._receive_following)
        else:
            self._listen_for_notifications()
        self._spawn("repeating", self._repeat)
        try:
            with (
                hub().subscribed(Topic.PUBLISHED, self._send_notifications),
                hub().subscribed(Topic.RUNS_STOPPED, self._send_stopped),
                hub().subscribed(Topic.LISTENER_ADDED, self._follow_soon),
            ):
                yield
        finally:
            with suppress(Exception):
                await asyncio.wait_for(self._send_all(), 1)
            for task in self._tasks.values():
                task.cancel()

    def _send_notifications(self, notifications: Sequence[Notification]) -> None:
        self._post(_EVERYONE, [_to_wire(one) for one in notifications])

    def _send_stopped(self, run_ids: Sequence[UUID]) -> None:
        self._post(_STOPPED, [run_id.bytes for run_id in run_ids])

    def _receive_stopped(self, items: list[bytes]) -> None:
        run_ids = [UUID(bytes=item) for item in items]
        hub().emit(Topic.RUNS_STOPPED, run_ids, skip=self._send_stopped)

    def _follow_soon(self, thread_ids: Sequence[UUID]) -> None:
        if new := [x.bytes for x in thread_ids if x.bytes not in self._announced]:
            self._announced.update(new)
            self._post(_FOLLOWING, [[self._origin.hex(), new, False]])
        # A worker has readers only once a node calls the API.
        if _EVERYONE not in self._tasks:
            self._loop.call_soon_threadsafe(self._listen_for_notifications)

    def _receive_following(self, items: list[Any]) -> None:
        assert self._followers is not None
        for process, threads, is_all in items:
            missed = self._followers.hear(process, threads, is_all)
            self._post(process, [_to_wire(Notification(UUID(bytes=x))) for x in missed])

    def _listen_for_notifications(self) -> None:
        for group in (_EVERYONE, self._origin.hex()):
            self._listen(group, lambda items: hub().deliver(map(_from_wire, items)))

    async def _repeat(self) -> None:
        while True:
            await asyncio.sleep(REPEAT_SECONDS)
            before, self._announced = self._announced, set()
            self._announced |= {listener.thread_id.bytes for listener in hub().listeners()}
            if before or self._announced:
                self._post(_FOLLOWING, [[self._origin.hex(), list(self._announced), True]])
            if self._followers:
                self._followers.next_period()

    def _spawn(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if name not in self._tasks:
            self._tasks[name] = start_loop(f"The relay of {name}", work)

    def _post(self, group: str, items: list[Any]) -> None:
        if not items:
            return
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
                if self._followers:
                    self._followers.start_listening()

    async def _send_all(self) -> None:
        mail: defaultdict[str, list[Any]] = defaultdict(list)
        for group, items in [self._outbox.popleft() for _ in range(len(self._outbox))]:
            for item in items:
                for to in self._groups_for(item[0]) if group == _EVERYONE else [group]:
                    mail[to].append(item)
        for group, items in mail.items():
            await self._layer.group_send(group, {"origin": self._origin, "items": items})

    def _groups_for(self, thread: bytes) -> list[str]:
        following = self._followers.of(thread) if self._followers else []
        return following if self._followers and self._followers.are_known else [_EVERYONE]

    def _listen(self, group: str, receive: Callable[[list[Any]], None]) -> None:
        self._spawn(group, partial(self._receive, group, receive))

    async def _receive(self, group: str, receive: Callable[[list[Any]], None]) -> None:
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
            try:
                message = await self._layer.receive(channel)
                if message["origin"] != self._origin:
                    receive(message["items"])
            except Exception as error:
                logger.warning("A message from Redis cannot be read, and is skipped: %r", error)
                await asyncio.sleep(0)


def _to_wire(notification: Notification) -> list[Any]:
    if notification.size > _MAX_NOTIFICATION_BYTES:
        notification = Notification(notification.thread_id, notification.run_id)
    thread_id, run_id, batch, has_ended, result = notification
    return [thread_id.bytes, run_id and run_id.bytes, batch and batch[2:], has_ended, result]


def _from_wire(item: list[Any]) -> Notification:
    thread, run, batch, has_ended, result = item
    thread_id, run_id = UUID(bytes=thread), run and UUID(bytes=run)
    batch = batch and Batch(thread_id, run_id, *batch)
    return Notification(thread_id, run_id, batch, has_ended, result)
