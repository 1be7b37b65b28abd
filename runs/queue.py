"""Putting a run in its thread's queue. Synchronous, so that it can join a caller's transaction."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from agentseek.core.db import sql
from agentseek.core.db.bridge import atomic, on_commit
from agentseek.core.encoding import column_text
from agentseek.core.errors import Conflict
from agentseek.core.options import options
from assistants import service as assistants
from assistants.graphs import check_graph_id
from checkpoints.models import Checkpoint
from runs import stopping
from runs.answers import Answers
from runs.dispatch import dispatcher
from runs.drafts import Draft
from runs.models import Run
from threads.models import Thread, ThreadStatus
from threads.state import missing_checkpoint


def enqueue(drafts: Sequence[Draft]) -> list[Run]:
    """All of the runs or none. They are dispatched once the transaction has committed."""
    with atomic():
        return [_enqueue(draft) for draft in drafts]


def _enqueue(draft: Draft) -> Run:
    assistant = assistants.find_runnable(draft.assistant_id, draft.assistant_filter)
    check_graph_id(assistant.graph_id)
    run, thread_config = draft.as_run(assistant)
    thread = _locked_thread(draft)
    is_busy = thread.status == ThreadStatus.BUSY
    if is_busy and run.multitask_strategy == "reject":
        raise Conflict("The thread already has a pending or running run.")
    answers = Answers.sent_now(thread, run)
    run.answers = answers and answers.stored()
    if is_busy and run.multitask_strategy in ("interrupt", "rollback"):
        stopping.cancel(thread.runs.all(), run.multitask_strategy, "superseded")
        thread.refresh_from_db(fields=["event_seq", "updated_at"])
    _check_checkpoint(run)

    changed = thread.touch()
    run.created_at = run.updated_at = thread.updated_at
    run.run_at = run.created_at + timedelta(seconds=draft.body.after_seconds)
    run.is_head = not is_busy or _takes_the_lead(run)
    run.seq_base = thread.event_seq
    sql.insert_objects(options().database, [run])
    ids = {name: run.metadata[name] for name in ("graph_id", "assistant_id")}
    changes = {name: getattr(thread, name) for name in changed}
    changes |= {"status": "busy", "metadata": thread.metadata | ids, "config": thread_config}
    sql.update(options().database, Thread, {thread.pk: changes})
    if run.is_head and not draft.body.after_seconds:
        on_commit(partial(dispatcher().send, run.pk))
    return run


def _locked_thread(draft: Draft) -> Thread:
    threads = Thread.objects.light().kept().select_for_update(no_key=True)
    if draft.new_thread is not None:
        sql.insert_objects(options().database, [draft.new_thread], "ON CONFLICT DO NOTHING")
    if draft.is_stateless and draft.new_thread is not None:
        return draft.new_thread
    return threads.filter(draft.thread_filter).find(draft.thread_id)


def _takes_the_lead(run: Run) -> bool:
    """A run that is due goes ahead of one that was put off and has not started."""
    heads = Run.objects.filter(thread_id=run.thread_id, is_head=True)
    heads.filter(attempt=0, run_at__gt=run.run_at).update(is_head=False)
    return not heads.exists()


def _check_checkpoint(run: Run) -> None:
    """From a checkpoint that does not exist, LangGraph would start the thread afresh."""
    place = run.kwargs["config"]["configurable"]
    if checkpoint_id := place.get("checkpoint_id"):
        saved = Checkpoint.objects.filter(thread_id=str(run.thread_id))
        saved = saved.filter(checkpoint_ns=place.get("checkpoint_ns", ""))
        if not saved.filter(checkpoint_id=column_text(checkpoint_id)).exists():
            raise missing_checkpoint(run.thread_id, checkpoint_id)
