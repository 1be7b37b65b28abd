"""Putting runs in their threads' queues. Synchronous, so it can join a caller's transaction."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any, Self
from uuid import UUID

from asgiref.sync import async_to_sync
from django.db.models import Q

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.db import sql
from agentseek.core.db.bridge import Bridge, atomic
from agentseek.core.db.sealed_fields import own_customer, set_customer
from agentseek.core.db.writer import Operation, Writer
from agentseek.core.encoding import column_text, dumps
from agentseek.core.errors import Conflict, RequestError
from agentseek.core.lifetime import resource
from assistants.models import Assistant, graph_of_default
from checkpoints.models import Checkpoint
from checkpoints.progress import stop_at_head
from runs.lifecycle import statements
from runs.lifecycle.answers import answers_sent_now, overtaken_answers
from runs.lifecycle.cancel import cancel
from runs.lifecycle.dispatch import dispatch_on_commit
from runs.lifecycle.repeats import unless_repeated
from runs.limits.admission import Admission, counting_refusals, locks_its_creates
from runs.limits.priority import NO_GROUP, ThreadPriority, ask_for_priority
from runs.models import Run
from runs.spec import CHECKPOINT_KEYS
from runs.submission import Submission
from threads.models import Thread, ThreadStatus, missing_thread
from threads.state import missing_checkpoint

_CHANGED_BY_A_CANCEL = ("metadata", "config", "event_seq", "updated_at")


class Enqueue(Operation[Run]):
    """The requests of one moment share their statements and their commit."""

    # The lock that the create may wait for, so that all that wait for it are set aside.
    owner: UUID | str = ""

    def __init__(self, submission: Submission) -> None:
        self.submission, tenant = submission, submission.tenant
        self.size = len(dumps([submission.spec.input, submission.spec.command]))
        self.owner = tenant if locks_its_creates(tenant) else submission.thread_id

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        outcomes = unless_repeated([x.submission for x in batch], _enqueue)
        for operation, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, Run):
                operation.result = outcome
            else:
                operation.error = outcome


@resource
def enqueue_writer() -> Writer:
    """Creates have a writer apart from the graphs', since they lock assistants before threads."""
    return Writer(Bridge(options().database, width=1, name="enqueue"))


def enqueue(submissions: Sequence[Submission]) -> list[Run]:
    """All of the runs or none. They are dispatched once the transaction has committed."""
    # A host's view has no periodic task that would do this.
    clock.synchronize()
    for submission in submissions:
        # Here, and not on another connection, since the caller may not have committed the thread.
        if submission.needs_priority and (facts := submission.read_priority()):
            submission.priority = async_to_sync(ask_for_priority)(submission.caller, facts)
    with counting_refusals(), atomic():
        outcomes = unless_repeated(submissions, _enqueue)
        for refusal in outcomes:
            if isinstance(refusal, RequestError):
                raise refusal
    return [run for run in outcomes if isinstance(run, Run)]


def _enqueue(submissions: Sequence[Submission]) -> list[Run | RequestError]:
    """A refusal is returned if it has changed nothing, and raised if there is something to undo."""
    alias = options().database
    hold_assistants(submission.assistant_id for submission in submissions)
    for submission in submissions:
        if submission.new_thread:
            set_customer(submission.new_thread, submission.caller.customer)
    if new := {x.thread_id: x.new_thread for x in reversed(submissions) if x.new_thread}:
        sql.insert_objects(alias, [new[key] for key in sorted(new)], skip_existing=True)
    threads: dict[UUID, Thread] = {}
    statements.lock_threads(alias, {x.thread_id for x in submissions}, threads)
    admission = Admission(submission.tenant for submission in submissions)
    statements.read_tenants(alias, admission.tenants)
    found = find_assistants([(x.assistant_id, x.assistant_filter) for x in submissions])
    sql.flush(alias)
    outcomes: list[Run | RequestError] = []
    unsaved: dict[UUID, tuple[Run, dict[str, Any]]] = {}
    for submission, assistant in zip(submissions, found, strict=True):
        if submission.thread_id in unsaved:
            # A thread's second run must find the first in the queue.
            _save(unsaved)
            unsaved = {}
            statements.lock_threads(alias, [submission.thread_id], threads)
            sql.flush(alias)
        try:
            thread = threads.get(submission.thread_id)
            unsaved[submission.thread_id] = _place(submission, assistant, thread, admission)
            outcomes.append(unsaved[submission.thread_id][0])
        except RequestError as refusal:
            stops_others = submission.body.multitask_strategy in ("interrupt", "rollback")
            if submission.new_thread or stops_others:
                raise
            outcomes.append(refusal)
    if unsaved:
        _save(unsaved)
    return outcomes


