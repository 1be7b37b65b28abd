"""Finding the run that wrote a message. A chat page that has been reloaded knows only the id."""

from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.runnables import RunnableConfig

from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.encoding import jsonable
from agentseek.core.encryption.keyring import pairs_in
from agentseek.core.errors import NotFound
from checkpoints.models import Checkpoint, Write
from checkpoints.saver import project_saver
from runs.models import Run
from threads.models import Thread
from threads.schemas import CheckpointRef
from threads.state import at, state_of, thread_graph


class _Step(NamedTuple):
    checkpoint_id: str
    parent_id: str
    run_id: str


async def run_that_wrote(caller: Caller, thread: Thread, message_id: str) -> UUID:
    """For a message of the thread's current branch. The caller has checked access already."""
    steps = await db(_current_branch, thread.pk)
    first = await _first_holding(caller, thread, steps, message_id) if steps else 0
    before = steps[first - 1] if first else None
    step = steps[first] if first < len(steps) else None
    holders = {step.run_id} if step else set()
    if before and not (step and step.run_id == before.run_id):
        holders |= await _holders_between(thread.pk, before, step, message_id)
    started = await db(_started_runs, thread.pk)
    # If the history before the step has been pruned, any earlier run may have written the message.
    # A copied thread's checkpoints name the runs of its original, which are not among these.
    for run_id in started if before else started[:1]:
        if str(run_id) in holders:
            return run_id
    raise NotFound(f"No run of this thread is known to have written the message {message_id!r}.")


def _current_branch(thread_id: UUID) -> list[_Step]:
    """The root graph's newest checkpoint and its ancestors, oldest first."""
    rows = Checkpoint.objects.filter(thread_id=str(thread_id), scope="")
    steps = {row[0]: _Step(*row) for row in rows.values_list(*_Step._fields)}
    branch, cursor = [], max(steps, default="")
    while step := steps.pop(cursor, None):
        branch.append(step)
        cursor = step.parent_id
    return branch[::-1]


async def _first_holding(
    caller: Caller, thread: Thread, steps: list[_Step], message_id: str
) -> int:
    """Bisects, since a message stays once it is there. Past the end if the newest step lacks it."""
    low, high = 0, len(steps)
    # Through the graph, since a DeltaChannel's checkpoints hold no value.
    async with thread_graph(caller, thread) as graph:
        while low < high:
            middle = (low + high) // 2
            place = at(thread.pk, CheckpointRef(checkpoint_id=steps[middle].checkpoint_id))
            if _holds((await state_of(graph, place)).values, message_id):
                high = middle
            else:
                low = middle + 1
    return low


async def _holders_between(
    thread_id: UUID, before: _Step, step: _Step | None, message_id: str
) -> set[str]:
    """The runs that saved the message on the way to the step.

    One step may span several runs: a subgraph or a parallel node replies, and the graph pauses.
    """
    whole: RunnableConfig = {"configurable": {"thread_id": str(thread_id)}}
    end = at(thread_id, CheckpointRef(checkpoint_id=step.checkpoint_id)) if step else None
    found: set[str] = set()
    # Newest first, and with the checkpoints of subgraphs.
    async for saved in project_saver().alist(whole, before=end):
        checkpoint_id = saved.config["configurable"]["checkpoint_id"]
        if _holds(saved.checkpoint["channel_values"], message_id):
            found.add(str(saved.metadata.get("run_id")))
        for task_id, channel, value in saved.pending_writes or ():
            if _holds(value, message_id):
                writes = Write.objects.filter(thread_id=str(thread_id), checkpoint_id=checkpoint_id)
                writes = writes.filter(task_id=task_id, channel=channel)
                found.update(await db(list, writes.values_list("run_id", flat=True)))
        if checkpoint_id <= before.checkpoint_id:
            break
    return found


def _started_runs(thread_id: UUID) -> list[UUID]:
    started = Run.objects.filter(thread_id=thread_id, attempt__gt=0).order_by("started_at")
    return list(started.values_list("pk", flat=True))


def _holds(value: Any, message_id: str) -> bool:
    return ("id", message_id) in pairs_in(jsonable(value))
