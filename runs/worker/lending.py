"""Lending a run's slot, and its place under the cap, to the runs that it waits for.

A run lends to one run at a time, which may lend in turn. The loan ends with the wait, and both runs
then count. No loan starts a run while the working runs fill the slots or the cap. That cannot
deadlock, since a working run ends or waits.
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
from runs.lifecycle.children import NOBODY, Borrower, Lend, next_borrower
from runs.lifecycle.fence import Lease

logger = logging.getLogger("agentseek.worker")

# The pause after a change. It doubles up to a tick, since no news comes of another worker's runs.
_FIRST_PAUSE_SECONDS = 0.02
# One look at a child may take several requests, such as for its run and then for its thread.
_GLANCE_SECONDS = 0.5


class SlotOwner(Protocol):
    def lend_slot(self, lender: UUID, borrower: Borrower) -> None: ...

    def has_lent_slot(self, lender: UUID) -> bool: ...

    def end_loan(self, lender: UUID) -> None: ...

    def set_waiting(self, run_id: UUID, is_waiting: bool) -> None: ...


class Lender:
    """One attempt's waits, by the thread that each is for. Use it on the graphs' event loop."""

    def __init__(self, lease: Lease, slots: SlotOwner | None) -> None:
        self._lease, self._slots = lease, slots
        self._waits: Counter[UUID] = Counter()
        # When the run last began a glance at each thread.
        self._glances: dict[UUID, float] = {}
        # Until when the run counts as polling each thread.
        self._polls: dict[UUID, float] = {}
        # As in the run's row.
        self._lent_to: UUID | None = None
        self._borrowers_thread: UUID | None = None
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
        """From its second glance at a thread, the run is polling until the next is overdue."""
        now = time.monotonic()
        if (gap := now - self._glances.setdefault(thread_id, now)) > _GLANCE_SECONDS:
            self._glances[thread_id] = now
            # Were the run to count as working between reads, its child might never get to lend.
            self._polls[thread_id] = now + 2 * gap + options().tick_seconds
            self._wake()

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
        while (threads := self._awaited()) or self._lent_to:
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
        if self._slots:
            self._slots.set_waiting(run_id, bool(threads))
            if self._borrowers_thread not in threads:
                self._slots.end_loan(run_id)
            if self._slots.has_lent_slot(run_id):
                return
        if not threads:
            await self._record(None)
        elif borrower := await db(next_borrower, run_id, self._lent_to, threads):
            await self._record(borrower.run_id)
            self._borrowers_thread = borrower.thread_id
            if self._slots:
                self._slots.lend_slot(run_id, borrower)
        else:
            await self._record(NOBODY)

    async def _record(self, lent_to: UUID | None) -> None:
        if lent_to != self._lent_to:
            await writer().write(Lend(self._lease, lent_to))
            self._lent_to = lent_to