def hold_assistants(ids: Iterable[UUID]) -> None:
    """So that a deletion cannot miss a new run. Call it before any thread is locked.

    A graph's default assistant needs no lock: if it is deleted, it is made again.
    """
    if others := {key for key in ids if not graph_of_default(key)}:
        statements.keep_assistants(options().database, others)


def find_assistants(wanted: Sequence[tuple[UUID, Q]]) -> list[Assistant]:
    """For each id and the filter that it must pass, after `hold_assistants`."""
    graphs = {key: graph_id for key, _ in wanted if (graph_id := graph_of_default(key))}
    defaults = statements.read_assistants(options().database, graphs) if graphs else []
    found = {assistant.pk: assistant for assistant in defaults}
    found |= {key: Assistant.objects.add_default(graphs[key]) for key in graphs.keys() - found}
    return [
        found.get(key) or Assistant.objects.filter(allowed).find(key) for key, allowed in wanted
    ]


def start_runs_from_the_future() -> None:
    """A run that was not put off is due, although the clock has been set back since it was made."""
    early = Run.objects.from_the_future()
    if early.exists():
        with atomic():
            locked = early.only("pk").select_for_update(no_key=True, skip_locked=True)
            Run.objects.filter(pk__in=[run.pk for run in locked]).update(run_at=clock.now())


def note_retry(thread: Thread, retry: Run) -> bool:
    """Point a stateless run at its retry. False if it has been retried before."""
    return bool(thread.runs.filter(retried_as=None).update(retried_as=retry.pk))


def refuse_a_stateless_thread(thread_id: UUID) -> None:
    """Such a thread is deleted when its run ends, with whatever else was put on it."""
    last = Run.objects.filter(thread_id=thread_id).only("kwargs").order_by("created_at").last()
    if last is not None and last.spec.temporary:
        advice = 'Start that run with on_completion="keep", or use a thread of your own.'
        raise Conflict(f"Thread {thread_id} is a stateless run's, and goes with it. {advice}")


def _place(
    submission: Submission, assistant: Assistant, thread: Thread | None, admission: Admission
) -> tuple[Run, dict[str, Any]]:
    """Make room for the run. Returns it, unsaved, with the changes to its thread."""
    allowed = Thread.objects.filter(submission.thread_filter) if submission.thread_filter else None
    if thread is None or (allowed is not None and not allowed.filter(pk=thread.pk).exists()):
        raise missing_thread(submission.thread_id)
    if submission.priority:
        # Another first run may have been quicker.
        submission.priority = ThreadPriority.of(thread) or submission.priority
    run, config = submission.as_run(assistant)
    is_busy = thread.status == ThreadStatus.BUSY
    if is_busy:
        refuse_a_stateless_thread(thread.pk)
    delay = timedelta(seconds=submission.body.after_seconds)
    if (delay or submission.cron_id) and run.spec.replaces_a_pause:
        run.waits_out_pauses = _waits_out_pauses(submission, thread)
    is_held = run.waits_out_pauses and thread.has_paused
    if is_busy and run.multitask_strategy == "reject" and _is_rejected(thread, run):
        raise Conflict("The thread already has a pending or running run.")
    run.answers = answers = answers_sent_now(thread, run, delay, submission.is_wake_up)
    overtaken = overtaken_answers(thread, answers.ids, delay) if answers and is_busy else []
    is_answer = submission.is_wake_up or bool(answers and answers.ids)
    admission.check(run.tenant, is_answer)
    if is_busy and run.multitask_strategy in ("interrupt", "rollback"):
        cancel(thread.runs.all(), run.multitask_strategy, "superseded")
        thread.refresh_from_db(fields=_CHANGED_BY_A_CANCEL)
    _check_checkpoint(run)
    if overtaken:
        cancel(thread.runs.filter(pk__in=overtaken), "interrupt", "superseded")
        thread.refresh_from_db(fields=_CHANGED_BY_A_CANCEL)
    if answers:
        # LangGraph would take a subgraph's checkpoint for time travel, and drop earlier answers.
        _start_from(run, answers.branch)
    admission.count(run.tenant, is_answer)

    changes = {name: getattr(thread, name) for name in thread.touch()} | {"status": "busy"}
    run.created_at = run.updated_at = thread.updated_at
    # If the clock has been set back, `created_at` is in the future. It still orders a queue.
    start = run.created_at if is_busy and not delay else min(run.created_at, clock.now())
    run.run_at = start + delay
    run.is_head = not is_held and (not is_busy or _becomes_head(run))
    run.seq_base = thread.event_seq
    metadata = thread.metadata | {name: run.metadata[name] for name in ("graph_id", "assistant_id")}
    # A thread keeps the first customer's key that it gets, whoever starts its later runs.
    kept = own_customer(thread)
    set_customer(run, customer := kept or submission.caller.customer)
    if (metadata, config, customer) != (thread.metadata, thread.config, kept):
        changes |= {"metadata": metadata, "config": config}
    if submission.priority and thread.run_priority is None:
        changes |= submission.priority._asdict()
        if submission.priority.fairness_group != NO_GROUP:
            changes["tenant"] = run.tenant
    return run, changes


