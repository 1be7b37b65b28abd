"""Deleting runs, logs, threads and assistants. All of this is synchronous, and checks no access.

`leftovers` removes whatever goes with their rows. A large deletion commits batch after batch,
unless its caller has a transaction open, and can be repeated if it is cut short.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db.models import ProtectedError, Q, QuerySet, RestrictedError
from django.db.models.deletion import Collector
from django.db.models.signals import pre_delete
from langchain_core.utils.iter import batch_iterate

from agentseek.core import clock
from agentseek.core.compat.cascades import may_be_protected
from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic
from agentseek.core.db.lanes import Lane, move_to
from agentseek.core.db.sweeps import are_many, delete_all, paced
from agentseek.core.errors import Conflict
from assistants.models import Assistant
from checkpoints import deletion as checkpoint_deletion
from checkpoints.serde import project_serde
from runs.lifecycle import large_threads
from runs.lifecycle.cancel import cancel, erase, scrub_on_commit
from runs.models import BRIEF_LOG, Run, has_an_active_parent
from runs.streaming import copies, log
from threads.models import BEING_DELETED, Thread, ThreadQuerySet, ThreadStatus

_THREADS_AT_ONCE = 100
# A transaction may commit this long after it has read the clock.
_SLACK = timedelta(minutes=1)


def delete_run(run: Run) -> bool:
    """Delete the run with its checkpoints. Returns whether its thread's summary is now stale."""
    with atomic():
        Thread.objects.filter(pk=run.thread_id).lock()
        if cancel(Run.objects.filter(pk=run.pk), "rollback"):
            return False
        if Run.objects.filter(thread_id=run.thread_id, is_head=True).exists() and run.attempt:
            raise Conflict("Another run of the thread may build on this one. Wait for it to end.")
        erase([run])
    return run.attempt > 0


def check_deletable(rows: QuerySet[Any]) -> None:
    """Raises Conflict if a host project's rows protect one of these. It deletes nothing."""
    if not may_be_protected(rows.model):
        return
    try:
        Collector(options().database).collect(rows.only("pk"))
    except (ProtectedError, RestrictedError) as error:
        kind = "an assistant" if rows.model is Assistant else "a thread"
        raise Conflict(f"Other rows refer to {kind}. {error.args[0]}") from None


def delete_threads(threads: ThreadQuerySet) -> int:
    """With their runs, logs, crons, checkpoints and webhooks. Returns how many there were."""
    if _take_long(batches := _batches(threads)):
        move_to(Lane.DELETIONS)
    count = 0
    for ids in paced(batches):
        count += begin_deleting(threads.filter(pk__in=ids))
        finish_deleting(Thread.objects.filter(pk__in=ids))
    return count


def begin_deleting(threads: ThreadQuerySet) -> int:
    """One short transaction, for a few threads. Large ones are left to `finish_deleting`."""
    with atomic():
        ids = threads.lock()
        # A host project's receiver may want to read what a thread holds, or to keep the thread.
        if large_threads.are_large(ids) and not pre_delete.has_listeners(Thread):
            check_deletable(Thread.objects.filter(pk__in=ids))
            large_threads.hide(ids)
        else:
            _delete_rows(Thread.objects.filter(pk__in=ids))
    return len(ids)


def finish_deleting(threads: ThreadQuerySet) -> None:
    """Those of the threads whose deletion has begun."""
    hidden = threads.filter(discard_at=BEING_DELETED)
    for ids in paced(_batches(hidden)):
        move_to(Lane.DELETIONS)
        large_threads.empty(some := hidden.filter(pk__in=ids))
        try:
            with atomic():
                _delete_rows(some)
        except Conflict:
            # They have been protected since. The sweeper now tries each by itself.
            some.update(discard_at=clock.now())
            raise


def _delete_rows(threads: ThreadQuerySet) -> None:
    try:
        threads.only("pk").delete()
    except (ProtectedError, RestrictedError):
        raise Conflict("The thread cannot be deleted while other rows refer to it.") from None


def _batches(threads: ThreadQuerySet) -> list[Sequence[UUID]]:
    return list(batch_iterate(_THREADS_AT_ONCE, sorted(threads.values_list("pk", flat=True))))


