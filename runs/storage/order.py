"""Everything that one commit of the writer may write, in the order in which it is written.

The writer first checks the batch's fences. That locks their threads and runs, and moves the
revision of a thread that is being edited. Three things have transactions of their own: a run's
creation (`runs.lifecycle.enqueue`), the result of a `once` call, and a write to the store.
"""

from agentseek.core.db.writer import Writer
from checkpoints.operations import Save
from runs.comparison.endings import record_measures
from runs.crons.firing import record_failures
from runs.lifecycle import hooks
from runs.lifecycle.children import Lend
from runs.lifecycle.claim import Claim
from runs.lifecycle.requeue import ClearSuspect, Requeue
from runs.limits.tenants import CountRefusal
from runs.once.counting import SaveFinishedTask
from runs.prompts.recorder import SavePrompts
from runs.storage.events import Record
from runs.storage.rewinds import Reopen, Rewind, UndoStop
from runs.tracing.metrics import record_outcomes
from runs.tracing.trace import SaveCall, SaveTrace
from runs.waits.recording import record_waits
from runs.webhooks.outbox import record_webhooks
from runs.webhooks.project_webhook import record_project_webhook
from runs.webhooks.receivers import record_signals
from threads.edit_saver import SaveEdit

OPERATIONS = (
    # Taking back an attempt's own work, earlier runs' answers, and what a Stop has added.
    Rewind,
    Reopen,
    UndoStop,
    # The `once` calls of a finished task. Then checkpoints and writes: a run's, and an edit's.
    SaveFinishedTask,
    Save,
    SaveEdit,
    # Spans with the usage of the run and of its ancestors, and the ledger's model calls.
    SaveTrace,
    SaveCall,
    # What models and tools were sent, and what they gave back.
    SavePrompts,
    # Large copies of the state, and events. Then, for each run that ends: a Stop's checkpoint, the
    # run's status, its thread's summary, the next head of the thread's queue, `ENDING_HOOKS`, and
    # the emptying of the answer that the run has used.
    Record,
    # A run that is no longer suspected of killing its workers.
    ClearSuspect,
    # A run that waits for another, which may then be claimed in its place.
    Lend,
    # A run that goes back to the queue. It counts the events above.
    Requeue,
    # How often limits have refused each tenant.
    CountRefusal,
    # Last, and skipping locked rows, so that a claim waits for nothing but other claims' commits.
    Claim,
)

# What other features write when runs end, also when a request ends a run that no worker holds.
# A rollback is no ending. Crons are last, since everybody locks them after threads and runs.
ENDING_HOOKS = (
    record_waits,
    record_outcomes,
    record_measures,
    record_webhooks,
    record_project_webhook,
    record_signals,
    record_failures,
)


def register() -> None:
    Writer.order, hooks.registered = OPERATIONS, ENDING_HOOKS