def _save(placed: dict[UUID, tuple[Run, dict[str, Any]]]) -> None:
    alias, runs = options().database, [run for run, _ in placed.values()]
    sql.insert_objects(alias, runs)
    changes = {run.thread_id: of_thread for run, of_thread in placed.values()}
    sql.update(alias, Thread, changes, sealed_like={run.thread_id: run for run in runs})
    for run in runs:
        if run.is_head and run.run_at <= run.created_at:
            dispatch_on_commit(run.pk)


def _is_rejected(thread: Thread, run: Run) -> bool:
    """On a busy thread. A run that ends a pause overtakes those that are put off."""
    return run.waits_out_pauses or not thread.has_paused or thread.runs.due().exists()


def _waits_out_pauses(submission: Submission, thread: Thread) -> bool:
    """For a delayed run or a cron's. Raises if the cron is to skip this firing."""
    if not thread.has_paused:
        return True
    if thread.status == ThreadStatus.BUSY and thread.runs.due().exists():
        # A run that cancels the answer must not then wait for it.
        return submission.body.multitask_strategy not in ("interrupt", "rollback")
    if submission.cron_id:
        raise Conflict("The thread is paused, and this run would replace what it waits for.")
    return True


def _becomes_head(run: Run) -> bool:
    """A run that is due goes ahead of one that was put off and has not started."""
    heads = Run.objects.filter(thread_id=run.thread_id, is_head=True)
    heads.filter(attempt=0, run_at__gt=run.run_at).update(is_head=False)
    return not heads.exists()


def _check_checkpoint(run: Run) -> None:
    """From a checkpoint that does not exist, LangGraph would start the thread afresh."""
    place = run.spec.configurable
    if checkpoint_id := place.get("checkpoint_id"):
        saved = Checkpoint.objects.filter(thread_id=str(run.thread_id))
        saved = saved.filter(checkpoint_ns=place.get("checkpoint_ns", ""))
        if not saved.filter(checkpoint_id=column_text(checkpoint_id)).exists():
            raise missing_checkpoint(run.thread_id, checkpoint_id)
        stop = run.spec.goes_on and stop_at_head(options().database, str(run.thread_id))
        if stop and stop.checkpoint_id == checkpoint_id:
            # A page sends the checkpoint that it shows. This run replaces that one.
            _start_from(run, None)


def _start_from(run: Run, checkpoint_id: str | None) -> None:
    """From that checkpoint of the root graph, or with None from the newest."""
    place = run.spec.configurable
    for name in CHECKPOINT_KEYS:
        place.pop(name, None)
    if checkpoint_id:
        place["checkpoint_id"] = checkpoint_id
