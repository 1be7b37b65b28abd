"""Putting runs in their threads' queues. Synchronous, so it can join a caller's transaction."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import cache, partial
from typing import Any, Self
from uuid import UUID

from agentseek.core.db import sql
from agentseek.core.db.bridge import Bridge, atomic, on_commit
from agentseek.core.db.bundling import Rows
from agentseek.core.db.writer import Operation, Writer
from agentseek.core.encoding import column_text
from agentseek.core.errors import Conflict, RequestError
from agentseek.core.options import options
from assistants import service as assistants
from assistants.graphs import check_graph_id
from assistants.models import Assistant
from checkpoints.models import Checkpoint
from runs import stopping
from runs.answers import Answers
from runs.dispatch import dispatcher
from runs.drafts import Draft
from runs.models import Run
from threads.models import Thread, ThreadStatus, missing_thread
from threads.state import missing_checkpoint

_THREAD_FIELDS = (
    *("thread_id", "status", "metadata", "config"),
    *("event_seq", "ttl_minutes", "updated_at"),
)


class Enqueue(Operation):
    """The requests of one moment share their statements and their commit."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        for operation, outcome in zip(batch, _enqueue([x.draft for x in batch]), strict=True):
            if isinstance(outcome, Run):
                operation.result = outcome
            else:
                operation.error = outcome


@cache
def creator() -> Writer:
    """Not the graphs' writer: a create may wait for locks, and takes them in another order."""
    return Writer(Bridge(options().database, width=1, name="creator"))


def enqueue(drafts: Sequence[Draft]) -> list[Run]:
    """All of the runs or none. They are dispatched once the transaction has committed."""
    with atomic():
        outcomes = _enqueue(drafts)
        for refusal in outcomes:
            if isinstance(refusal, RequestError):
                raise refusal
    return [run for run in outcomes if isinstance(run, Run)]


def _enqueue(drafts: Sequence[Draft]) -> list[Run | RequestError]:
    """A refusal is returned if it has changed nothing, and raised if there is something to undo."""
    alias = options().database
    assistants.hold(draft.assistant_id for draft in drafts)
    if new := {x.thread_id: x.new_thread for x in reversed(drafts) if x.new_thread}:
        sql.insert_objects(alias, [new[key] for key in sorted(new)], "ON CONFLICT DO NOTHING")
    threads: dict[UUID, Thread] = {}
    sql.defer(alias, *_locking({x.thread_id for x in drafts}), partial(_keep, threads))
    found = assistants.find_runnable([(x.assistant_id, x.assistant_filter) for x in drafts])
    sql.catch_up(alias)
    outcomes: list[Run | RequestError] = []
    unsaved: dict[UUID, tuple[Run, dict[str, Any]]] = {}
    for draft, assistant in zip(drafts, found, strict=True):
        if draft.thread_id in unsaved:
            # A thread's second run must find the first in the queue.
            _save(unsaved)
            unsaved = {}
            _keep(threads, sql.execute(alias, *_locking([draft.thread_id])))
        try:
            unsaved[draft.thread_id] = _place(draft, assistant, threads.get(draft.thread_id))
            outcomes.append(unsaved[draft.thread_id][0])
        except RequestError as refusal:
            if draft.new_thread or draft.body.multitask_strategy in ("interrupt", "rollback"):
                raise
            outcomes.append(refusal)
    if unsaved:
        _save(unsaved)
    return outcomes


def _locking(thread_ids: Collection[UUID]) -> tuple[str, list[str]]:
    alias = options().database
    statement = f"""SELECT {sql.columns(Thread, _THREAD_FIELDS)} FROM {Thread._meta.db_table}
        WHERE thread_id IN ({sql.marks(thread_ids)}) AND discard_at IS NULL
        ORDER BY thread_id {sql.locking(alias, "FOR NO KEY UPDATE")}"""
    return statement, [thread_id.hex for thread_id in thread_ids]


def _keep(threads: dict[UUID, Thread], rows: Rows) -> None:
    found = (sql.as_object(options().database, Thread, row, _THREAD_FIELDS) for row in rows)
    threads.update({thread.pk: thread for thread in found})


def _place(draft: Draft, assistant: Assistant, thread: Thread | None) -> tuple[Run, dict[str, Any]]:
    """Make room for the run. Returns it, unsaved, with the changes to its thread."""
    allowed = Thread.objects.filter(draft.thread_filter) if draft.thread_filter else None
    if thread is None or (allowed is not None and not allowed.filter(pk=thread.pk).exists()):
        raise missing_thread(draft.thread_id)
    check_graph_id(assistant.graph_id)
    run, config = draft.as_run(assistant)
    is_busy = thread.status == ThreadStatus.BUSY
    if is_busy and run.multitask_strategy == "reject":
        raise Conflict("The thread already has a pending or running run.")
    if answers := Answers.sent_now(thread, run):
        run.answers = answers.stored()
    if is_busy and run.multitask_strategy in ("interrupt", "rollback"):
        stopping.cancel(thread.runs.all(), run.multitask_strategy, "superseded")
        thread.refresh_from_db(fields=["metadata", "config", "event_seq", "updated_at"])
    _check_checkpoint(run)

    changes = {name: getattr(thread, name) for name in thread.touch()} | {"status": "busy"}
    run.created_at = run.updated_at = thread.updated_at
    run.run_at = run.created_at + timedelta(seconds=draft.body.after_seconds)
    run.is_head = not is_busy or _takes_the_lead(run)
    run.seq_base = thread.event_seq
    metadata = thread.metadata | {name: run.metadata[name] for name in ("graph_id", "assistant_id")}
    if (metadata, config) != (thread.metadata, thread.config):
        changes |= {"metadata": metadata, "config": config}
    return run, changes


def _save(placed: dict[UUID, tuple[Run, dict[str, Any]]]) -> None:
    alias, runs = options().database, [run for run, _ in placed.values()]
    sql.insert_objects(alias, runs)
    sql.update(alias, Thread, {thread_id: changes for thread_id, (_, changes) in placed.items()})
    for run in runs:
        if run.is_head and run.run_at == run.created_at:
            on_commit(partial(dispatcher().send, run.pk))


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
