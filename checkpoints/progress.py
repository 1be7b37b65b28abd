"""How far a thread or one of its runs has got, for answering interrupts and for retries."""

from langgraph._internal._constants import NULL_TASK_ID
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.pregel._task_status import CONTROL_WRITES, read_task_statuses

from agentseek.core.db.sql import execute, marks
from checkpoints.codec import Codec
from checkpoints.reading import Reader, despite_deletions
from checkpoints.recent import Recent
from checkpoints.tables import (
    CHECKPOINTS,
    WRITES,
    Place,
    WriteOutline,
    among,
    chunks,
    outline_writes,
)

_ROOT = f"FROM {CHECKPOINTS} WHERE thread_id = %s AND scope = '' AND NOT is_remnant"
_OF_RUN = "thread_id = %s AND run_id = %s"
_NEWEST = "ORDER BY checkpoint_id DESC LIMIT 1"


def head_id(alias: str, thread_id: str) -> str | None:
    """The id of the root graph's newest checkpoint."""
    rows = execute(alias, f"SELECT checkpoint_id {_ROOT} {_NEWEST}", [thread_id])
    return rows[0][0] if rows else None


def owns_root_checkpoint(alias: str, thread_id: str, run_id: str) -> bool:
    return bool(execute(alias, f"SELECT 1 {_ROOT} AND run_id = %s {_NEWEST}", [thread_id, run_id]))


def open_interrupts(alias: str, serde: SerializerProtocol, thread_id: str) -> list[str]:
    """The ids of the interrupts that wait for an answer at the head."""
    reader = Reader(alias, Codec(serde), Recent())
    writes = despite_deletions(reader.pending_writes, Place(thread_id, "", ""), INTERRUPT)
    statuses = read_task_statuses(writes).values()
    return list(dict.fromkeys(x.id for status in statuses for x in status.pending_interrupts))


def rewind_unfinished(alias: str, thread_id: str, run_id: str) -> bool:
    """Undo a run's command and its unfinished tasks. True if a finished task used its answer."""
    touched = among(alias, f"SELECT checkpoint_id FROM {WRITES} WHERE {_OF_RUN}")
    writes = outline_writes(alias, thread_id, f"checkpoint_id {touched}", [thread_id, run_id])
    finished = {
        _task(x) for x in writes if x.task_id != NULL_TASK_ID and x.channel not in CONTROL_WRITES
    }
    own = [write for write in writes if write.run_id == run_id]
    # A subgraph's own input stays, like its checkpoints, which may replay it.
    undone = [
        x.id
        for x in own
        if _task(x) not in finished and (not x.scope or x.channel in CONTROL_WRITES)
    ]
    for some in chunks(undone):
        execute(alias, f"DELETE FROM {WRITES} WHERE id IN ({marks(some)})", some)
    return any(write.channel == RESUME and _task(write) in finished for write in own)


def forget_used_answer(alias: str, thread_id: str, run_id: str) -> None:
    """Empty the slot of an answer that a task took. The row stays, to cover any older answer."""
    answers = f"{_OF_RUN} AND channel = %s"
    sql = f"""
        UPDATE {WRITES} SET value = NULL, blob_id = 0 WHERE {answers} AND task_id = %s
        AND EXISTS (SELECT 1 FROM {WRITES} WHERE {answers} AND task_id <> %s)"""
    execute(alias, sql, [thread_id, run_id, RESUME, NULL_TASK_ID] * 2)


def _task(write: WriteOutline) -> tuple[str, str, str]:
    return write.scope, write.checkpoint_id, write.task_id
