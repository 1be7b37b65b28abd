"""A process's executor: it runs up to N_WORKERS graphs at once, all on one event loop."""

import asyncio
import logging
import os
import re
import secrets
import socket
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any, NamedTuple
from uuid import UUID

from django.db import Error
from filelock import FileLock

from agentseek.core import clock
from agentseek.core.background import start_loop, until_next_tick
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.bridge import db
from agentseek.core.db.thread_pools import PerRunThreads
from agentseek.core.db.writer import FenceLost, writer
from agentseek.core.halting import Reach
from agentseek.core.memory import collector
from runs.lifecycle.children import Borrower
from runs.lifecycle.claim import Claim, Claimed
from runs.lifecycle.fence import Lease
from runs.lifecycle.requeue import ClearSuspect
from runs.lifecycle.retry_policy import probation_seconds
from runs.lifecycle.scheduling import Choice, Scheduler
from runs.lifecycle.unreadable import ending_if_unreadable
from runs.limits.budget import refresh
from runs.models import RunStatus
from runs.storage.events import Record
from runs.streaming.hub import Topic, hub
from runs.worker.attempt import Attempt
from runs.worker.heartbeat import Heartbeat
from runs.worker.link import SupervisorLink
from runs.worker.reaper import lock_file
from runs.worker.slots import Slots

logger = logging.getLogger("agentseek.worker")

# For synchronous work outside any run, such as a custom route's.
_SHARED_THREADS = 64


class _Offer(NamedTuple):
    """News that there is work. The run that is taken for it may be another."""

    run_id: UUID
    handled: "asyncio.Future[None]"

    def finish(self) -> None:
        if not self.handled.done():
            self.handled.set_result(None)


