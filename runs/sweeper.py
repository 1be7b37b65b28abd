"""The chores that every process does now and then. Each is safe to do in several at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from django.db.models import Exists, OuterRef
from django.utils import timezone

from agentseek.core.db.bridge import db, is_passing
from agentseek.core.options import options
from agentseek.core.project import project
from agentseek.store.store import sweep_expired
from runs import stopping
from runs.models import Run
from runs.recovery import Reaper, close_abandoned, forget_dead_workers
from runs.streaming import log
from runs.streaming.poll import poll_watches
from threads.models import Thread

logger = logging.getLogger("agentseek.sweeper")

_BATCH = 200


@dataclass(frozen=True)
class Chore:
    name: str
    seconds: float
    work: Callable[[], Awaitable[object]]

    async def repeat(self) -> None:
        is_failing = False
        while True:
            try:
                await self.work()
                is_failing = False
            except Exception as error:
                if not is_passing(error):
                    logger.exception("%s failed", self.name)
                elif not is_failing:
                    logger.warning("%s waits for the database: %s", self.name, error)
                is_failing = True
            await asyncio.sleep(self.seconds)


def chores() -> list[Chore]:
    tick = options().tick_seconds
    found = [
        Chore("Recovering runs", tick, partial(_recover, Reaper())),
        Chore("Polling for streams", tick, poll_watches),
        Chore("Expiring event logs", tick * 5, _expire_logs),
        Chore("Forgetting dead workers", 600, partial(db, forget_dead_workers)),
    ]
    if minutes := project().store.ttl.sweep_interval_minutes:
        found.append(
            Chore("Expiring store items", minutes * 60, partial(in_batches, sweep_expired))
        )
    return found


async def in_batches(sweep: Callable[[int], int]) -> None:
    """Small transactions, so that no run waits long behind one."""
    while await db(sweep, _BATCH) == _BATCH:
        pass


async def _recover(reaper: Reaper) -> None:
    await db(reaper.reap)
    await close_abandoned()


async def _expire_logs() -> None:
    await in_batches(log.expire)
    await in_batches(_discard_threads)


def _discard_threads(limit: int) -> int:
    """The threads of stateless runs, once nobody can be reading their logs."""
    now = timezone.now()
    being_read = Run.objects.filter(log_expires_at__gt=now)
    due = Thread.objects.filter(discard_at__lte=now).exclude(
        Exists(being_read.filter(thread=OuterRef("pk")))
    )
    ids = list(due.values_list("pk", flat=True)[:limit])
    return stopping.delete_threads(Thread.objects.filter(pk__in=ids)) if ids else 0
