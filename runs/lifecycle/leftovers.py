"""What must go with a deleted assistant, thread or run, and that no foreign key leads to.

This is called for every deletion of such rows, also for one that a host makes with the ORM.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from uuid import UUID

from django.db.models import Case, F, Q, Value, When

from agentseek.core import clock
from agentseek.core.auth.kept_users import NOTHING_KEPT
from agentseek.core.config.options import options
from agentseek.core.db.bridge import on_commit
from assistants.models import Assistant
from checkpoints.deletion import delete_threads
from checkpoints.tables import chunks
from runs.lifecycle.cancel import cancel, scrub_on_commit
from runs.models import Event, Run
from runs.prompts import deletion as prompts
from runs.streaming import copies, log
from runs.streaming.hub import Notification, Topic, hub
from runs.tracing import history
from runs.webhooks.models import Delivery
from threads.models import Thread
from threads.state_copies import key_of


def clear(keys: Mapping[str, set[UUID]], **_: object) -> None:
    """Before the rows with these keys are deleted. Locks are taken in the package's order."""
    assistants, threads, runs = (keys[x._meta.label] for x in (Assistant, Thread, Run))
    for some in chunks(sorted(assistants)):
        _clear_assistants(some)
    runs_of_threads: set[UUID] = set()
    for some in chunks(sorted(threads)):
        runs_of_threads |= _clear_threads(some, runs)
    for some in chunks(runs - runs_of_threads):
        _clear_runs(some)
    if threads or runs:
        scrub_on_commit()


def empty_threads(thread_ids: Collection[UUID]) -> None:
    """The threads and their runs stay, without their states and their logs."""
    Run.objects.filter(thread_id__in=thread_ids).update(log_expires_at=None)
    _delete_states(thread_ids)


def stop_threads(ids: Sequence[UUID], heads: Sequence[UUID]) -> None:
    """Withdraw the threads' webhooks, and after the commit tell their workers and readers."""
    # A stateless run's webhook is tried for hours after the server has discarded its thread.
    is_undiscarded = Q(discard_at=None) | Q(discard_at__gt=clock.now())
    undiscarded = Thread.objects.filter(is_undiscarded, pk__in=ids)
    Delivery.objects.filter(thread_id__in=undiscarded.values("pk")).delete()
    on_commit(partial(hub().emit, Topic.RUNS_STOPPED, heads))
    on_commit(partial(hub().publish, [Notification(thread_id) for thread_id in ids]))


def saved_keys(thread_ids: Collection[UUID]) -> list[str]:
    """The keys under which the saver's tables hold the threads' checkpoints and copies."""
    return [key for thread_id in thread_ids for key in (str(thread_id), key_of(thread_id))]


def _delete_states(thread_ids: Collection[UUID]) -> None:
    """The threads' checkpoints and logs, and the copies of the state that those refer to."""
    Event.objects.filter(thread_id__in=thread_ids).delete()
    delete_threads(options().database, saved_keys(thread_ids))


def _clear_assistants(ids: Sequence[UUID]) -> None:
    locked = Assistant.objects.filter(pk__in=ids).select_for_update().order_by("pk")
    cancel(Run.objects.filter(assistant__in=list(locked.values_list("pk", flat=True))), "rollback")


def _clear_threads(ids: Sequence[UUID], known_runs: set[UUID]) -> set[UUID]:
    """Returns the ids of the threads' runs."""
    threads, runs = Thread.objects.filter(pk__in=ids), Run.objects.filter(thread_id__in=ids)
    threads.lock()
    is_head = dict(runs.values_list("pk", "is_head"))
    if late := is_head.keys() - known_runs:
        # Django looked for the threads' runs before the threads were locked.
        Run.objects.filter(pk__in=late).delete()
    history.remember(runs)
    stop_threads(ids, [key for key in is_head if is_head[key]])
    _delete_states(ids)
    return set(is_head)


def _clear_runs(ids: Sequence[UUID]) -> None:
    """The runs' threads stay. So do an ended run's checkpoints, which are its thread's history."""
    runs = Run.objects.filter(pk__in=ids)
    thread_ids = Thread.objects.filter(pk__in=runs.values("thread_id")).lock()
    if runs.active().exists():
        cancel(runs, "rollback")
    history.remember(runs)
    log.delete(list(runs.values_list("thread_id", "pk")))
    Delivery.objects.filter(run_id__in=ids).delete()
    prompts.delete_for_runs(ids)
    # A copy of the state is kept for as long as its run has a log.
    runs.update(log_expires_at=None)
    copies.erase_unused(set(runs.filter(attempt__gt=0).values_list("thread_id", flat=True)))
    now = clock.now()
    # A stateless run's thread goes with it. Any other thread forgets the run's user.
    is_stateless = Q(discard_at__gt=now)
    discard_at = Case(When(is_stateless, then=Value(now)), default=F("discard_at"))
    threads = Thread.objects.filter(is_stateless | Q(kept_for__in=ids), pk__in=thread_ids)
    threads.update(discard_at=discard_at, kept_for=None, **NOTHING_KEPT)
