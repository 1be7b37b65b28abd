"""What a caller can do with runs and their usage. Each function asks the auth handlers first."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any
from uuid import UUID

from django.db.models import Q
from langchain_core.utils.iter import batch_iterate

from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.encryption.waiting import KeyNotLoaded, loaded
from agentseek.core.errors import NotFound
from agentseek.core.labels import label
from assistants import service as assistants
from assistants.models import Assistant
from runs.family import Lineage
from runs.idempotency.keys import RequestKey
from runs.lifecycle import deletion
from runs.lifecycle.cancel import cancel as cancel_runs
from runs.lifecycle.children import begin_joining
from runs.lifecycle.enqueue import Enqueue, enqueue, enqueue_writer
from runs.lifecycle.orphans import finish_orphans
from runs.limits.admission import counting_refusals
from runs.models import Run, RunQuerySet
from runs.schemas import BatchRun, BulkCancel, RunCreate
from runs.streaming.readers import RunReader
from runs.submission import Submission
from runs.tracing import ledger
from runs.tracing.models import DailyUsage
from runs.tracing.schemas import UsageSearch
from threads import service as threads
from threads.models import Thread, ThreadQuerySet, missing_thread
from threads.state import refresh_summary

_THREADS_AT_ONCE = 100


async def submit(
    caller: Caller, thread_id: UUID | None, body: RunCreate, key: RequestKey | None = None
) -> Submission:
    submission = Submission.of(caller, thread_id, body)
    submission.key = key
    return await submission.authorize()


async def create(wanted: Submission) -> Run:
    # A client of the thread protocol always follows the run that it starts.
    if wanted.lineage and (wanted.is_awaited or wanted.spec.protocol):
        wanted.lineage.check_wait(wanted.thread_id)
        wanted.is_awaited = True
    while True:
        try:
            with counting_refusals():
                return await enqueue_writer().write(Enqueue(wanted))
        except KeyNotLoaded as missing:
            await loaded([missing.loading])


async def create_and_follow(wanted: Submission) -> tuple[Run, RunReader]:
    """The caller must close the reader."""
    wanted.is_awaited |= wanted.lineage is not None
    if wanted.key or wanted.repeats:
        # The request may be a repeat, whose run has another id and a past.
        run = await create(wanted)
        return run, RunReader(run.thread_id, run.pk)
    reader = RunReader(wanted.thread_id, wanted.run_id, is_new=True)
    try:
        return await create(wanted), reader
    except BaseException:
        reader.close()
        raise


async def create_batch(
    caller: Caller, bodies: Sequence[BatchRun], key: RequestKey | None = None
) -> list[Run]:
    wanted = []
    for n, body in enumerate(bodies):
        sender = replace(caller, call=caller.call.at(n)) if caller.call else caller
        wanted.append(await submit(sender, body.thread_id, body, key and key.at(n)))
    return await db(enqueue, wanted)


async def get(caller: Caller, thread_id: UUID | None, run_id: UUID) -> Run:
    """Without `thread_id`, the run is looked for on any thread."""
    return await db((await permitted(caller, "read", thread_id, run_id)).find, run_id)


async def get_to_join(caller: Caller, thread_id: UUID | None, run_id: UUID) -> Run:
    """As `get`, for a caller that is about to wait for the run."""
    run = await get(caller, thread_id, run_id)
    if caller.call and run.is_active:
        lineage = await db(Lineage.of, caller.call.run_id, caller)
        # A run may watch the events of its parent, which need not be waiting for it.
        if lineage and run.pk not in lineage.threads:
            await db(begin_joining, lineage, run)
    return run


async def permitted(
    caller: Caller, verb: str, thread_id: UUID | None, run_id: UUID, **value: object
) -> RunQuerySet:
    """The run, if its thread passes the handler's filter for this action. Else nothing."""
    runs = Run.objects.kept().filter(pk=run_id)
    if thread_id is None and caller.user is not None:
        thread_id = await db(runs.values_list("thread_id", flat=True).first)
    allowed = await threads.permitted(caller, verb, thread_id, run_id=run_id, **value)
    return on_threads(runs.filter(thread_id=thread_id) if thread_id else runs, allowed)


def on_threads(runs: RunQuerySet, allowed: Q) -> RunQuerySet:
    """The runs whose threads pass an auth handler's filter."""
    return runs.filter(thread__in=Thread.objects.filter(allowed)) if allowed else runs


async def list_runs(caller: Caller, thread_id: UUID, status: str | None) -> RunQuerySet:
    await threads.get(caller, thread_id)
    runs = Run.objects.filter(thread_id=thread_id)
    # Whoever may read a thread may read each of its runs, unless a handler narrows the list.
    if not caller.reaches_only_own("threads", "search"):
        runs = on_threads(runs, await threads.permitted(caller, "search", thread_id, metadata={}))
    return (runs.filter(status=status) if status else runs).order_by("-created_at", "-pk")


