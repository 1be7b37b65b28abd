"""The chores that every process does now and then. Each is safe to do in several at once."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from agentseek.core.db.bridge import db, is_passing
from agentseek.core.options import options
from agentseek.core.project import project
from agentseek.store.store import sweep_expired
from runs import retention
from runs.crons import firing
from runs.models import Run
from runs.recovery import Reaper, close_abandoned, forget_dead_workers
from runs.streaming import log
from runs.streaming.poll import poll_watches
from runs.webhooks import outbox
from runs.webhooks.sending import Sender

logger = logging.getLogger("agentseek.sweeper")

T = TypeVar("T")

_BATCH = 200


@dataclass(frozen=True)
class Chore:
    name: str
    seconds: float
    work: Callable[[], Awaitable[object]]
    # Setting it cuts the pause short.
    alarm: asyncio.Event = field(default_factory=asyncio.Event)

    async def repeat(self) -> None:
        is_failing = False
        while True:
            self.alarm.clear()
            try:
                await self.work()
                is_failing = False
            except Exception as error:
                if not (is_failing and is_passing(error)):
                    _report(self.name, error)
                is_failing = True
            with suppress(TimeoutError):
                # On the same beat as the others: waking costs an idle process more than a query.
                async with asyncio.timeout(self.seconds - time.monotonic() % self.seconds):
                    await self.alarm.wait()


class Errands(Chore, Generic[T]):
    """A chore that gives each row a task of its own, so that a slow one delays no other.

    `take` is synchronous. It is told which rows are in hand, skips those and limits their number.
    """

    def __init__(
        self,
        name: str,
        seconds: float,
        take: Callable[[Collection[T]], list[T]],
        handle: Callable[[T], Awaitable[None]],
    ) -> None:
        super().__init__(name, seconds, self._hand_out)
        self._take, self._handle = take, handle
        self._tasks: dict[T, asyncio.Task[None]] = {}

    async def repeat(self) -> None:
        try:
            await super().repeat()
        finally:
            for task in self._tasks.values():
                task.cancel()

    async def _hand_out(self) -> None:
        for row in await db(self._take, list(self._tasks)):
            self._tasks[row] = asyncio.create_task(self._errand(row))

    async def _errand(self, row: T) -> None:
        try:
            await self._handle(row)
        except Exception as error:
            _report(self.name, error)
        else:
            # Its place is free, and a backlog must not move at one handful a tick.
            self.alarm.set()
        finally:
            del self._tasks[row]


def chores() -> list[Chore]:
    """Call it on the event loop. Raises ConfigError if the `webhooks` block cannot be obeyed."""
    tick, config = options().tick_seconds, project()
    ttl = config.checkpointer.ttl
    found = [
        Chore("Recovering runs", tick, partial(db, Reaper().reap)),
        Chore("Ending abandoned runs", tick * 2, partial(close_abandoned, Run.objects.all())),
        Chore("Polling for streams", tick, poll_watches),
        Errands("Firing crons", tick, firing.take_due, firing.fire),
        Chore("Expiring event logs", tick * 5, _expire_logs),
        Chore("Expiring threads", ttl.sweep_interval_minutes * 60, retention.sweep_threads),
        Chore("Purging webhook deliveries", tick * 30, partial(in_batches, outbox.purge)),
        Chore("Forgetting dead workers", 600, partial(db, forget_dead_workers)),
    ]
    if not config.http.disable_webhooks:
        deliver = partial(outbox.deliver, Sender(config))
        found.append(courier := Errands("Delivering webhooks", tick, outbox.claim, deliver))
        outbox.wake = partial(asyncio.get_running_loop().call_soon_threadsafe, courier.alarm.set)
    if minutes := config.store.ttl.sweep_interval_minutes:
        found.append(
            Chore("Expiring store items", minutes * 60, partial(in_batches, sweep_expired))
        )
    return found


async def in_batches(sweep: Callable[[int], int]) -> None:
    """Small transactions, so that no run waits long behind one."""
    while await db(sweep, _BATCH) == _BATCH:
        pass


async def _expire_logs() -> None:
    await in_batches(log.expire)
    await in_batches(retention.discard_threads)


def _report(name: str, error: Exception) -> None:
    if is_passing(error):
        logger.warning("%s waits for the database: %s", name, error)
    else:
        logger.error("%s failed", name, exc_info=error)
