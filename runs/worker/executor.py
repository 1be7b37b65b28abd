"""A process's executor: it runs up to N_WORKERS graphs at once, all on one event loop."""

import asyncio
import logging
import math
import os
import re
import secrets
import socket
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import NamedTuple
from uuid import UUID

from django.db import Error
from filelock import FileLock

from agentseek.core.background import start_loop, until_next_tick
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.bridge import db
from agentseek.core.db.thread_pools import PerRunThreads
from agentseek.core.db.writer import FenceLost, writer
from agentseek.core.halting import Reach
from runs.lifecycle.claim import Claim, Claimed
from runs.lifecycle.fence import Lease
from runs.lifecycle.scheduling import Choice, Scheduler
from runs.lifecycle.unreadable import ending_if_unreadable
from runs.limits.budget import refresh
from runs.storage.events import Record
from runs.streaming.hub import Topic, hub
from runs.worker.attempt import Attempt
from runs.worker.heartbeat import Heartbeat
from runs.worker.link import SupervisorLink
from runs.worker.reaper import lock_file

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
        # The runs that are being claimed or executed.
        self._held: set[UUID] = set()
        self._wanted_again: set[UUID] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._heartbeat = Heartbeat(
            self.name,
            lambda: [attempt.lease for attempt in list(self._attempts.values())],
            self._held,
            renews=supervisor is None,
        )
        self._offers: deque[_Offer] = deque()
        self._filling: asyncio.Task[None] | None = None
        # Runs may be waiting for a slot, so the one that an offer names need not be the next.
        self._has_backlog = False
        self._must_look = self._is_draining = self._is_failing = False
        self._scheduler = Scheduler()
        self._lost_claims: Counter[UUID] = Counter()
        self._suspects: list[tuple[Choice, int]] = []
        # By the id of each suspect that has been claimed, the size that its group may have.
        self._group_sizes: dict[UUID, int] = {}

    @property
    def is_idle(self) -> bool:
        return not self._held

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving the block hands the runs over to other workers."""
        self._loop.set_default_executor(PerRunThreads(_SHARED_THREADS, "agentseek-node"))
        lock = FileLock(lock_file(self.name), thread_local=False) if options().embedded else None
        if lock:
            lock.acquire()
        await self._heartbeat.start()
        self._has_backlog = True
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
        self._suspects = await db(self._scheduler.waiting_suspects)
        self._lost_claims.clear()
        self._must_look = True
        self._fill_soon()

    async def tick(self) -> None:
        """A tick makes no query unless there are suspects, or runs that call models."""
        if self._suspects:
            await self.poll()
        await refresh([x.budget for x in self._attempts.values() if x.budget.is_watched])

    def stop_graphs(self) -> None:
        for attempt in self._attempts.values():
            attempt.stop()

    def _fill_soon(self) -> None:
        if self._filling is None or self._filling.done():
            self._filling = self._loop.create_task(self._fill(), context=Context())

    async def _fill(self) -> None:
        """Claim runs for the free slots, for as long as there is a reason to expect any."""
        while (self._offers or self._must_look) and (room := self._room()):
            offers = [self._offers.popleft() for _ in range(min(room, len(self._offers)))]
            # A run that is handed back is offered again before its task has ended.
            self._wanted_again |= self._held.intersection(offer.run_id for offer in offers)
            try:
                for claimed in await self._claim(await self._choose(room, offers)):
                    self._start(claimed, offers.pop(0) if offers else None)
                self._is_failing = False
            except Exception as error:
                if not self._is_failing:
                    logger.warning("No run can be claimed for now: %r", error)
                self._is_failing = True
            for offer in offers:
                offer.finish()

    def _room(self) -> int:
        may_claim = self._heartbeat.has_lease and not self._is_draining
        return max(options().n_workers - len(self._held), 0) if may_claim else 0

    async def _choose(self, room: int, offers: list[_Offer]) -> list[Claim]:
        claims = [Claim(*x, self.name, is_suspect=True) for x in self._next_suspects(room)]
        # An offer does not say whose run it is, which a claim under a cap has to know.
        is_capped = bool(project().agentseek.limits.concurrent_runs)
        looks, self._must_look = self._must_look or self._has_backlog or is_capped, False
        if self._supervisor and self._supervisor.is_spare:
            return claims
        room -= len(claims)
        # A run that keeps being lost is locked by an open transaction, and must not block others.
        locked = [run_id for run_id, times in self._lost_claims.items() if times > 1]
        # Offers that would fill the slots may not be the runs whose turn it is.
        if room and (looks or len(offers) >= room > 1):
            chosen = await db(self._scheduler.next_runs, room, locked)
        else:
            chosen = [Choice(offer.run_id, None) for offer in offers[:room]]
        # The slots are about to be full. Until a look leaves one free, runs may wait for them.
        self._has_backlog = len(chosen) >= room
        ids = {x.run_id: x for x in chosen if x.run_id not in self._held}
        return claims + [Claim(*choice, self.name) for choice in ids.values()]

    def _next_suspects(self, room: int) -> list[Choice]:
        """As many suspects as one group may have. A supervised worker leaves them to spares."""
        if self._supervisor and not self._supervisor.is_spare:
            return []
        # A poll that overlapped a claim still lists the claimed run.
        waiting = [(x, size) for x, size in self._suspects if x.run_id not in self._held]
        self._suspects = []
        sizes = list(self._group_sizes.values())
        chosen = []
        for choice, group_size in waiting[:room]:
            if len(sizes) < min([*sizes, group_size]):
                sizes.append(group_size)
                chosen.append(choice)
        return chosen

    async def _claim(self, claims: list[Claim]) -> list[Claimed]:
        ids = [claim.run_id for claim in claims]
        self._held.update(ids)
        results = await asyncio.gather(*map(writer().write, claims), return_exceptions=True)
        won = [result for result in results if isinstance(result, Claimed)]
        lost = set(ids) - {claimed.run.pk for claimed in won}
        self._held -= lost
        self._lost_claims.update(lost)
        if failures := [result for result in results if isinstance(result, BaseException)]:
            logger.warning("%d runs are left for a later attempt: %r", len(failures), failures[0])
        elif len(won) < len(claims):
            # Another worker was quicker, or the tenant has a cap. The next in line are others.
            self._must_look = True
            await asyncio.sleep(0 if won else 0.02)
        return won

    def _start(self, claimed: Claimed, offer: _Offer | None) -> None:
        if claimed.run.group_size:
            self._group_sizes[claimed.run.pk] = claimed.run.group_size
        # A fresh context, or a run that a node started would take itself for a subgraph.
        task = self._loop.create_task(self._execute(claimed, offer), context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _execute(self, claimed: Claimed, offer: _Offer | None) -> None:
        run = claimed.run
        try:
            if ending := await ending_if_unreadable(run, claimed.thread_metadata):
                await writer().write(Record(Lease(run, lambda: None), ending))
                return
            self._attempts[run.pk] = attempt = Attempt(claimed)
            if self._is_draining:
                attempt.halt.request(Reach.NODES)
            await attempt.execute()
        except (Error, FenceLost) as error:
            logger.warning("Run %s is left for a later attempt: %r", run.pk, error)
        finally:
            self._attempts.pop(run.pk, None)
            self._group_sizes.pop(run.pk, None)
            self._held.discard(run.pk)
            if offer:
                offer.finish()
            # Under a cap, the tenant's next run may have been waiting for this one to end.
            is_capped = claimed.has_own_limits or bool(project().agentseek.limits.concurrent_runs)
            self._must_look |= self._has_backlog or is_capped or run.pk in self._wanted_again
            self._wanted_again.discard(run.pk)
            if self._offers or self._must_look:
                self._fill_soon()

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
            groups = sum(1 / group_size for _, group_size in self._suspects)
            self._supervisor.report(self.name, math.ceil(round(groups, 6)))
            await asyncio.sleep(until_next_tick(options().tick_seconds))

    def _offer_soon(self, run_ids: Sequence[UUID]) -> None:
        for run_id in run_ids:
            self._loop.call_soon_threadsafe(self.offer, run_id)

    def _check_runs(self, run_ids: Sequence[UUID]) -> None:
        if not self._held.isdisjoint(run_ids):
            self._heartbeat.check_now()