async def cancellable(
    caller: Caller, thread_id: UUID | None, run_id: UUID, action: str = "interrupt"
) -> RunQuerySet:
    runs = await permitted(caller, "update", thread_id, run_id, action=action, metadata={})
    if call := caller.call:
        # A cut-off attempt may clean up so late that the next one has taken over the child.
        replayed = Run.objects.filter(pk=call.run_id, attempt__gt=call.attempt)
        runs = runs.exclude(parent_run__in=replayed)
    return runs


async def cancel(
    caller: Caller,
    thread_id: UUID | None,
    run_id: UUID,
    action: str = "interrupt",
    wait: bool = False,
    reason: str = "requested",
) -> None:
    found = await stop(await cancellable(caller, thread_id, run_id, action), action, reason)
    if not found:
        raise NotFound(f"There is no pending or running run {run_id} here.")
    if wait:
        with closing(RunReader(found[0].thread_id, run_id)) as reader:
            await reader.ended()


async def cancel_many(caller: Caller, which: BulkCancel, action: str) -> None:
    value: dict[str, object] = {"thread_id": which.thread_id, "action": action, "metadata": {}}
    runs = on_threads(Run.objects.all(), await caller.authorize("threads", "update", value))
    runs = runs.filter(thread_id=which.thread_id) if which.thread_id else runs
    if not which.status:
        if not await stop(runs.filter(pk__in=which.run_ids), action):
            raise NotFound("None of these runs is pending or running on this thread.")
        return
    runs = runs.active() if which.status == "all" else runs.filter(status=which.status)
    busy = Thread.objects.filter(pk__in=runs.values("thread_id"))
    for some in await _permitted_among(caller, "update", busy, action=action, metadata={}):
        await stop(runs.filter(thread__in=some), action)


async def stop(runs: RunQuerySet, action: str, reason: str = "requested") -> list[Run]:
    """Cancel runs that the caller is known to be allowed to."""
    found = await db(cancel_runs, runs, action, reason)
    if any(run.status == "pending" and run.attempt for run in found):
        await finish_orphans(runs)
    return found


async def delete(caller: Caller, thread_id: UUID | None, run_id: UUID) -> None:
    run = await db((await permitted(caller, "delete", thread_id, run_id)).find, run_id)
    if await db(deletion.delete_run, run):
        await refresh_summary(caller, run.thread_id)


async def delete_thread(caller: Caller, thread_id: UUID) -> None:
    allowed = await threads.permitted(caller, "delete", thread_id)
    if not await db(deletion.delete_threads, Thread.objects.kept().filter(allowed, pk=thread_id)):
        raise missing_thread(thread_id)


async def prune_threads(caller: Caller, thread_ids: Sequence[UUID], strategy: str) -> int:
    """Returns how many were pruned. `keep_latest` passes over a busy thread."""
    allowed = await _each_permitted(caller, "delete", dict.fromkeys(thread_ids))
    prune = deletion.delete_threads if strategy == "delete" else deletion.keep_latest
    return sum([await db(prune, some.kept()) for some in allowed])


async def delete_assistant(caller: Caller, assistant_id: UUID, delete_threads: bool) -> None:
    allowed = await assistants.changeable(caller, "delete", {"assistant_id": assistant_id})
    doomed = None
    if delete_threads:
        await db(Assistant.objects.filter(allowed).find, assistant_id)
        doomed = await _permitted_among(caller, "delete", Thread.objects.last_run_by(assistant_id))
    await db(deletion.delete_assistant, assistant_id, allowed, doomed)


async def search_usage(caller: Caller, search: UsageSearch) -> list[dict[str, Any]]:
    # The ledger has no metadata for the handler's filter, but the handler may still refuse.
    await caller.authorize("threads", "search", {"metadata": {}})
    rows = DailyUsage.objects.all()
    if caller.user is not None:
        rows = rows.filter(user=label(caller.user.identity))
    for name in ledger.DIMENSIONS:
        if (value := getattr(search, name)) is not None:
            rows = rows.filter(**{name: label(value) if isinstance(value, str) else value})
    if search.since:
        rows = rows.filter(day__gte=search.since)
    if search.until:
        rows = rows.filter(day__lte=search.until)
    page = slice(search.offset, search.limit and search.offset + search.limit)
    await db(ledger.add_up_before_reading)
    found = await db(ledger.grouped, rows, list(dict.fromkeys(search.group_by)), page)
    return [group | usage.as_json() for group, usage in found]


async def _permitted_among(
    caller: Caller, verb: str, found: ThreadQuerySet, **value: object
) -> list[ThreadQuerySet]:
    if caller.user is None:
        return [found]
    ids = await db(lambda: list(found.order_by("pk").values_list("pk", flat=True)))
    return await _each_permitted(caller, verb, ids, **value)


async def _each_permitted(
    caller: Caller, verb: str, thread_ids: Iterable[UUID], **value: object
) -> list[ThreadQuerySet]:
    """The handler is asked about each thread, since it may decide by the id. One refusal raises."""
    allowed = [Q(pk=x) & await threads.permitted(caller, verb, x, **value) for x in thread_ids]
    batches = batch_iterate(_THREADS_AT_ONCE, allowed)
    return [Thread.objects.filter(Q(*some, _connector=Q.OR)) for some in batches]
