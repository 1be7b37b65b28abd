"""Executing what is queued, as a worker would."""

import asyncio
from contextvars import Context
from typing import Any
from uuid import UUID

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.db.bridge import db
from agentseek.core.db.writer import writer
from agentseek.host import python_api
from agentseek.testing.crashes import crash_handlers
from agentseek.testing.inside import inside_the_test
from runs.lifecycle.claim import Claim, Claimed
from runs.lifecycle.orphans import finish_orphans
from runs.lifecycle.scheduling import Scheduler
from runs.models import Run
from runs.waits.models import Wait
from runs.waits.waking import try_to_wake
from runs.webhooks.receivers import deliver_all_due
from runs.worker.attempt import Attempt
from threads.models import Thread

# A node may wait for a run that it has started, so the queue is watched while runs go on.
_LOOK_SECONDS = 0.05


def run_queued() -> list[Run]:
    """Execute each run that is due, and those that it, its signals or its waits queue.

    Returns them as they are now, oldest first. A run that fails raises nothing: look at its status.
    """
    executed = inside_the_test(empty_the_queue)
    return list(Run.objects.filter(pk__in=executed).order_by("created_at"))


def send_event(thread: Thread | UUID, name: str, data: Any = None) -> list[Run]:
    """`agentseek.send_event`, and then `run_queued`."""
    python_api.send_event(thread, name, data)
    return run_queued()


async def empty_the_queue() -> set[UUID]:
    executed: set[UUID] = set()
    running: set[asyncio.Task[None]] = set()
    while True:
        if not running:
            await finish_orphans(Run.objects.all())
            await asyncio.wrap_future(deliver_all_due())
        else:
            # A node may be waiting for what a receiver does.
            deliver_all_due()
        await db(_wake_threads)
        for claim in await db(_claims, max(options().n_workers - len(running), 0)):
            claimed: Claimed | None = await writer().write(claim)
            if claimed:
                attempt = Attempt(claimed)
                attempt.config["callbacks"] = [*crash_handlers(attempt.lease)]
                running.add(asyncio.create_task(attempt.execute(), context=Context()))
                executed.add(claim.run_id)
        if not running:
            return executed
        ended, running = await asyncio.wait(
            running, timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
        await asyncio.gather(*ended)


def _wake_threads() -> None:
    for thread_id in dict.fromkeys(Wait.objects.due(clock.now()).values_list("thread", flat=True)):
        try_to_wake(thread_id)


def _claims(room: int) -> list[Claim]:
    scheduler = Scheduler()
    suspects = [Claim(*x, "test", is_suspect=True) for x, _ in scheduler.waiting_suspects()]
    # A run that another waits for needs no room.
    lent = Run.objects.claimable().with_a_lent_place().values_list("pk", "tenant")
    return suspects + [Claim(*choice, "test") for choice in (*lent, *scheduler.next_runs(room))]
