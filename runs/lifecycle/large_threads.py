"""Deleting and pruning threads that hold too much for one of SQLite's transactions. Synchronous.

To its callers, such a thread is deleted by the transaction that hides it. Its rows then go in
batches, and if that is cut short, the next deletion of it or the sweeper goes on.
"""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.apps import apps
from django.db import connections
from django.db.models import Exists, QuerySet, Sum
from django.db.models.functions import Length

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic
from agentseek.core.db.lanes import Lane, move_to
from agentseek.core.db.sweeps import are_many, delete_all, paced, would_stop_all_writes
from checkpoints.deletion import ThreadRows
from checkpoints.serde import project_serde
from checkpoints.tables import blob_rows, checkpoint_rows, transcript_rows, write_rows
from runs.lifecycle import leftovers
from runs.models import Run, RunStatus
from runs.tracing.models import TracePage
from threads.models import BEING_DELETED, Thread, ThreadQuerySet, ThreadStatus

_MOST_BYTES = 16 * 1024 * 1024


def are_large(ids: Sequence[UUID]) -> bool:
    """Never on Postgres, where a thread's transaction holds up no other thread."""
    is_sqlite = connections[options().database].vendor == "sqlite"
    return is_sqlite and any(map(is_much, _contents(ids)))


def is_much(rows: QuerySet[Any]) -> bool:
    if are_many(rows):
        return True
    has_data = any(field.name == "data" for field in rows.model._meta.fields)
    return has_data and rows.aggregate(n=Sum(Length("data"), default=0))["n"] > _MOST_BYTES


def hide(ids: Sequence[UUID]) -> None:
    """With the threads locked. Nobody sees them after this, and nothing more happens on them."""
    threads, runs = Thread.objects.filter(pk__in=ids), Run.objects.filter(thread_id__in=ids)
    now, heads = clock.now(), list(runs.filter(is_head=True).values_list("pk", flat=True))
    runs.active().update(status=RunStatus.INTERRUPTED, ended_at=now, is_head=False)
    runs.filter(log_expires_at__isnull=False).update(log_expires_at=None)
    _of_threads("Cron", ids).delete()
    _of_threads("Wait", ids).filter(closed_at=None).delete()
    leftovers.stop_threads(ids, heads)
    threads.update(discard_at=BEING_DELETED, packed_values=None, searchable_values=None)


def empty(hidden: ThreadQuerySet) -> None:
    """Until the rest of these hidden threads fits in one transaction."""
    ids = list(hidden.values_list("pk", flat=True))
    # Another process may finish first, and a client may then make a new thread with the same id.
    all_still_hidden = Exists(hidden.filter(pk__in=ids).order_by()[max(len(ids) - 1, 0) :])
    for rows in filter(is_much, _contents(ids)):
        delete_all(rows.filter(all_still_hidden))


def thin_out(threads: ThreadQuerySet) -> None:
    """Do most of `keep_latest` ahead of its transaction. Each batch leaves a shorter history."""
    if not would_stop_all_writes():
        return
    alias, resting = options().database, threads.exclude(status=ThreadStatus.BUSY)
    versions = list(resting.values("pk", "updated_at", "revision"))
    if not are_large([version["pk"] for version in versions]):
        return
    move_to(Lane.DELETIONS)
    for version in paced(versions):
        steps = ThreadRows(alias, project_serde(), str(version["pk"])).keeping_latest()
        for step in paced(steps):
            with atomic():
                # A run or an edit may have built on a checkpoint that was to go.
                if not resting.filter(**version).exists():
                    break
                step()


def _contents(ids: Sequence[UUID]) -> list[QuerySet[Any]]:
    """The threads' rows in each table that can hold many. What refers to others comes first."""
    alias, keys = options().database, leftovers.saved_keys(ids)
    runs = Run.objects.filter(thread_id__in=ids)
    saved = (checkpoint_rows, write_rows, transcript_rows, blob_rows)
    return [
        *(_of_threads(model, ids) for model in ("Event", "SavedResult", "FinishedTask")),
        *(_of_threads(model, ids) for model in ("Wait", "KeptEvent")),
        *(rows(alias).filter(thread_id__in=keys) for rows in saved),
        _of_threads("PromptPage", ids),
        TracePage.objects.filter(run__in=runs.values("pk")),
        *(
            _rows(model).filter(run__in=runs.values("pk"))
            for model in ("Feedback", "FeedbackToken")
        ),
        runs,
    ]


def _of_threads(model: str, ids: Sequence[UUID]) -> QuerySet[Any]:
    return _rows(model).filter(thread_id__in=ids)


def _rows(model: str) -> QuerySet[Any]:
    """By its name, since the packages of some of these models import this one."""
    return apps.get_model(Run._meta.app_label, model).objects.all()
