"""Finding the run that wrote a message. A chat page that has been reloaded knows only the id."""

from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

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
    run_id = None
    if before and not (step and step.run_id == before.run_id):
        run_id = await _writer_between(thread.pk, before, step, message_id)
    # If the history before the step has been pruned, any earlier run may have written the message.
    if not run_id and step and (before or await db(_is_first_run, thread.pk, step.run_id)):
        run_id = step.run_id
    # The checkpoints of a copied or imported thread name other runs, or none.
    with suppress(ValueError):
        if await db(thread.runs.filter(pk=(found := UUID(run_id or ""))).exists):
            return found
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


async def _writer_between(
    thread_id: UUID, before: _Step, step: _Step | None, message_id: str
) -> str | None:
    """One step may span several runs: a subgraph or a node replies, and then the graph pauses."""
    end = at(thread_id, CheckpointRef(checkpoint_id=step.checkpoint_id)) if step else None
    found = None
    # Newest first, and with those of subgraphs.
    async for saved in project_saver().alist(
        {"configurable": {"thread_id": str(thread_id)}}, before=end
    ):
        checkpoint_id = saved.config["configurable"]["checkpoint_id"]
        tasks = [task for task, _, x in saved.pending_writes or () if _holds(x, message_id)]
        if tasks:
            writes = Write.objects.filter(thread_id=str(thread_id), checkpoint_id=checkpoint_id)
            writes = writes.filter(task_id__in=tasks, idx__gte=0).order_by("pk")
            found = await db(writes.values_list("run_id", flat=True).first) or found
        elif _holds(saved.checkpoint["channel_values"], message_id):
            found = saved.metadata.get("run_id") or found
        if checkpoint_id <= before.checkpoint_id:
            break
    return found


def _is_first_run(thread_id: UUID, run_id: str) -> bool:
    """Whether no run that acted came before this one."""
    acted = Run.objects.filter(thread_id=thread_id, attempt__gt=0).order_by("started_at")
    return str(acted.values_list("pk", flat=True).first()) == run_id


def _holds(value: Any, message_id: str) -> bool:
    return ("id", message_id) in pairs_in(jsonable(value))
