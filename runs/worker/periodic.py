"""The tasks that every process does now and then. Each is safe to do in several at once."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from django.db.models import Exists, QuerySet
from django.db.models.functions import Now
from django.db.models.sql import Query

from agentseek.core import clock
from agentseek.core.background import start_loop, until_next_tick
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db import sql
from agentseek.core.db.bridge import db
from agentseek.core.db.failures import is_transient
from agentseek.core.http.loopback import Loopback
from agentseek.store.cache import sweep_cache
from agentseek.store.store import project_reindexer, sweep_expired
from runs import retention
from runs.comparison import totals
from runs.crons import firing
from runs.crons.models import Cron
from runs.feedback import discarded, tokens
from runs.idempotency.keys import expire_keys
from runs.lifecycle.deletion import expire_logs
from runs.lifecycle.enqueue import start_runs_from_the_future
from runs.lifecycle.kept_users import expire_kept_users
from runs.lifecycle.orphans import finish_orphans
from runs.limits import tenants
from runs.models import Run, Worker
from runs.prompts import deletion as prompts
from runs.streaming import log
from runs.streaming.hub import Topic, hub
from runs.tracing import history, ledger
from runs.waits import waking
from runs.waits.models import Wait
from runs.webhooks import outbox, project_webhook, receivers
from runs.webhooks.models import Delivery
from runs.webhooks.sender import Sender
from runs.worker.executor import Executor
from runs.worker.poll import poll_for_listeners
from runs.worker.reaper import Reaper, forget_dead_workers, lapsed_runs

logger = logging.getLogger("agentseek.sweeper")

T = TypeVar("T")

_BATCH = 200


class PeriodicTask:
    def __init__(self, name: str, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        self.name, self._seconds, self._work = name, seconds, work
        self._loop, self._is_due = asyncio.get_running_loop(), asyncio.Event()

    def wake(self, _: object = None) -> None:
        """Cut the pause short. Any operating-system thread may call it."""
        self._loop.call_soon_threadsafe(self._is_due.set)

    async def repeat(self) -> None:
        is_failing = False
        while True:
            self._is_due.clear()
            try:
                await self._work()
                is_failing = False
            except Exception as error:
                # An outage is reported once, and not at every turn.
                if not (is_failing and is_transient(error)):
                    _report(self.name, error)
                is_failing = True
            with suppress(TimeoutError):
                async with asyncio.timeout(until_next_tick(self._seconds)):
                    await self._is_due.wait()


class RowPoller(PeriodicTask, Generic[T]):
    """Handles each row that is due in a task of its own, so that a slow one delays no other.

    `take` is synchronous. It is given the rows that are being handled, skips those, and limits
    their number.
    """

    def __init__(
        self,
        name: str,
        seconds: float,
        take: Callable[[Collection[T]], list[T]],
        handle: Callable[[T], Awaitable[None]],
    ) -> None:
        super().__init__(name, seconds, self._poll)
        self._take, self._handle = take, handle
        self._tasks: dict[T, asyncio.Task[None]] = {}

    async def repeat(self) -> None:
        try:
            await super().repeat()
        finally:
            for task in self._tasks.values():
                task.cancel()

    async def _poll(self) -> None:
        for row in await db(self._take, list(self._tasks)):
            self._tasks[row] = asyncio.create_task(self._handle_one(row))

    async def _handle_one(self, row: T) -> None:
        try:
            await self._handle(row)
        except Exception as error:
            _report(self.name, error)
        else:
            # There is room for another now, and a backlog must not wait a tick for each handful.
            self._is_due.set()
        finally:
            del self._tasks[row]


class DueWork:
    """One query that wakes the tasks that have rows. Otherwise each would send its own every tick.

    The query is compiled once, so a queryset must use the database's `Now()`.
    """

    def __init__(self, rows_by_task: dict[PeriodicTask, QuerySet[Any]]) -> None:
        self._rows_by_task = rows_by_task

    async def wake_tasks(self) -> None:
        # Not prepared. Blind to which status is meant, Postgres would read every ended run.
        [found] = await db(lambda: sql.execute(options().database, *self._statement))
        for task, has_rows in zip(self._rows_by_task, found, strict=True):
            if has_rows:
                task.wake()

    @cached_property
    def _statement(self) -> tuple[str, Any]:
        query = Query(None)
        for number, rows in enumerate(self._rows_by_task.values()):
            query.add_annotation(Exists(rows), f"check_{number}")
        return query.get_compiler(options().database).as_sql()


class PeriodicTasks:
    """Needs a running event loop. Raises ConfigError if the keys of webhooks cannot be obeyed."""

    def __init__(self, executor: Executor | None, loopback: Loopback) -> None:
        tick, config = options().tick_seconds, project()
        thread_sweep = config.checkpointer.ttl.sweep_interval_minutes * 60
        self._reaper = Reaper()
        # These tasks are woken when there is something for them, and otherwise seldom look.
        seldom, now = tick * 30, Now()
        taking = (
            PeriodicTask("Taking runs", seldom, executor.poll)
            if executor
            else PeriodicTask("Looking for workers", tick * 5, _warn_without_workers)
        )
        # More often, since the reaper tells an outage by its own silence, and finds overdue runs.
        recovery = PeriodicTask("Recovering runs", tick * 4, self.recover)
        orphans = PeriodicTask(
            "Ending orphaned runs", seldom, partial(finish_orphans, Run.objects.all())
        )
        crons = RowPoller("Firing crons", seldom, firing.take_due, firing.fire)
        self._waits = RowPoller("Waking threads", seldom, waking.take_alarms, waking.ring)
        # Hardly ever unless the task is woken, since most projects have no receiver.
        signals = RowPoller("Sending signals", 3600, receivers.claim, receivers.deliver)
        logs = PeriodicTask("Expiring event logs", tick * 5, _expire_logs)
        early = PeriodicTask(
            "Starting runs from the future", seldom, partial(db, start_runs_from_the_future)
        )
        due: dict[PeriodicTask, QuerySet[Any]] = {
            **({taking: Run.objects.claimable(now)} if executor else {}),
            recovery: lapsed_runs(),
            orphans: Run.objects.orphaned(),
            early: Run.objects.from_the_future(),
            crons: Cron.objects.due(now),
            self._waits: Wait.objects.due(now + waking.look_ahead()),
            signals: Delivery.objects.next_signals().due(now),
        }
        self._tasks = [
            *(taking, recovery, orphans, early, crons, logs, signals, self._waits),
            PeriodicTask("Reading the clock", tick * 10, partial(db, clock.synchronize)),
            PeriodicTask("Polling for streams", tick, poll_for_listeners),
            PeriodicTask("Expiring threads", thread_sweep, retention.sweep_threads),
            PeriodicTask("Purging deliveries", tick * 30, partial(in_batches, outbox.purge)),
            PeriodicTask("Expiring idempotency keys", 600, partial(in_batches, expire_keys)),
            PeriodicTask("Adding up usage", tick * 10, partial(db, _add_up)),
            PeriodicTask("Purging days of versions", 600, partial(in_batches, totals.purge)),
            PeriodicTask("Purging model calls", 60, partial(in_batches, ledger.purge)),
            PeriodicTask("Expiring prompts", prompts.sweep_seconds(), prompts.sweep),
            PeriodicTask("Purging deleted runs", 60, partial(in_batches, history.purge)),
            PeriodicTask("Purging tenants' counts", 60, partial(in_batches, tenants.purge)),
            PeriodicTask("Erasing kept users", 60, partial(in_batches, expire_kept_users)),
            PeriodicTask("Purging feedback URLs", 600, partial(in_batches, tokens.purge)),
            PeriodicTask("Purging stateless feedback", 600, partial(in_batches, discarded.purge)),
            PeriodicTask("Expiring the cache", 600, partial(in_batches, sweep_cache)),
            PeriodicTask("Forgetting dead workers", 600, partial(db, forget_dead_workers)),
        ]
        self._woken_by: dict[Topic, PeriodicTask] = {Topic.SIGNAL_DUE: signals}
        if not config.http.disable_webhooks:
            deliver = partial(outbox.deliver, Sender(config, loopback))
            webhooks = RowPoller("Delivering webhooks", seldom, outbox.claim, deliver)
            due[webhooks] = Delivery.objects.webhooks().due(now)
            self._woken_by[Topic.WEBHOOK_DUE] = webhooks
            self._tasks.append(webhooks)
        if webhook := config.agentseek.webhook:
            call = project_webhook.Endpoint(config, webhook.url, loopback).deliver
            calls = RowPoller("Calling agentseek.webhook", seldom, project_webhook.claim, call)
            due[calls] = Delivery.objects.project_webhooks().due(now)
            self._woken_by[Topic.PROJECT_WEBHOOK_DUE] = calls
            self._tasks.append(calls)
        giving_up = partial(in_batches, project_webhook.give_up_backlog)
        self._tasks.append(PeriodicTask("Giving up overdue webhooks", 600, giving_up))
        self._tasks.append(PeriodicTask("Looking for work", tick, DueWork(due).wake_tasks))
        if executor:
            self._tasks.append(PeriodicTask("Watching budgets", tick, executor.tick))
        minutes = config.store.ttl.sweep_interval_minutes or 5
        sweep = partial(in_batches, sweep_expired)
        self._tasks.append(PeriodicTask("Expiring store items", minutes * 60, sweep))
        if reindexer := project_reindexer():
            self._tasks.append(PeriodicTask("Embedding store items", tick * 3, reindexer.work))

    def _notice_a_wait(self, times: Sequence[datetime]) -> None:
        """The next tick may be too late to find it."""
        if min(times) <= clock.now() + waking.look_ahead():
            self._waits.wake()

    async def recover(self) -> None:
        await db(self._reaper.reap)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        # Before any task asks what is due.
        await db(clock.synchronize)
        with ExitStack() as stack:
            for task in self._tasks:
                stack.callback(start_loop(task.name, task.repeat).cancel)
            for topic, task in self._woken_by.items():
                stack.enter_context(hub().subscribed(topic, task.wake))
            stack.enter_context(hub().subscribed(Topic.WAIT_ARMED, self._notice_a_wait))
            yield


async def in_batches(sweep: Callable[[int], int]) -> None:
    """Small transactions, so that no run waits long behind one."""
    while await db(sweep, _BATCH) == _BATCH:
        pass


def _add_up() -> None:
    ledger.add_up_in_passing()
    totals.add_up_in_passing()


async def _expire_logs() -> None:
    await in_batches(expire_logs)
    await in_batches(log.delete_expired)
    await in_batches(retention.discard_threads)


async def _warn_without_workers() -> None:
    if await db(Run.objects.claimable().filter(~Exists(Worker.objects.live())).exists):
        logger.warning("Runs are waiting, and no worker is alive. Start one with `runworker`.")
        await asyncio.sleep(25)


def _report(name: str, error: Exception) -> None:
    if is_transient(error):
        logger.warning("%s waits for the database: %s", name, error)
    else:
        logger.error("%s failed", name, exc_info=error)