class Executor:
    def __init__(self, supervisor: SupervisorLink | None = None) -> None:
        host = re.sub(r"[^\w.-]", "_", socket.gethostname())
        self.name = f"{host}-{os.getpid()}-{secrets.token_hex(2)}"
        self._loop, self._supervisor = asyncio.get_running_loop(), supervisor
        self._attempts: dict[UUID, Attempt] = {}
        self._slots = Slots(options().n_workers)
        self._tasks: set[asyncio.Task[None]] = set()
        self._heartbeat = Heartbeat(
            self.name,
            lambda: [attempt.lease for attempt in list(self._attempts.values())],
            self._slots.held,
            renews=supervisor is None,
        )
        self._offers: deque[_Offer] = deque()
        self._filling: asyncio.Task[None] | None = None
        self._is_draining = self._is_failing = False
        self._scheduler = Scheduler()
        self._is_spare = bool(supervisor and supervisor.is_spare)

    @property
    def is_idle(self) -> bool:
        return not self._slots.held

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving the block hands the runs over to other workers."""
        self._loop.set_default_executor(PerRunThreads(_SHARED_THREADS, "agentseek-node"))
        lock = FileLock(lock_file(self.name), thread_local=False) if options().embedded else None
        if lock:
            lock.acquire()
        await db(clock.synchronize)
        await self._heartbeat.start()
        self._slots.has_backlog = True
        reporting = self._supervisor and start_loop("Reporting to the supervisor", self._report)
        with (
            hub().subscribed(Topic.RUNS_READY, self._offer_soon),
            hub().subscribed(Topic.RUNS_STOPPED, self._check_runs),
        ):
            try:
                yield
            finally:
                await self._drain(options().drain_seconds)
                if reporting:
                    reporting.cancel()
                if lock:
                    lock.release()
                    lock_file(self.name).unlink(missing_ok=True)

    def offer(self, run_id: UUID) -> "asyncio.Future[None]":
        """Take a run once there is room. The future is done when that has ended, or was gone."""
        offer = _Offer(run_id, self._loop.create_future())
        self._offers.append(offer)
        self._fill_soon()
        return offer.handled

    async def poll(self) -> None:
        """Look for the runs that no offer brought: the delayed, the requeued and the forgotten."""
        # A suspect might kill a spare's cleared runs, so a new spare first gets time to take it.
        has_cleared_runs = self._is_spare and len(self._slots.held) > len(self._slots.group)
        waited = options().lease_seconds if has_cleared_runs else 0
        self._slots.polled(await db(self._scheduler.waiting_suspects, waited))
        self._fill_soon()

    async def tick(self) -> None:
        """A tick makes no query unless there are suspects, or runs that call models."""
        if self._slots.waiting_suspects:
            await self.poll()
        await refresh([x.budget for x in self._attempts.values() if x.budget.is_watched])

    def stop_graphs(self) -> None:
        for attempt in self._attempts.values():
            attempt.stop()

    def set_waiting(self, run_id: UUID, is_waiting: bool) -> None:
        (self._slots.waiting.add if is_waiting else self._slots.waiting.discard)(run_id)

    def end_loan(self, lender: UUID) -> None:
        self._slots.loans.pop(lender, None)

    def has_lent_slot(self, lender: UUID) -> bool:
        return lender in self._slots.loans

    def lend_slot(self, lender: UUID, borrower: Borrower) -> None:
        """Let the borrower use the waiting run's slot, unless another process has to execute it."""
        if borrower.run_id in self._slots.held:
            if self._slots.lend(lender, borrower.run_id):
                # That has freed a slot, and a place under the cap.
                self._slots.must_look = True
                self._fill_soon()
        elif self._is_draining and options().embedded:
            # No other worker will end the wait.
            self._attempts[lender].stop()
        elif self._may_start(borrower) and self._slots.lend(
            lender, borrower.run_id, borrower.group_size
        ):
            self._spawn(self._execute_on_loan(borrower))

    def _may_start(self, borrower: Borrower) -> bool:
        is_for_us = borrower.graph_id in project().graphs
        is_for_us &= self._takes_suspects or not borrower.group_size
        return borrower.status == RunStatus.PENDING and is_for_us and self._may_claim

    async def _execute_on_loan(self, borrower: Borrower) -> None:
        claim = Claim(borrower.run_id, borrower.tenant, self.name, borrower.group_size > 0)
        for claimed in await self._claim([claim]):
            await self._execute(claimed, None)

    @property
    def _may_claim(self) -> bool:
        return self._heartbeat.has_lease and not self._is_draining

    @property
    def _takes_suspects(self) -> bool:
        """A supervised worker leaves the suspects to spares."""
        return self._is_spare or not self._supervisor

    def _fill_soon(self) -> None:
        if self._filling is None or self._filling.done():
            self._filling = self._loop.create_task(self._fill(), context=Context())

    async def _fill(self) -> None:
        """Claim runs for the free slots, for as long as there is a reason to expect any."""
        while (self._offers or self._slots.must_look) and (room := self._room()):
            offers = [self._offers.popleft() for _ in range(min(room, len(self._offers)))]
            self._slots.offered(offer.run_id for offer in offers)
            try:
                for claimed in await self._claim(await self._choose(room, offers)):
                    self._spawn(self._execute(claimed, offers.pop(0) if offers else None))
                self._is_failing = False
            except Exception as error:
                if not self._is_failing:
                    logger.warning("No run can be claimed for now: %r", error)
                self._is_failing = True
            for offer in offers:
                offer.finish()

    def _room(self) -> int:
        return self._slots.free if self._may_claim else 0

    async def _choose(self, room: int, offers: list[_Offer]) -> list[Claim]:
        """Each claim that this returns has a slot."""
        slots = self._slots
        # An offer does not say whose run it is, which a claim under a cap has to know.
        is_capped = bool(project().agentseek.limits.concurrent_runs)
        looks, slots.must_look = slots.must_look or slots.has_backlog or is_capped, False
        if self._is_spare:
            chosen = []
        # Offers that would fill the slots may not be the runs whose turn it is.
        elif looks or len(offers) >= room > 1:
            chosen = await db(self._scheduler.next_runs, room, slots.locked)
        else:
            chosen = [Choice(offer.run_id, None) for offer in offers]
        suspects = slots.take_suspects() if self._takes_suspects else []
        # The slots are about to be full. Until a look leaves one free, runs may wait for them.
        slots.has_backlog = len(suspects) + len(chosen) >= room
        claims = [Claim(*choice, self.name, is_suspect=True) for choice in suspects]
        return claims + [Claim(*choice, self.name) for choice in slots.take(chosen)]

    async def _claim(self, claims: list[Claim]) -> list[Claimed]:
        results = await asyncio.gather(*map(writer().write, claims), return_exceptions=True)
        won = [result for result in results if isinstance(result, Claimed)]
        self._slots.lose({claim.run_id for claim in claims} - {claimed.run.pk for claimed in won})
        if failures := [result for result in results if isinstance(result, BaseException)]:
            logger.warning("%d runs are left for a later attempt: %r", len(failures), failures[0])
        elif len(won) < len(claims):
            # Another worker was quicker, or the tenant has a cap. The next in line are others.
            self._slots.must_look = True
            await asyncio.sleep(0 if won else 0.02)
        return won

    def _spawn(self, execution: Coroutine[Any, Any, None]) -> None:
        # A fresh context, or a run that a node started would take itself for a subgraph.
        task = self._loop.create_task(execution, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _execute(self, claimed: Claimed, offer: _Offer | None) -> None:
        run, probation = claimed.run, None
        try:
            if ending := await ending_if_unreadable(run, claimed.thread_metadata):
                await writer().write(Record(Lease(run, lambda: None), ending))
                return
            self._attempts[run.pk] = attempt = Attempt(claimed, self)
            if self._is_draining:
                attempt.halt.request(Reach.NODES)
            if run.group_size:
                probation = asyncio.create_task(self._clear_after_probation(attempt.lease))
            with collector().afterwards():
                await attempt.execute()
        except (Error, FenceLost) as error:
            logger.warning("Run %s is left for a later attempt: %r", run.pk, error)
        finally:
            self._attempts.pop(run.pk, None)
            self._slots.release(run.pk)
            if probation:
                probation.cancel()
            if offer:
                offer.finish()
            # Under a cap, the tenant's next run may have been waiting for this one to end.
            is_capped = claimed.has_own_limits or bool(project().agentseek.limits.concurrent_runs)
            self._slots.must_look |= is_capped
            if self._offers or self._slots.must_look:
                self._fill_soon()

    async def _clear_after_probation(self, lease: Lease) -> None:
        await asyncio.sleep(probation_seconds(lease.run))
        # The attempt hears of a failure through its lease.
        with suppress(Exception):
            await writer().write(ClearSuspect(lease))
            self._slots.clear(lease.run.pk)

    async def _drain(self, seconds: float) -> None:
        """Hand every run back at its next step boundary, or in mid-node after this long."""
        self._is_draining = True
        if self._filling:
            await asyncio.wait([self._filling], timeout=5)
        if self._tasks:
            logger.info("Handing over %d runs at their next step", len(self._tasks))
        # A node that has called a subagent would start again, so it first gets time to finish.
        for reach in (Reach.NODES, Reach.CALLED_NODES):
            for attempt in self._attempts.values():
                attempt.halt.request(reach)
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=seconds / 2)
        self.stop_graphs()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)
        with suppress(Error):
            await self._heartbeat.stop()

    async def _report(self) -> None:
        while self._supervisor:
            self._supervisor.report(self.name, self._slots.waiting_groups)
            await asyncio.sleep(until_next_tick(options().tick_seconds))

    def _offer_soon(self, run_ids: Sequence[UUID]) -> None:
        for run_id in run_ids:
            self._loop.call_soon_threadsafe(self.offer, run_id)

    def _check_runs(self, run_ids: Sequence[UUID]) -> None:
        if not self._slots.held.isdisjoint(run_ids):
            self._heartbeat.check_now()
