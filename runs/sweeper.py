"""The chores that every process does now and then. Each is safe to do in several at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Generic, TypeVar

from agentseek.core.beats import until_beat
from agentseek.core.db.bridge import db, is_passing
from agentseek.core.options import options
from agentseek.core.project import project
from agentseek.store.store import sweep_expired
from runs import retention
from runs.crons import firing
from runs.crons.models import Cron
from runs.lookout import Cue, Lookout
from runs.models import Run
from runs.recovery import Reaper, close_abandoned, forget_dead_workers
from runs.streaming import log
from runs.streaming.poll import poll_watches
from runs.webhooks import outbox
from runs.webhooks.models import Delivery
from runs.webhooks.sending import Sender

logger = logging.getLogger("agentseek.sweeper")

T = TypeVar("T")

_BATCH = 200


@dataclass(frozen=True)
class Chore:
    name: str
    seconds: float
    work: Callable[[], Awaitable[object]]
    # With any, it skips each turn at which none of them has a row.
    cues: Sequence[Cue] = ()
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
                async with asyncio.timeout(None if self.cues else until_beat(self.seconds)):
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
        cue: Cue,
    ) -> None:
        super().__init__(name, seconds, self._hand_out, [cue])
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


def chores(*more: Chore) -> list[Chore]:
    """Call it on the event loop. Raises ConfigError if the `webhooks` block cannot be obeyed."""
    tick, config, reaper = options().tick_seconds, project(), Reaper()
    ttl, close = config.checkpointer.ttl, partial(close_abandoned, Run.objects.all())
    found = [
        *more,
        Chore("Recovering runs", tick, partial(db, reaper.reap), reaper.cues()),
        Chore("Ending abandoned runs", tick * 2, close, [lambda _: Run.objects.abandoned()]),
        Chore("Polling for streams", tick, poll_watches),
        Errands("Firing crons", tick, firing.take_due, firing.fire, Cron.objects.due),
        Chore("Expiring event logs", tick * 5, _expire_logs, [log.expired, retention.discarded]),
        Chore("Expiring threads", ttl.sweep_interval_minutes * 60, retention.sweep_threads),
        Chore("Purging webhook deliveries", tick * 30, partial(in_batches, outbox.purge)),
        Chore("Forgetting dead workers", 600, partial(db, forget_dead_workers)),
    ]
    if not config.http.disable_webhooks:
        deliver = partial(outbox.deliver, Sender(config))
        courier = Errands("Delivering webhooks", tick, outbox.claim, deliver, Delivery.objects.due)
        outbox.wake = partial(asyncio.get_running_loop().call_soon_threadsafe, courier.alarm.set)
        found.append(courier)
    if minutes := config.store.ttl.sweep_interval_minutes:
        found.append(
            Chore("Expiring store items", minutes * 60, partial(in_batches, sweep_expired))
        )
    return [*found, _calling(found, tick)]


def _calling(others: Sequence[Chore], tick: float) -> Chore:
    """The chore that wakes those with cues."""
    lookout, turns = Lookout([cue for chore in others for cue in chore.cues]), count()

    async def call() -> None:
        seen, turn = await db(lookout.look), next(turns)
        for chore in others:
            if seen.intersection(chore.cues) and turn % round(chore.seconds / tick) == 0:
                chore.alarm.set()

    return Chore("Looking for work", tick, call)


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
