"""Copying a thread inside the database."""

from agentseek.core.db.sql import execute, marks
from checkpoints import blobs
from checkpoints.tables import BLOBS, CHECKPOINTS, WRITES, chunks, outline_writes, standing


def copy_thread(alias: str, source: str, target: str) -> None:
    """The copy's rows belong to no run, so deleting the original's runs leaves it alone."""
    if execute(alias, f"SELECT 1 FROM {CHECKPOINTS} WHERE thread_id = %s LIMIT 1", [target]):
        raise ValueError(f"Thread {target!r} has checkpoints already. Delete it, or pick another.")

    def copy(table: str, columns: str, ids: list[int] | None = None) -> None:
        run, no_run = ("", "") if table == BLOBS else (", run_id", ", ''")
        chosen = f"AND id IN ({marks(ids)})" if ids else ""
        sql = f"""
            INSERT INTO {table} (thread_id, {columns}{run}) SELECT %s, {columns}{no_run}
            FROM {table} WHERE thread_id = %s {chosen} ON CONFLICT DO NOTHING"""
        execute(alias, sql, [target, source, *(ids or ())])

    blobs.lock_all(alias, source)
    # In this order, whatever a row refers to is copied too, though a run is adding to the source.
    shared = "scope, checkpoint_id, is_remnant"
    copy(CHECKPOINTS, f"{shared}, checkpoint_ns, parent_id, metadata, channels, header, inline")
    for ids in chunks(write.id for write in standing(outline_writes(alias, source))):
        copy(WRITES, f"{shared}, task_id, idx, task_path, channel, kind, value, blob_id", ids)
    copy(BLOBS, "blob_id, base_id, number, weight, size, channel, kind, data")