def _take_long(batches: list[Sequence[UUID]]) -> bool:
    return len(batches) > 1 or any(map(large_threads.are_large, batches))


def keep_latest(threads: ThreadQuerySet) -> int:
    """Drop the older checkpoints of the threads that are not busy, and count those threads."""
    large_threads.thin_out(threads)
    with atomic():
        ids = threads.exclude(status=ThreadStatus.BUSY).lock()
        checkpoint_deletion.keep_latest(options().database, project_serde(), [str(x) for x in ids])
        copies.erase_unused(ids)
        scrub_on_commit()
    return len(ids)


def delete_assistant(
    assistant_id: UUID, allowed: Q, threads: Iterable[ThreadQuerySet] | None
) -> None:
    """The assistant's active runs go too, and so does each of `threads` that it last ran on.

    Its own row goes last, so that a repeat finds what is left.
    """
    started, assistants = clock.now(), Assistant.objects.filter(allowed, pk=assistant_id)
    assistant, runs = assistants.find(assistant_id), Run.objects.filter(assistant=assistant_id)
    busy = _batches(Thread.objects.filter(pk__in=runs.active().values("thread_id")))
    doomed = [some.last_run_by(assistant_id) for some in threads or ()]
    batches = [ids for some in doomed for ids in _batches(some)]
    is_long = _take_long(batches) or len(busy) > 1 or are_many(assistant.crons.all())
    if is_long:
        move_to(Lane.DELETIONS)
        check_deletable(assistants)
        for ids in batches:
            check_deletable(Thread.objects.filter(pk__in=ids))
        delete_all(assistant.crons.all())
        for ids in paced(busy):
            cancel(runs.filter(thread_id__in=ids), "rollback")
        for some in paced(doomed):
            delete_threads(some)
    with atomic():
        assistant = assistants.select_for_update().find(assistant_id)
        cancel(runs, "rollback")
        if not is_long:
            for some in doomed:
                delete_threads(some)
        elif len(doomed) == 1:
            # The assistant may have been run on another thread meanwhile. Several querysets are
            # lists of ids, which cannot have grown.
            delete_threads(doomed[0].filter(updated_at__gte=started - _SLACK))
        assistant.delete()


def hand_runs_over(assistant: Assistant, heir: Assistant) -> None:
    """So that the assistant's pending and running runs outlast its deletion."""
    Run.objects.active().filter(assistant=assistant).update(
        assistant=heir, assistant_version=None, rollout=None
    )


def expire_logs(limit: int) -> int:
    """Delete up to this many logs whose time is up, and say how many."""
    due = Run.objects.filter(log_expires_at__lte=clock.now()).order_by("log_expires_at")
    due = due.exclude(has_an_active_parent())
    runs = list(due.values_list("thread_id", "pk")[:limit])
    return sum(_expire(due.filter(pk__in=some)) for some in paced(_small_logs(runs)))


def _small_logs(runs: Sequence[tuple[UUID, UUID]]) -> list[list[UUID]]:
    """The ids of these (thread, run) pairs, in batches whose logs fit in one transaction."""
    if (half := len(runs) // 2) and large_threads.is_much(log.of_runs(runs)):
        return _small_logs(runs[:half]) + _small_logs(runs[half:])
    return [[run_id for _, run_id in runs]] if runs else []


def _expire(due: QuerySet[Run]) -> int:
    with atomic():
        runs = list(due.select_for_update(skip_locked=True).values_list("thread_id", "pk"))
        log.delete(runs)
        Run.objects.filter(pk__in=[run for _, run in runs]).update(log_expires_at=None)
        copies.trim({thread_id for thread_id, _ in runs})
    return len(runs)


def extend_logs(run_ids: Collection[UUID]) -> None:
    """Put off the deletion of these runs' logs, which a slow client is still reading."""
    soon, later = clock.now() + BRIEF_LOG / 2, clock.now() + BRIEF_LOG
    Run.objects.filter(pk__in=run_ids, log_expires_at__lt=soon).update(log_expires_at=later)
