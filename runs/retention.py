"""Removing old threads and checkpoints, a few to a transaction, and never a busy thread's."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import Count, Exists, OuterRef, Q, Subquery

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db import dialects
from agentseek.core.db.bridge import atomic, db
from agentseek.core.db.sweeps import give_way, paced
from agentseek.core.errors import Conflict
from checkpoints.models import Checkpoint
from checkpoints.sizes import stored_bytes
from runs.crons.models import Cron
from runs.feedback.discarded import outlive
from runs.lifecycle import deletion, large_threads, leftovers
from runs.lifecycle.cancel import scrub_on_commit
from runs.models import FAILED, Run, has_an_active_parent
from runs.once.models import FinishedTask, SavedResult
from runs.waits.models import has_timer
from runs.webhooks.models import Delivery
from threads.models import BEING_DELETED, Thread, ThreadQuerySet, ThreadStatus, TtlStrategy

logger = logging.getLogger("agentseek.retention")

_BATCH = 25
# How long a thread that cannot be deleted is left alone, so that it holds up no other.
_REPRIEVE = timedelta(hours=1)
# How long an operator has to look at a stateless run that failed, and to retry it.
_FAILURES_KEPT = timedelta(days=7)


@dataclass
class Freed:
    threads: int = 0
    runs: int = 0
    checkpoints: int = 0
    checkpoint_bytes: int = 0


async def sweep_threads() -> None:
    """One sweep of `checkpointer.ttl` and of threads' own times to live."""
    remaining = limit = project().checkpointer.ttl.sweep_limit
    while remaining:
        looked_at, expired = await db(expire_threads, min(remaining, _BATCH))
        if not looked_at:
            break
        remaining -= expired
    if remaining < limit:
        await db(deletion.finish_deleting, Thread.objects.all())
        await db(dialects.erase_old_pages, options().database)


def expire_threads(limit: int) -> tuple[int, int]:
    """How many threads were due for a look, and how many of those had expired."""
    now = clock.now()
    may_expire = Q(ttl_strategy=TtlStrategy.KEEP_LATEST) | ~_will_run()
    due = _resting().filter(may_expire, expires_at__lte=now).order_by("expires_at")
    if not due.exists():
        return 0, 0
    needed = due.only("updated_at", "ttl_minutes", "ttl_strategy")
    to_trim = [x for x in needed[:limit] if x.ttl_strategy == TtlStrategy.KEEP_LATEST]
    large_threads.thin_out(due.filter(pk__in=[x.pk for x in to_trim if _has_expired(x, now)]))
    started = time.monotonic()
    with atomic():
        threads = list(needed.select_for_update(no_key=True, skip_locked=True)[:limit])
        doomed, trimmed = [], []
        for thread in threads:
            if not _has_expired(thread, now):
                _with_ids([thread.pk]).update(expires_at=thread.expiry)
            elif thread.ttl_strategy == TtlStrategy.KEEP_LATEST:
                trimmed.append(thread.pk)
            else:
                doomed.append(thread.pk)
        deletion.keep_latest(_with_ids(trimmed))
        # There is nothing more to drop until the next change, which sets the date again.
        _with_ids(trimmed).update(expires_at=None)
        _with_ids(_delete(doomed)).update(expires_at=now + _REPRIEVE)
    if len(threads) == limit:
        give_way(started)
    return len(threads), len(doomed) + len(trimmed)


def _has_expired(thread: Thread, now: datetime) -> bool:
    return thread.expiry is not None and thread.expiry <= now


def discard_threads(limit: int) -> int:
    """The threads of stateless runs, once nobody can be reading their logs.

    A failed run's thread is emptied, and is due again when the run has been kept long enough.
    This also finishes the deletions of large threads that have only been begun.
    """
    now = clock.now()
    is_needed = Q(log_expires_at__gt=now) | (Q(log_expires_at__lte=now) & has_an_active_parent())
    being_read = Run.objects.filter(is_needed, thread=OuterRef("pk"))
    undelivered = Delivery.objects.undelivered_signals().filter(thread_id=OuterRef("pk"))
    discarded = Thread.objects.filter(discard_at__lte=now).order_by("discard_at")
    due = discarded.filter(~Exists(being_read), ~Exists(undelivered))
    if ids := list(due.values_list("pk", flat=True)[:limit]):
        deletion.finish_deleting(_with_ids(ids))
        started = time.monotonic()
        with atomic():
            locked = due.filter(pk__in=ids).exclude(discard_at=BEING_DELETED).lock()
            emptied = _keep_only_failures(locked, now)
            doomed = [key for key in locked if key not in emptied]
            outlive(doomed)
            _with_ids(_delete(doomed)).update(discard_at=now + _REPRIEVE)
        if len(ids) == limit:
            give_way(started)
    return len(ids)


