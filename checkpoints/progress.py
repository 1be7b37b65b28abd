"""How far a thread or one of its runs has got, and undoing part of that for a retry."""

from typing import TYPE_CHECKING

from django.db.models import Exists, Min, QuerySet
from langgraph.checkpoint.serde.types import RESUME

from agentseek.core.compat.checkpoint import NULL_TASK_ID, STATUS_CHANNELS
from checkpoints.tables import checkpoint_rows, chunks, outline_writes, write_rows

if TYPE_CHECKING:
    from checkpoints.models import Checkpoint


def head_id(alias: str, thread_id: str) -> str | None:
    """The id of the root graph's newest checkpoint."""
    return _root_checkpoints(alias, thread_id).values_list("checkpoint_id", flat=True).first()


def owns_root_checkpoint(alias: str, thread_id: str, run_id: str) -> bool:
    return bool(_root_checkpoints(alias, thread_id).filter(run_id=run_id).values("pk")[:1])


def rewind_unfinished(alias: str, thread_id: str, run_id: str) -> bool:
    """Undo a run's command and its unfinished tasks. True if a finished task used its answer."""
    of_run = write_rows(alias).filter(thread_id=thread_id, run_id=run_id)
    first = of_run.aggregate(first=Min("checkpoint_id"))["first"]
    writes = outline_writes(alias, thread_id, since=first) if first else []
    finished = {
        x.task for x in writes if x.task_id != NULL_TASK_ID and x.channel not in STATUS_CHANNELS
    }
    own = [write for write in writes if write.run_id == run_id]
    # A subgraph's own input stays, like its checkpoints, which may replay it.
    undone = [
        x.id
        for x in own
        if x.task not in finished and (not x.scope or x.channel in STATUS_CHANNELS)
    ]
    for some in chunks(undone):
        write_rows(alias).filter(pk__in=some).delete()
    return any(write.channel == RESUME and write.task in finished for write in own)


def forget_used_answer(alias: str, thread_id: str, run_id: str) -> None:
    """Empty the slot of an answer that a task took. The row stays, to cover any older answer."""
    answers = write_rows(alias).filter(thread_id=thread_id, run_id=run_id, channel=RESUME)
    was_taken = Exists(answers.exclude(task_id=NULL_TASK_ID))
    answers.filter(was_taken, task_id=NULL_TASK_ID).update(value=None, blob_id=0)


def _root_checkpoints(alias: str, thread_id: str) -> "QuerySet[Checkpoint]":
    rows = checkpoint_rows(alias).filter(thread_id=thread_id, scope="", is_remnant=False)
    return rows.order_by("-checkpoint_id")
