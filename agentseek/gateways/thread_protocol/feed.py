"""Following a thread's events for one caller, from before the thread exists until it is gone."""

import json
from collections.abc import AsyncGenerator
from datetime import datetime
from uuid import UUID

from django.db.models import Q

from agentseek.core.auth.access import Caller
from agentseek.core.auth.authentication import has_credentials
from agentseek.core.db.bridge import db
from agentseek.core.http.responses import Identify
from agentseek.gateways.thread_protocol.events import Event, RunEvents
from agentseek.gateways.thread_protocol.retries import CutOff, begins_a_retry
from runs.models import Run
from runs.service import on_threads
from runs.streaming.frames import END, Frame
from runs.streaming.readers import ThreadReader
from threads import service as threads
from threads.models import Thread, missing_thread


class Feed:
    """Anyone may create a thread with the id that the caller waits on, or delete it and make it
    again. So credentials and access are checked for each run, before its events are sent.
    """

    def __init__(self, caller: Caller, identify: Identify, thread_id: UUID) -> None:
        self.caller, self._identify, self.thread_id = caller, identify, thread_id
        self._created_at: datetime | None = None

    async def check(self, run_id: UUID | None = None) -> Run | None:
        """Raises RequestError unless the caller may go on. Returns the run, if there is one."""
        allowed = await threads.permitted(self.caller, "read", self.thread_id)
        return await db(self._check, allowed, run_id)

    async def _check_again(self, run_id: UUID | None = None) -> Run | None:
        self.caller = await self._identify()
        return await self.check(run_id)

    async def events(self, since: int) -> AsyncGenerator[list[Event]]:
        """It ends only with the RequestError that says why."""
        reader, run = ThreadReader(self.thread_id, rechecks=has_credentials(self.caller)), None
        try:
            async for run_id, frames in reader.frames(since):
                if run_id is None:
                    await self._check_again()
                if run_id is None or not frames:
                    continue
                if run is None or run.run_id != run_id:
                    run = RunEvents(run_id)
                    run.row = await self._check_again(run_id)
                elif any(frame.name == "metadata" for frame in frames):
                    # A new attempt has begun, whose time is in the row.
                    run.row = await self._check_again(run_id)
                if run.row:
                    for frame in filter(begins_a_retry, frames):
                        run.cut_off[frame.id] = await db(CutOff, run.row, frame)
                if frames[-1].name == END:
                    run.is_superseded = await self._is_superseded(frames[-1])
                # A run that is gone was rolled back, or else was never this thread's.
                shown = frames if run.row else [x for x in frames if x.name == END]
                yield [event for frame in shown for event in run.of(frame)]
        finally:
            reader.close()
        raise missing_thread(self.thread_id)

    def _check(self, allowed: Q, run_id: UUID | None) -> Run | None:
        thread = Thread.objects.kept().filter(pk=self.thread_id)
        if self._created_at is None and run_id is None and not thread.exists():
            return None
        created_at = thread.filter(allowed).values_list("created_at", flat=True).first()
        if created_at is None or self._created_at not in (None, created_at):
            raise missing_thread(self.thread_id)
        self._created_at = created_at
        if run_id is None:
            return None
        runs = on_threads(Run.objects.filter(pk=run_id), allowed)
        needed = ("thread_id", "seq_base", "graph_id", "started_at", "earlier_attempts")
        return runs.only(*needed).first()

    async def _is_superseded(self, end: Frame) -> bool:
        """Whether the run made way for one that stops others. Its own row may be gone."""
        if json.loads(end.data)["status"] != "interrupted":
            return False
        following = Run.objects.filter(thread_id=self.thread_id, seq_base=end.seq)
        return await db(following.filter(multitask_strategy__in=("interrupt", "rollback")).exists)
