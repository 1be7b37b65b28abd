"""Lending a run's slot, and its place under the cap, to the runs that it waits for.

A run lends to one run at a time, which may lend in turn. So waiting never deadlocks, never starts a
run that nobody waits for, and never lets more runs work at once than there are slots.
"""

import asyncio
import logging
import time
from collections import Counter
from contextlib import suppress
from contextvars import Context
from typing import Protocol
from uuid import UUID

from django.db import Error

from agentseek.core.config.options import options
from agentseek.core.db.bridge import db
from agentseek.core.db.writer import FenceLost, writer
from runs.lifecycle.children import Borrower, Lend, next_borrower
from runs.lifecycle.fence import Lease

logger = logging.getLogger("agentseek.worker")

# The pause after a change. It doubles up to a tick, since no news comes of another worker's runs.
_FIRST_PAUSE_SECONDS = 0.02


class SlotOwner(Protocol):
    def lend_slot(self, lender: UUID, borrower: Borrower) -> None: ...

    def has_lent_slot(self, lender: UUID) -> bool: ...


class Lender:
    """One attempt's waits, by the thread that each is for. Use it on the graphs' event loop."""

    def __init__(self, lease: Lease, slots: SlotOwner | None) -> None:
        self._lease, self._slots = lease, slots
        self._waits: Counter[UUID] = Counter()
        # For each thread that the run has read: until when it counts as polling that thread.
        self._polls: dict[UUID, float] = {}
        self._lent_to: UUID | None = None
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._is_closed = False

    def begin_wait(self, thread_id: UUID) -> None:
        self._waits[thread_id] += 1
        self._wake()

    def end_wait(self, thread_id: UUID) -> None:
        self._waits -= Counter([thread_id])
        self._wake()

    def note_read(self, thread_id: UUID) -> None:
        """One read is a glance. From the second on, the run is polling."""
        if thread_id in self._polls:
            self._polls[thread_id] = time.monotonic() + options().tick_seconds
            self._wake()
        else:
            self._polls[thread_id] = 0

    def close(self) -> None:
        self._is_closed = True
        if self._task:
            self._task.cancel()

    def _wake(self) -> None:
        self._changed.set()
        if not self._is_closed and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._keep_lending(), context=Context())

    def _awaited(self) -> set[UUID]:
        now = time.monotonic()
        return {*self._waits, *(key for key, until in self._polls.items() if until > now)}

    async def _keep_lending(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while threads := self._awaited():
            self._changed.clear()
            try:
                await self._lend(threads)
            except (Error, FenceLost) as error:
                logger.debug("Run %s cannot lend its slot for now: %r", self._lease.run.pk, error)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._changed.wait()
            longer = min(pause * 2, options().tick_seconds)
            pause = _FIRST_PAUSE_SECONDS if self._changed.is_set() else longer

    async def _lend(self, threads: set[UUID]) -> None:
        run_id = self._lease.run.pk
        if self._slots and self._slots.has_lent_slot(run_id):
            return
        if borrower := await db(next_borrower, run_id, self._lent_to, threads):
            if borrower.run_id != self._lent_to:
                await writer().write(Lend(self._lease, borrower.run_id))
                self._lent_to = borrower.run_id
            if self._slots:
                self._slots.lend_slot(run_id, borrower)
