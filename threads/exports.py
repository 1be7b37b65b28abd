"""A thread's history, for a file."""

from collections.abc import Iterator
from typing import Any
from uuid import UUID

from checkpoints.saver import project_saver
from threads.snapshots import checkpoint_json
from threads.state import at


def checkpoints_with_writes(thread_id: UUID) -> Iterator[dict[str, Any]]:
    """Each checkpoint has its writes, not its values, which would repeat the whole chat."""
    for saved in project_saver().list(at(thread_id)):
        yield {
            "checkpoint": checkpoint_json(saved.config),
            "parent_checkpoint": checkpoint_json(saved.parent_config),
            "created_at": saved.checkpoint["ts"],
            "metadata": saved.metadata,
            "writes": [
                {"task_id": task_id, "wrote": {channel: value}}
                for task_id, channel, value in saved.pending_writes or ()
            ],
        }
