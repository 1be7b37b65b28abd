"""Deleting runs, logs, threads and assistants. All of this is synchronous, and checks no access.

`leftovers` removes whatever goes with their rows.
"""

from collections.abc import Collection, Iterable
from uuid import UUID

from django.db.models import ProtectedError, Q, RestrictedError
from django.db.models.deletion import Collector

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic
from agentseek.core.errors import Conflict
from assistants.models import Assistant
from checkpoints import deletion as checkpoint_deletion
from checkpoints.serde import project_serde
from runs.lifecycle.cancel import cancel, erase, scrub_on_commit
from runs.models import BRIEF_LOG, Run
from runs.streaming import copies, log
from threads.models import Thread, ThreadQuerySet, ThreadStatus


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


def check_deletable(threads: ThreadQuerySet) -> None:
    """Raises Conflict if a host project's rows protect one of the threads. It deletes nothing."""
    try:
        Collector(options().database).collect(threads.only("pk"))
    except (ProtectedError, RestrictedError) as error:
        raise Conflict(f"Other rows refer to a thread. {error.args[0]}") from None


def delete_threads(threads: ThreadQuerySet) -> int:
    """With their runs, logs, crons, checkpoints and webhooks. Returns how many there were."""
    with atomic():
        ids = threads.lock()
        try:
            Thread.objects.filter(pk__in=ids).only("pk").delete()
        except (ProtectedError, RestrictedError):
            raise Conflict("The thread cannot be deleted while other rows refer to it.") from None
    return len(ids)


def keep_latest(threads: ThreadQuerySet) -> int:
    """Drop the older checkpoints of the threads that are not busy, and count those threads."""
    with atomic():
        ids = threads.exclude(status=ThreadStatus.BUSY).lock()
        checkpoint_deletion.keep_latest(options().database, project_serde(), [str(x) for x in ids])
        copies.erase_unused(ids)
        scrub_on_commit()
    return len(ids)


def delete_assistant(
    assistant_id: UUID, allowed: Q, threads: Iterable[ThreadQuerySet] | None
) -> None:
    """The assistant's active runs go too, and so does each of `threads` that it last ran on."""
    with atomic():
        assistant = Assistant.objects.filter(allowed).select_for_update().find(assistant_id)
        cancel(Run.objects.filter(assistant=assistant), "rollback")
        for some in threads or ():
            delete_threads(some.last_run_by(assistant_id))
        assistant.delete()


def hand_runs_over(assistant: Assistant, heir: Assistant) -> None:
    """So that the assistant's pending and running runs outlast its deletion."""
    Run.objects.active().filter(assistant=assistant).update(assistant=heir)


def expire_logs(limit: int) -> int:
    """Delete up to this many logs whose time is up, and say how many."""
    due = Run.objects.filter(log_expires_at__lte=clock.now()).order_by("log_expires_at")
    if not due.exists():
        return 0
    with atomic():
        runs = list(due.select_for_update(skip_locked=True).values_list("thread_id", "pk")[:limit])
        log.delete(runs)
        Run.objects.filter(pk__in=[run for _, run in runs]).update(log_expires_at=None)
        copies.trim({thread_id for thread_id, _ in runs})
    return len(runs)


def extend_logs(run_ids: Collection[UUID]) -> None:
    """Put off the deletion of these runs' logs, which a slow client is still reading."""
    soon, later = clock.now() + BRIEF_LOG / 2, clock.now() + BRIEF_LOG
    Run.objects.filter(pk__in=run_ids, log_expires_at__lt=soon).update(log_expires_at=later)
