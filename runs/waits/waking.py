"""Starting the run that answers a thread's waits. Every process may try, and one of them wins."""

import asyncio
import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic, db
from agentseek.core.db.failures import is_transient
from agentseek.core.encoding import column_text
from agentseek.core.encryption.waiting import KeyNotLoaded
from agentseek.core.errors import Conflict, RequestError
from runs.family import Lineage
from runs.lifecycle.enqueue import enqueue, hold_assistants
from runs.lifecycle.kept_users import as_its_user
from runs.models import Run
from runs.submission import acting_runs
from runs.waits.models import KeptEvent, Outcome, Wait
from threads.models import Thread, ThreadStatus
from threads.summary import interrupts_by_id

logger = logging.getLogger("agentseek.waits")

_AT_ONCE = 20
_SOONEST_RETRY, _LATEST_RETRY = timedelta(seconds=1), timedelta(minutes=10)


class Busy(Conflict):
    """A run is ahead of the wake-up. Its ending brings the waits up again."""


@dataclass(frozen=True)
class Alarm:
    thread_id: UUID
    at: datetime = field(compare=False)


class _Ready(NamedTuple):
    wait: Wait
    outcome: Outcome
    event: KeptEvent | None = None

    @property
    def answer(self) -> Any:
        return self.event.data if self.event else self.wait.default


def look_ahead() -> timedelta:
    """Alarms are taken before their time, so that none waits for the next tick."""
    return timedelta(seconds=options().tick_seconds * 1.1)


def take_alarms(in_hand: Collection[Alarm]) -> list[Alarm]:
    due = Wait.objects.due(clock.now() + look_ahead())
    others = due.exclude(thread__in=[alarm.thread_id for alarm in in_hand])
    rows = others.values_list("thread_id", "check_at")[: _AT_ONCE - len(in_hand)]
    return list(dict.fromkeys(Alarm(thread_id, at) for thread_id, at in rows if at))


async def ring(alarm: Alarm) -> None:
    await asyncio.sleep((alarm.at - clock.now()).total_seconds())
    await db(try_to_wake, alarm.thread_id)


def try_to_wake(thread_id: UUID) -> None:
    """As `wake`, but if the run is refused, the waits note why and are tried again later."""
    try:
        wake(thread_id)
        return
    except Busy:
        problem = ""
    except KeyNotLoaded:
        raise
    except RequestError as error:
        problem = column_text(str(error))
        logger.warning("Thread %s cannot be woken: %r", thread_id, problem)
    except Exception as error:
        if is_transient(error):
            raise
        problem = f"Waking it failed with {type(error).__name__}. See the log."
        logger.exception("Thread %s cannot be woken", thread_id)
    _put_off(thread_id, problem)


def wake(thread_id: UUID, early: Wait | None = None) -> Run | None:
    """Answer each wait whose event or time has come, and the one that an operator wakes `early`.

    None means that there was no such wait.
    """
    if not (early or Wait.objects.due(clock.now()).filter(thread=thread_id).exists()):
        return None
    with atomic():
        thread = lock_for_a_wake_up(thread_id)
        if not (ready := list(_ready(thread, early))):
            return None
        if Run.objects.filter(thread=thread).due().exists():
            raise Busy("The thread has a pending or running run.")
        return _start(thread, ready)


def lock_for_a_wake_up(thread_id: UUID) -> Thread:
    """In a transaction. The assistant comes first, as when any run is queued."""
    hold_assistants(acting_runs(thread_id).values_list("assistant_id", flat=True)[:1])
    return Thread.objects.light().select_for_update(no_key=True).find(thread_id)


def _ready(thread: Thread, early: Wait | None) -> Iterator[_Ready]:
    """With the thread locked. An event wins if it came before the deadline."""
    now, asked = clock.now(), interrupts_by_id(thread.interrupts)
    waits = Wait.objects.open().filter(thread=thread).order_by("pk")
    used: list[int] = []
    for wait in waits:
        if wait != early and not wait.check_at:
            continue
        if thread.discard_at or not (wait.is_edited or wait.interrupt_id in asked):
            wait.close(Outcome.GIVEN_UP, now)
            continue
        kept = KeptEvent.objects.filter(thread=thread, name=wait.name).exclude(pk__in=used)
        in_time = kept.filter(created_at__lte=wait.due_at) if wait.due_at else kept
        if wait.name and (event := in_time.order_by("pk").first()):
            used.append(event.pk)
            yield _Ready(wait, Outcome.EVENT, event)
        elif wait.due_at and wait.due_at <= now:
            yield _Ready(wait, Outcome.DEADLINE)
        elif wait == early:
            wait.due_at = now
            yield _Ready(wait, Outcome.WOKEN)
        elif wait.check_at != wait.due_at:
            wait.arm(wait.due_at)
            wait.save()


def _start(thread: Thread, ready: list[_Ready]) -> Run:
    # After an edit the node must first ask again. Its wait is then answered at once.
    answers = {x.wait.interrupt_id: x.answer for x in ready if not x.wait.is_edited}
    earlier = acting_runs(thread.pk).first()
    request = {"command": {"resume": answers} if answers else None, "multitask_strategy": "enqueue"}
    submission = as_its_user(thread, earlier, request)
    submission.is_wake_up = True
    submission.lineage = Lineage.above(earlier) if earlier else None
    if earlier and earlier.spec.temporary and thread.status != ThreadStatus.BUSY:
        submission.spec = replace(submission.spec, temporary=True)
    [run] = enqueue([submission])
    for wait, outcome, event in ready:
        wait.arm(None)
        wait.woken_by, wait.outcome = run.pk, outcome
        wait.event_id = event.event_id if event else None
        wait.save()
    return run


def _put_off(thread_id: UUID, problem: str) -> None:
    """The longer a wait is overdue, the more seldom it is tried."""
    now = clock.now()
    with atomic():
        Thread.objects.filter(pk=thread_id).lock()
        if not (problem or Run.objects.filter(thread=thread_id).due().exists()):
            return
        due = Wait.objects.due(now).filter(thread=thread_id)
        for key, opened_at, due_at in due.values_list("pk", "opened_at", "due_at"):
            since = due_at if due_at and opened_at < due_at <= now else opened_at
            pause = min(max((now - since) / 4, _SOONEST_RETRY), _LATEST_RETRY)
            Wait.objects.filter(pk=key).update(check_at=now + pause, problem=problem)
