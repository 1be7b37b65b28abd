"""Following a thread's events for one caller, from before the thread exists until it is gone."""

import json
from collections.abc import AsyncGenerator
from uuid import UUID

from agentseek.core.db.bridge import db
from agentseek.gateways.thread_protocol.events import Event, RunEvents
from agentseek.gateways.thread_protocol.retries import CutOff, begins_a_retry
from runs.api.streams import ThreadAccess
from runs.models import Run, RunQuerySet
from runs.streaming.frames import END, Frame
from threads.models import missing_thread


async def thread_feed(access: ThreadAccess, since: int) -> AsyncGenerator[list[Event]]:
    """The feed ends only with the RequestError that says why."""
    reader, run = access.reader(), None
    try:
        async for run_id, frames in reader.frames(since):
            if run_id is None:
                await access.check_again()
            if run_id is None or not frames:
                continue
            if run is None or run.run_id != run_id:
                run = RunEvents(run_id)
                run.row = await access.check_again(_row_of(run_id))
            elif any(frame.name == "metadata" for frame in frames):
                # A new attempt has begun, whose time is in the row.
                run.row = await access.check_again(_row_of(run_id))
            if run.row:
                for frame in filter(begins_a_retry, frames):
                    run.cut_off[frame.id] = await db(CutOff, run.row, frame)
            if frames[-1].name == END:
                run.is_superseded = await _is_superseded(access.thread_id, frames[-1])
            # A run that is gone was rolled back, or else was never this thread's.
            shown = frames if run.row else [x for x in frames if x.name == END]
            yield [event for frame in shown for event in run.of(frame)]
    finally:
        reader.close()
    raise missing_thread(access.thread_id)


def _row_of(run_id: UUID) -> RunQuerySet:
    needed = ("thread_id", "seq_base", "graph_id", "started_at", "earlier_attempts")
    return Run.objects.filter(pk=run_id).only(*needed)


async def _is_superseded(thread_id: UUID, end: Frame) -> bool:
    """Whether the run made way for one that stops others. Its own row may be gone."""
    if json.loads(end.data)["status"] != "interrupted":
        return False
    following = Run.objects.filter(thread_id=thread_id, seq_base=end.seq)
    return await db(following.filter(multitask_strategy__in=("interrupt", "rollback")).exists)
