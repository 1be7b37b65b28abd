"""Keeping a run's user and credentials, so that its answer or its retry can run as that user.

The thread keeps those of the run that left it as it is, and the next such ending overwrites them.
A run that leaves its thread untouched, such as a pending one that is cancelled, keeps its own.
Both go in the statements that an ending makes anyway.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from langchain_core.utils.iter import batch_iterate

from agentseek.core import clock
from agentseek.core.auth.access import Caller
from agentseek.core.auth.kept_users import NOTHING_KEPT
from agentseek.core.auth.makers import maker_needed
from agentseek.core.db.bridge import atomic
from agentseek.core.db.sealed_fields import unless_unreadable
from agentseek.core.labels import UNKNOWN_MAKER
from agentseek.core.users import User
from runs.ending import Ending
from runs.limits.priority import ThreadPriority
from runs.models import Run, RunQuerySet, RunStatus
from runs.submission import Submission, follow_up
from runs.values import Secrets
from threads.models import Thread, ThreadQuerySet

_KEPT_FOR = timedelta(days=30)
_BATCH = 200


def as_its_user(thread: Thread, earlier: Run | None, request: dict[str, Any]) -> Submission:
    """As `follow_up`, with the earlier run's user, credentials and tenant. Synchronous.

    If nothing was kept, the user has only an identity. Raises CannotOpen if the key is missing.
    """
    secrets = earlier and _secrets_of(earlier)
    caller = secrets.caller if secrets else Caller(_bare_user(thread, earlier))
    caller = replace(caller, given_tenant=(earlier or thread).tenant or "")
    submission = follow_up(caller, thread, earlier, request)
    context = (secrets.credentials if secrets else {}) | submission.spec.context
    submission.spec = replace(submission.spec, context=context)
    # The priority handler is not asked again, since its answer might be another tenant.
    submission.priority = _priority_of(thread, caller)
    return submission


def kept_by_thread(ending: Ending, now: datetime) -> dict[str, Any]:
    """The thread's columns to write with this ending."""
    if ending.summary is None:
        return {}
    columns = _columns(ending, now)
    return columns | {"kept_for": ending.run.pk if columns["kept_at"] else None}


def kept_by_run(ending: Ending, now: datetime) -> dict[str, Any]:
    """The run's own columns to write with this ending."""
    # A late answer, or a run whose row does not open: a retry would fail in the same way.
    is_hopeless = ending.failure and not ending.is_unreadable
    return NOTHING_KEPT if ending.summary or is_hopeless else _columns(ending, now)


def forget_after_retry(run: Run) -> None:
    """A run is retried once. A thread that goes on keeps its user until the retry has ended."""
    Run.objects.filter(pk=run.pk, kept_at__isnull=False).update(**NOTHING_KEPT)
    if run.spec.temporary:
        Thread.objects.filter(pk=run.thread_id, discard_at__isnull=False).update(**NOTHING_KEPT)


def forget_users(names: Iterable[str], tenants: list[str]) -> None:
    """Erase what is kept of these users and tenants, also on other people's threads."""
    runs = Run.objects.filter(tenant__in=tenants)
    found: list[QuerySet[Any]] = [
        runs,
        Thread.objects.filter(Exists(runs.filter(pk=OuterRef("kept_for")))),
    ]
    for some in batch_iterate(_BATCH, names):
        found += [model.objects.filter(kept_by__in=some) for model in (Run, Thread)]
    for rows in found:
        while _erase(rows.filter(kept_at__isnull=False), _BATCH):
            pass


def expire_kept_users(limit: int) -> int:
    """Erase up to this many, and say how many."""
    count = _erase(_expired_threads(), limit)
    return count + _erase(_expired_runs(), limit - count)


def _expired_threads() -> ThreadQuerySet:
    """The threads that have kept their users for long enough, and are not still to be woken."""
    old = Thread.objects.filter(kept_at__lt=clock.now() - _KEPT_FOR)
    return old.exclude(waits__check_at__isnull=False)


def _expired_runs() -> RunQuerySet:
    has_moved_on = Q(thread__state_updated_at__gt=F("kept_at"))
    is_old = Q(kept_at__lt=clock.now() - _KEPT_FOR)
    return Run.objects.filter(has_moved_on | is_old, kept_at__isnull=False)


def _erase(rows: QuerySet[Any], limit: int) -> int:
    if ids := list(rows.values_list("pk", flat=True)[:limit]):
        with atomic():
            some = rows.filter(pk__in=ids)
            Thread.objects.filter(pk__in=list(some.values_list("thread_id", flat=True))).lock()
            some.update(**NOTHING_KEPT)
    return len(ids)


def _columns(ending: Ending, now: datetime) -> dict[str, Any]:
    run = ending.run
    may_be_answered = ending.has_paused and not ending.discards_thread
    if may_be_answered or ending.status != RunStatus.SUCCESS:
        with unless_unreadable():
            if secrets := run.secrets and run.secrets.worth_keeping():
                maker = secrets.caller.maker
                return {"kept_secrets": secrets.stored(), "kept_by": maker, "kept_at": now}
    return NOTHING_KEPT


def _secrets_of(run: Run) -> Secrets | None:
    # The run's row first: a run that has asked may be ending at this moment.
    own = Run.objects.filter(pk=run.pk).only("secrets", "kept_secrets").first()
    if own and own.secrets:
        return own.secrets.worth_keeping()
    threads = Thread.objects.filter(pk=run.thread_id, kept_for=run.pk).only("kept_secrets")
    keeper = own if own and own.kept_secrets else threads.first()
    return Secrets.restore(keeper.kept_secrets) if keeper and keeper.kept_secrets else None


def _bare_user(thread: Thread, earlier: Run | None) -> User | None:
    """The identity alone keeps the graph in that user's part of the store."""
    if earlier is None and thread.made_by is None:
        maker_needed.send(None, thread_id=thread.pk)
        thread.refresh_from_db(fields=["made_by", "tenant"])
    identity = earlier.started_by if earlier else thread.made_by
    if earlier is None and identity == UNKNOWN_MAKER:
        # With no user the run could reach everything, and with one name all such threads' items.
        identity = f"{UNKNOWN_MAKER} {thread.pk}"
    return User({"identity": identity}) if identity else None


def _priority_of(thread: Thread, caller: Caller) -> ThreadPriority | None:
    """A copy has none of its own yet, and goes on in its original's fairness group."""
    if thread.run_priority is not None or thread.copied_from is None:
        return ThreadPriority.of(thread)
    originals = Thread.objects.filter(pk=thread.copied_from, made_by=thread.made_by)
    if original := originals.exclude(run_priority=None).light().first():
        return ThreadPriority.of(original)
    is_in_a_group = caller.user and caller.tenant != caller.maker
    return ThreadPriority(0, caller.tenant) if is_in_a_group else None
