"""Following a run or a thread. A reader holds no connection while it waits, and must be closed."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeVar
from uuid import UUID

from django.db import Error

from agentseek.core.db.bridge import db
from agentseek.core.db.failures import is_transient
from agentseek.core.errors import Gone
from runs.models import ACTIVE, Run
from runs.streaming import log
from runs.streaming.frames import END, Batch, Frame, opened_result
from runs.streaming.hub import Listener, Notification
from threads.models import Thread

T = TypeVar("T")

_ACCESS_SECONDS = 30


class RunReader(Listener):
    """Made before its run exists, it misses no notification and so never needs the database."""

    run_id: UUID

    def __init__(self, thread_id: UUID, run_id: UUID, is_new: bool = False) -> None:
        super().__init__(thread_id, run_id)
        # The news of the run's end, once `frames` has got that far.
        self._ending: Notification | None = None
        if not is_new:
            self.wake()

    async def frames(self, next_id: int = 0) -> AsyncIterator[list[Frame]]:
        """The run's events from this id on, with no gap and no repeat, until the run has ended."""
        self.next_id = next_id
        async for batch in self._batches():
            frames = await batch.frames_from(next_id - batch.first_id)
            if frames:
                self.next_id = next_id = frames[-1].id + 1
            has_ended = bool(frames) and frames[-1].name == END
            if shown := frames[:-1] if has_ended else frames:
                yield shown
            if has_ended:
                break
        self._ending = self._ending or Notification(self.thread_id, has_ended=True)

    async def ended(self) -> bytes | None:
        """Wait until the run has ended or is gone. Returns its result if the news brought it."""
        while True:
            notification = self._ending or await self.next()
            if notification.has_ended:
                return notification.result and await opened_result(self.run_id, notification.result)
            if notification.batch is None:
                statuses = Run.objects.filter(pk=self.run_id).values_list("status", flat=True)
                if await _retrying(statuses.first) not in ACTIVE:
                    return None

    async def _batches(self) -> AsyncIterator[Batch]:
        while True:
            notification = await self.next()
            batch = notification.batch
            self._ending = notification if notification.has_ended else self._ending
            if batch is not None and batch.first_id <= (self.next_id or 0):
                yield batch
                continue
            while True:
                is_over, batches = await _retrying(self._read)
                for batch in batches:
                    yield batch
                if is_over and not batches:
                    return
                if not is_over and not log.is_full_page(batches):
                    break

    def _read(self) -> tuple[bool, list[Batch]]:
        # The run first: if it had ended by then, its log is whole.
        run, next_id = Run.objects.light().filter(pk=self.run_id).first(), self.next_id or 0
        if run is None:
            return True, []
        batches = log.read_run(run, next_id)
        if not batches and not run.is_active and next_id < run.event_count - 1:
            raise expired(run)
        return not run.is_active, batches


class ThreadReader(Listener):
    """Follows one run after another. It ends only when a thread that it has seen is deleted."""

    def __init__(self, thread_id: UUID, rechecks: bool = False) -> None:
        """With `rechecks` it looks at the row now and then, so that access is checked again."""
        super().__init__(thread_id)
        self._timer: asyncio.TimerHandle | None = None
        self._look(repeats=rechecks)

    def close(self) -> None:
        super().close()
        if self._timer:
            self._timer.cancel()

    def _look(self, repeats: bool) -> None:
        self.wake()
        if repeats:
            self._timer = self.loop.call_later(_ACCESS_SECONDS, self._look, True)

    async def skip_the_past(self) -> int:
        """The `seq` to follow from, for new events only."""
        threads = Thread.objects.filter(pk=self.thread_id).annotate(newest=log.newest_seq())
        found = await db(threads.values_list("newest", "event_seq", "revision").first)
        newest, event_seq, self.revision = found or (0, 0, None)
        return max(newest, event_seq)

    async def frames(self, after_seq: int) -> AsyncIterator[tuple[UUID | None, list[Frame]]]:
        """Each run's id with its next events, `END` among them.

        After it has looked at the thread's row it yields `(None, [])`, with `revision` up to date.
        """
        self.seq = after_seq
        while True:
            batch = (await self.next()).batch
            if batch is not None and batch.first_seq <= self.seq + 1:
                yield await self._unseen(batch)
                continue
            while True:
                revision, batches = await _retrying(self._read)
                if revision is None and self.revision is not None:
                    return
                self.revision = revision
                for batch in batches:
                    yield await self._unseen(batch)
                if not log.is_full_page(batches):
                    break
            yield None, []

    async def _unseen(self, batch: Batch) -> tuple[UUID, list[Frame]]:
        seen = self.seq or 0
        self.seq = max(seen, batch.last_seq)
        return batch.run_id, await batch.frames_from(seen + 1 - batch.first_seq)

    def _read(self) -> tuple[int | None, list[Batch]]:
        revisions = Thread.objects.filter(pk=self.thread_id).values_list("revision", flat=True)
        return revisions.first(), log.read(self.thread_id, self.seq or 0)


def expired(run: Run) -> Gone:
    advice = "Start a run with stream_resumable to keep them for RUN_EVENTS_TTL_SECONDS."
    return Gone(f"The events of run {run.pk} have expired. {advice}")


async def _retrying(work: Callable[[], T]) -> T:
    """A stream outlasts a database outage, as its run does."""
    while True:
        try:
            return await db(work)
        except Error as error:
            if not is_transient(error):
                raise
        await asyncio.sleep(1)
