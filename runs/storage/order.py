"""Everything that one commit of the writer may write, in the order in which it is written.

The writer first checks the fences of the whole batch, which locks their threads and runs. A run's
creation is not listed: `runs.lifecycle.enqueue` has a writer of its own.
"""

from agentseek.core.db.writer import Writer
from checkpoints.operations import Save
from runs.crons.firing import record_failures
from runs.lifecycle import finish
from runs.lifecycle.claim import Claim
from runs.lifecycle.requeue import Requeue
from runs.limits.tenants import CountRefusal
from runs.once.counting import SaveFinishedTask
from runs.storage.events import Record
from runs.storage.rewinds import Reopen, Rewind, UndoStop
from runs.tracing.metrics import record_outcomes
from runs.tracing.trace import SaveCall, SaveTrace
from runs.webhooks.outbox import record_webhooks
from runs.webhooks.receivers import record_signals
from threads.edit_saver import SaveEdit

OPERATIONS = (
    # Before a graph starts: taking back an earlier attempt's work, earlier answers, and a Stop.
    Rewind,
    Reopen,
    UndoStop,
    # The `once` calls of a finished task. Then checkpoints and writes: a run's, and an edit's.
    SaveFinishedTask,
    Save,
    SaveEdit,
    # Spans with the run's usage, and the ledger's model calls.
    SaveTrace,
    SaveCall,
    # Events. Then, for each run that ends: a Stop's checkpoint, the run's status, its thread's
    # summary, the next head of the thread's queue, and `ENDING_HOOKS`.
    Record,
    # A run that goes back to the queue. It counts the events above.
    Requeue,
    CountRefusal,
    # Last, and skipping locked rows, so that a claim waits for nothing but other claims' commits.
    Claim,
)

# What other features write when runs end, also when a request ends a run that no worker holds.
# Crons are last, since everybody locks a cron after its thread and its runs.
ENDING_HOOKS = (record_outcomes, record_webhooks, record_signals, record_failures)


def register() -> None:
    Writer.order, finish.ending_hooks = OPERATIONS, ENDING_HOOKS
