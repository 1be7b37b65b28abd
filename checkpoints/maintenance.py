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
from checkpoints.progress import (
    forget_used_answer,
    head_id,
    owns_root_checkpoint,
    rewind_unfinished,
)
from checkpoints.sizes import storage, stored_bytes

__all__ = [
    "copy_thread",
    "delete_checkpoint",
    "delete_for_runs",
    "delete_threads",
    "forget_used_answer",
    "head_id",
    "keep_latest",
    "owns_root_checkpoint",
    "rewind_unfinished",
    "storage",
    "stored_bytes",
]
