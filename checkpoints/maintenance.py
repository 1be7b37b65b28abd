"""What the server asks of the saver's tables, inside a transaction of its own.

Each function is synchronous and uses the calling operating-system thread's connection.
"""

from checkpoints.copies import copy_thread
from checkpoints.deletion import (
    delete_checkpoint,
    delete_for_runs,
    delete_threads,
    keep_latest,
)
from checkpoints.metadata import STOP_KEY
from checkpoints.progress import (
    forget_used_answer,
    has_moved_on,
    head_id,
    owns_root_checkpoint,
    rewind_unfinished,
    stop_at_head,
    undo_stop,
)
from checkpoints.sizes import storage, stored_bytes

__all__ = [
    "STOP_KEY",
    "copy_thread",
    "delete_checkpoint",
    "delete_for_runs",
    "delete_threads",
    "forget_used_answer",
    "has_moved_on",
    "head_id",
    "keep_latest",
    "owns_root_checkpoint",
    "rewind_unfinished",
    "stop_at_head",
    "storage",
    "stored_bytes",
    "undo_stop",
]
