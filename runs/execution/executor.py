"""A process's executor: it runs up to N_WORKERS graphs at once, all on one event loop."""

import asyncio
import logging
import os
import re
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context
from uuid import UUID

from django.db import Error
from filelock import FileLock

from agentseek.core.db.borrowers import NodeThreads
from agentseek.core.db.bridge import db
from agentseek.core.db.writer import FenceLost, writer
from agentseek.core.options import options
from runs.dispatch import DirectDispatcher, dispatcher
from runs.execution.attempt import Attempt
from runs.execution.heartbeat import Heartbeat
from runs.leases import Claim
from runs.models import MAX_FAILURES, Run
from runs.recovery import lock_file
from runs.streaming.hub import hub

logger = logging.getLogger("agentseek.worker")

# Beyond one for each run, for a node's parallel tasks and for LangChain's callbacks.
_SPARE_THREADS = 64
_LINED_UP = 10


class Executor:
    def __init__(self) -> None:
        host = re.sub(r"[^\w.-]", "_", socket.gethostname())
        self.name = f"{host}-{os.getpid()}-{secrets.token_hex(2)}"
        self._loop = asyncio.get_running_loop()
        self._slots = asyncio.Semaphore(options().n_workers)
        # Each run that waits for a slot, is being claimed, or is executing.
        self._offered: dict[UUID, asyncio.Task[None]] = {}
        self._attempts: dict[UUID, Attempt] = {}
        self._heartbeat = Heartbeat(
            self.name, lambda: [x.lease for x in list(self._attempts.values())], self._offered
        )
        self._lock = (
            FileLock(lock_file(self.name), thread_local=False) if options().embedded else None
        )
        self._polled: set[UUID] = set()
        self._last_chance: UUID | None = None
        self._has_backlog = self._is_draining = False
        self._polling: asyncio.Task[None] | None = None

    async def start(self) -> None:
        width = options().n_workers * 2 + _SPARE_THREADS
        self._loop.set_default_executor(NodeThreads(width, thread_name_prefix="agentseek-node"))
        if self._lock:
            self._lock.acquire()
        await self._heartbeat.start()
        hub.check_runs = self._check_runs
        if isinstance(direct := dispatcher(), DirectDispatcher):
            direct.offer = lambda run_id: self._loop.call_soon_threadsafe(self.offer, run_id)

    def offer(self, run_id: UUID) -> "asyncio.Task[None]":
        """Execute the run once there is room, if it is still there for the taking by then."""
        if run_id not in self._offered:
            # A fresh context, or a run that a node started would take itself for a subgraph.
            self._offered[run_id] = self._loop.create_task(self._execute(run_id), context=Context())
        return self._offered[run_id]

    async def poll(self) -> None:
        """Take the runs that no dispatch brought: the delayed, the requeued and the forgotten."""
        # Even when it is full it lines a few up, or a steady flow of new runs would starve them.
        self._polled &= self._offered.keys()
        waiting = len(self._polled - self._attempts.keys())
        room = max(options().n_workers - len(self._offered), _LINED_UP - waiting)
        if room <= 0 or self._is_draining:
            return
        due = Run.objects.claimable()
        if self._last_chance in self._offered:
            due = due.filter(failures__lt=MAX_FAILURES - 1)
        rows = await db(lambda: list(due.values_list("pk", "failures")[: room + waiting]))
        for run_id, failures in rows:
            if failures == MAX_FAILURES - 1:
                # One at a time, so that a run that kills its worker does not doom its neighbours.
                if self._last_chance in self._offered:
                    continue
                self._last_chance = run_id
            if run_id not in self._offered:
                self._polled.add(run_id)
                self.offer(run_id)
        self._has_backlog = len(rows) == room + waiting and len(self._polled) > waiting

    async def drain(self, seconds: float) -> None:
        """Hand every run back at its next step boundary, or in mid-node after this long."""
        self._is_draining = True
        for attempt in self._attempts.values():
            attempt.control.request_drain()
        if self._attempts:
            logger.info("Handing over %d runs at their next step", len(self._attempts))
        if self._offered:
            await asyncio.wait(self._offered.values(), timeout=seconds)
        self.stop_graphs()
        if self._offered:
            await asyncio.wait(self._offered.values(), timeout=5)
        with suppress(Error):
            await self._heartbeat.stop()
        if self._lock:
            self._lock.release()
            lock_file(self.name).unlink(missing_ok=True)

    def stop_graphs(self) -> None:
        for attempt in self._attempts.values():
            attempt.stop()

    async def _execute(self, run_id: UUID) -> None:
        try:
            async with self._slots:
                if self._is_draining:
                    return
                if claimed := await writer().write(Claim(run_id, self.name)):
                    self._attempts[run_id] = attempt = Attempt(*claimed)
                    if self._is_draining:
                        attempt.control.request_drain()
                    await attempt.execute()
        except (Error, FenceLost) as error:
            logger.warning("Run %s is left for a later attempt: %r", run_id, error)
            self._has_backlog = False
        finally:
            self._attempts.pop(run_id, None)
            del self._offered[run_id]
            if self._has_backlog and (self._polling is None or self._polling.done()):
                self._polling = self._loop.create_task(self._poll_again(), context=Context())

    async def _poll_again(self) -> None:
        with suppress(Error):
            await self.poll()

    def _check_runs(self, run_ids: Sequence[UUID]) -> None:
        if any(run_id in self._offered for run_id in run_ids):
            self._heartbeat.check_now()