def _keep_only_failures(ids: Sequence[UUID], now: datetime) -> set[UUID]:
    """Empty the threads whose run has failed lately, and return their ids."""
    runs = Run.objects.filter(thread_id__in=ids)
    # Asked by status, Postgres might search a week of failures for those of these threads.
    failed = {
        thread_id
        for thread_id, status, ended_at in runs.values_list("thread_id", "status", "ended_at")
        if status in FAILED and ended_at and ended_at > now - _FAILURES_KEPT
    }
    if failed:
        ending = Subquery(Run.objects.filter(thread=OuterRef("pk")).values("ended_at")[:1])
        Thread.objects.filter(pk__in=failed).update(
            discard_at=ending + _FAILURES_KEPT,
            packed_values=None,
            searchable_values=None,
            interrupts={},
            preview="",
        )
        leftovers.empty_threads(failed)
        for model in (SavedResult, FinishedTask):
            model.objects.filter(thread_id__in=failed).delete()
        scrub_on_commit()
    return failed


def prune(unchanged_since: datetime, keep_latest: bool, dry_run: bool) -> Freed:
    """Delete old threads, or only their older checkpoints. Synchronous."""
    old = _resting().filter(updated_at__lt=unchanged_since)
    if not keep_latest:
        old = old.filter(~_will_run())
    freed = Freed()
    for ids in paced(_in_batches(old)):
        if keep_latest:
            _prune_checkpoints(old.filter(pk__in=ids), dry_run, freed)
        else:
            with atomic():
                _prune_threads(old.filter(pk__in=ids).lock(), dry_run, freed)
    if not dry_run:
        deletion.finish_deleting(Thread.objects.all())
        dialects.erase_old_pages(options().database)
    return freed


def _in_batches(threads: ThreadQuerySet) -> Iterator[list[UUID]]:
    rest = threads
    while ids := list(rest.order_by("pk").values_list("pk", flat=True)[:_BATCH]):
        yield ids
        rest = threads.filter(pk__gt=ids[-1])


def _prune_threads(ids: Sequence[UUID], dry_run: bool, freed: Freed) -> None:
    runs = Counter(Run.objects.filter(thread_id__in=ids).values_list("thread_id", flat=True))
    checkpoints, size = _checkpoint_counts(ids), _checkpoint_bytes(ids)
    # Not deleted and rolled back, because a host project's signal handlers would not know.
    spared = _delete(ids, dry_run)
    gone = set(ids).difference(spared)
    freed.threads += len(gone)
    freed.runs += sum(runs[key] for key in gone)
    freed.checkpoints += sum(checkpoints[str(key)] for key in gone)
    freed.checkpoint_bytes += size - _checkpoint_bytes(spared)


def _prune_checkpoints(threads: ThreadQuerySet, dry_run: bool, freed: Freed) -> None:
    ids = list(threads.values_list("pk", flat=True))
    checkpoints, size = _checkpoint_counts(ids), _checkpoint_bytes(ids)
    if not dry_run:
        large_threads.thin_out(threads)
    with atomic():
        deletion.keep_latest(threads)
        dropped = checkpoints - _checkpoint_counts(ids)
        freed.threads += len(dropped)
        freed.checkpoints += dropped.total()
        freed.checkpoint_bytes += max(size - _checkpoint_bytes(ids), 0)
        # Values are stored as changes to one another, so only doing it tells what it frees.
        transaction.set_rollback(dry_run, options().database)


def _delete(ids: Sequence[UUID], dry_run: bool = False) -> list[UUID]:
    """Returns the ids of the threads that stay, because a host project's rows protect them."""
    try:
        if dry_run:
            deletion.check_deletable(_with_ids(ids))
        elif ids:
            deletion.begin_deleting(_with_ids(ids))
    except Conflict:
        if len(ids) > 1:
            return [spared for one in ids for spared in _delete([one], dry_run)]
        logger.warning("Thread %s is kept, because other rows refer to it.", ids[0])
        return list(ids)
    return []


def _will_run() -> Q:
    """A thread with a monthly cron, or in a long sleep, only looks abandoned."""
    crons = Cron.objects.filter(thread=OuterRef("pk"), next_run_date__isnull=False)
    return Q(Exists(crons)) | Q(has_timer())


def _resting() -> ThreadQuerySet:
    on_its_way = Delivery.objects.pending_signals().filter(thread_id=OuterRef("pk"))
    return Thread.objects.kept().exclude(status=ThreadStatus.BUSY).filter(~Exists(on_its_way))


def _with_ids(ids: Sequence[UUID]) -> ThreadQuerySet:
    return Thread.objects.filter(pk__in=ids)


def _checkpoint_counts(ids: Sequence[UUID]) -> Counter[str]:
    saved = Checkpoint.objects.filter(thread_id__in=map(str, ids))
    return Counter(dict(saved.order_by().values_list("thread_id").annotate(Count("pk"))))


def _checkpoint_bytes(ids: Sequence[UUID]) -> int:
    return stored_bytes(options().database, map(str, ids))
