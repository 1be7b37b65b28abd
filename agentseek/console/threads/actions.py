"""What an operator can do to a thread."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any
from uuid import UUID

from asgiref.sync import async_to_sync
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Model, ProtectedError, RestrictedError
from django.db.models.deletion import Collector
from django.http import FileResponse, QueryDict

from agentseek.console.approvals.questions import is_paused, questions_of, typed_json, typed_text
from agentseek.console.runs import reruns
from agentseek.console.shared.actions import DELETE, Action, Caution, Done
from agentseek.console.shared.markup import short, short_checkpoint
from agentseek.console.shared.money import run_without_costs, without_amounts
from agentseek.console.shared.redaction import redacted, redacted_settings
from agentseek.console.shared.restoring import has_mask, restored
from agentseek.console.shared.timeline import Step, id_of, place
from agentseek.core.auth.access import SERVER
from agentseek.core.config.options import options
from agentseek.core.encoding import column_text, jsonable, write_json
from agentseek.core.errors import Conflict, RequestError
from checkpoints.models import Checkpoint, Write
from checkpoints.saver import project_saver
from runs import service as runs
from runs.feedback.models import FeedbackToken
from runs.prompts.models import PromptPage
from runs.tracing.models import TracePage
from threads import service as threads
from threads.edits import branch_state
from threads.exports import checkpoints_with_writes
from threads.models import Thread
from threads.state import missing_checkpoint

_BEFORE_PRUNING = Caution("The current state stays. Every earlier step of the timeline is deleted.")
# A larger export goes to disk.
_IN_MEMORY_BYTES = 32 * 1024 * 1024


def answer(thread: Thread, form: QueryDict) -> Done:
    reruns.check_unchanged(thread, form.get("revision"))
    question = next((x for x in questions_of(thread) if x.id == form.get("interrupt")), None)
    if question is None:
        raise Conflict("That interrupt is not waiting. It may have been answered already.")
    value, summary = question.answer(form, thread)
    run = reruns.resume(thread, {question.id: value})
    return Done(f"Answered with {summary}, as run {short(run.pk)}.")


def go_on(thread: Thread, form: QueryDict) -> Done:
    reruns.check_unchanged(thread, form.get("revision"))
    if not is_paused(thread) or thread.interrupts:
        raise Conflict("The thread is not paused between two steps.")
    run = reruns.resume(thread, None)
    return Done(f"Continued as run {short(run.pk)}.")


def fork(thread: Thread, form: QueryDict) -> Done:
    wanted = column_text(form.get("checkpoint", ""))
    rows = Checkpoint.objects.filter(thread_id=str(thread.pk), checkpoint_id=wanted)
    if (found := rows.values("run_id", "metadata").first()) is None:
        raise missing_checkpoint(thread.pk, wanted)
    # A fork gives a subgraph a new namespace, so LangGraph can only start that from its beginning.
    start = found["metadata"].get("parents", {}).get("", wanted)
    if (origin := project_saver().get_tuple(place(thread.pk, checkpoint_id=start))) is None:
        raise missing_checkpoint(thread.pk, start)
    text, is_last = typed_text(form, "values"), Step(origin, None, {}).ends_graph
    values = typed_json(text, "The update") if text else {}
    if has_mask(values):
        values = restored(values, jsonable(origin.checkpoint["channel_values"]))
    forked = f"Forked from checkpoint {short_checkpoint(start)}"
    forked += "" if values == {} else " with a changed state"
    if text or is_last:
        start = id_of(async_to_sync(branch_state)(SERVER, thread.pk, origin, values))
    if is_last:
        return Done(f"{forked}. No node comes after that step, so none ran.")
    try:
        run = reruns.fork(thread.pk, start, found["run_id"])
    except RequestError as refusal:
        if not text:
            raise
        # The update has been committed, on a connection of its own.
        changed = f"Changed the state, as checkpoint {short_checkpoint(start)}, but started no run."
        return Done(column_text(f"{changed} {refusal}"), level=messages.WARNING)
    return Done(f"{forked}, as run {short(run.pk)}.")


def copy(thread: Thread, form: QueryDict) -> Done:
    made = async_to_sync(threads.copy)(SERVER, thread.pk)
    return Done(f"Copied to thread {made.pk}.", show=made)


def prune(thread: Thread, form: QueryDict) -> Done:
    if not async_to_sync(runs.prune_threads)(SERVER, [thread.pk], "keep_latest"):
        raise Conflict("A thread cannot be pruned while it has a pending or running run.")
    return Done("Pruned to the newest checkpoint.")


def delete(thread: Thread, form: QueryDict) -> Done:
    async_to_sync(runs.delete_thread)(SERVER, thread.pk)
    return Done(f"Deleted thread {thread.pk}.")


class _Download(FileResponse):
    block_size = 256 * 1024

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # Under ASGI, Django would read the whole file before it sent any.
        for block in self:
            yield block


def export(thread: Thread, form: QueryDict, with_costs: bool = False) -> Done:
    runs = (
        run.as_json()
        | {"kwargs": redacted_settings(run.kwargs), "failure": run.failure and run.failure.stored()}
        for page in Paginator(thread.runs.defer("secrets").order_by("created_at", "pk"), 20)
        for run in page
    )
    shown = runs if with_costs else map(run_without_costs, runs)
    checkpoints = checkpoints_with_writes(thread.pk)
    lists = {"runs": map(redacted, shown), "checkpoints": map(redacted, checkpoints)}
    summary = thread.as_json() | {"error": without_amounts(thread.error)}
    # The file is written before it is sent, so a failure is shown.
    file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 (the response closes it)
    write_json(file, {"thread": redacted(summary), **lists})
    file.seek(0)
    name = f"thread-{thread.pk}.json"
    download = _Download(file, as_attachment=True, filename=name, content_type="application/json")
    return Done("Exported as JSON.", download=download)


def _before_deleting(chosen: Sequence[Thread]) -> Caution:
    cascade = _cascade([thread.pk for thread in chosen])
    counts = {model: len(keys) for model, keys in cascade.items()}
    if not (ids := [str(key) for key in cascade.get(Thread, ())]):
        return Caution("Other rows refer to what you chose, so deleting it will be refused.")
    for saved in (Checkpoint, Write):
        counts[saved] = saved.objects.filter(thread_id__in=ids).count()
    return Caution("Any run in progress is stopped, and all of this is deleted:", counts, cascade)


def _cascade(ids: Sequence[UUID]) -> dict[type[Model], set[Any]]:
    """The keys of the rows that Django would delete. A protected thread takes none with it."""
    collector = Collector(options().database)
    found: dict[type[Model], set[Any]] = defaultdict(set)
    try:
        collector.collect(list(Thread.objects.filter(pk__in=ids).only("pk")))
    except (ProtectedError, RestrictedError):
        # The other threads are still deleted, one by one.
        for thread_id in ids if len(ids) > 1 else ():
            for model, keys in _cascade([thread_id]).items():
                found[model] |= keys
        return found
    for model, row in collector.instances_with_model():
        found[model].add(row.pk)
    for rows in collector.fast_deletes:
        found[rows.model].update(rows.values_list("pk", flat=True))
    # To a reader, a trace is part of its run.
    found.pop(TracePage, None)
    found.pop(PromptPage, None)
    found.pop(FeedbackToken, None)
    return found


THREAD_ACTIONS = {
    "answer": Action("Answer", "answer_thread", answer),
    "continue": Action("Continue", "answer_thread", go_on),
    "fork": Action("Fork", "fork_thread", fork),
    "copy": Action("Copy", "copy_thread", copy, in_bulk=True),
    "export": Action(
        "Export", "export_thread", export, perform_with_costs=partial(export, with_costs=True)
    ),
    "prune": Action("Prune", "prune_thread", prune, in_bulk=True, caution=_BEFORE_PRUNING),
    DELETE: Action("Delete", "delete_thread", delete, in_bulk=True, caution=_before_deleting),
}
