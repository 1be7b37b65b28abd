"""How far a thread or one of its runs has got, and undoing part of that for a retry."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from django.db.models import Exists, Min, QuerySet
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import RESUME

from agentseek.core.compat.checkpoint import NULL_TASK_ID, STATUS_CHANNELS
from checkpoints.deletion import ThreadRows
from checkpoints.metadata import STOP_KEY
from checkpoints.tables import checkpoint_rows, chunks, outline_writes, write_rows

if TYPE_CHECKING:
    from checkpoints.models import Checkpoint


def head_id(alias: str, thread_id: str) -> str | None:
    """The id of the root graph's newest checkpoint."""
    return _root_checkpoints(alias, thread_id).values_list("checkpoint_id", flat=True).first()


def owns_root_checkpoint(alias: str, thread_id: str, run_id: str) -> bool:
    """Only checkpoints that the graph made count, not those that close open tool calls."""
    own = _root_checkpoints(alias, thread_id).filter(run_id=run_id)
    return bool(own.exclude(metadata__holds={"source": "update"}).values("pk")[:1])


def has_moved_on(alias: str, thread_id: str, checkpoint_ids: Collection[str]) -> bool:
    """Whether a step, an edit or a fork has followed any of these checkpoints."""
    rows = checkpoint_rows(alias).filter(thread_id=thread_id, is_remnant=False)
    return rows.filter(parent_id__in=checkpoint_ids).exists()


def stop_at_head(alias: str, thread_id: str) -> "Checkpoint | None":
    """The newest checkpoint, if a Stop has added it and the step before it is still kept."""
    roots = _root_checkpoints(alias, thread_id)
    head = roots.only("checkpoint_id", "parent_id", "metadata").first()
    if head is None or not (head.metadata.get(STOP_KEY) and head.metadata["source"] == "update"):
        return None
    return head if roots.filter(checkpoint_id=head.parent_id).exists() else None


def undo_stop(alias: str, serde: SerializerProtocol, thread_id: str) -> bool:
    """Delete a Stop's checkpoint, and the writes that made it. False if there is none."""
    if (stop := stop_at_head(alias, thread_id)) is None:
        return False
    task = "", stop.parent_id, stop.metadata["run_id"]
    rows = ThreadRows(alias, serde, thread_id)
    rows.delete(lambda row: row.id == stop.pk, lambda write: write.task == task)
    return True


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
