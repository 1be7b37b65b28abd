"""Opening and closing a thread's waits, in the transaction of a run's ending."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from agentseek.core.db.bridge import on_commit
from agentseek.core.db.sealed_fields import seal_like
from runs.ending import Ending
from runs.models import RunStatus
from runs.streaming.hub import Topic, hub
from runs.wait_values import QUESTION, SLEEP, OpenedWait
from runs.waits import tool_approvals
from runs.waits.models import KeptEvent, Outcome, Wait
from threads.models import Thread
from threads.summary import Summary, is_for_the_server

_NO_REFUSAL = 'It has no deadline, since its tool allows neither "reject" nor "respond".'
_FAILED_ON_IT = "The run that answered it has failed or was stopped. Retry that, or answer again."
_RELAYED = (
    "A graph that this one has called, such as a RemoteGraph, waits on a thread of its own. This"
    " thread is not woken with it. Have the caller wait for an event that the other graph sends."
)


def record_waits(endings: Sequence[Ending], now: datetime) -> None:
    """An ending with no summary leaves its thread as it was, and so its waits."""
    for ending in endings:
        if summary := ending.summary:
            opened = _opened_by(ending, summary, now) if ending.has_paused else {}
            relayed = _relayed(ending, summary)
            if opened or relayed or ending.waits.had_waits:
                _record(ending, summary, opened, relayed, now)


def _opened_by(ending: Ending, summary: Summary, now: datetime) -> dict[str, OpenedWait]:
    """By the ids of their interrupts."""
    # Nobody can answer a stateless run, so its approvals are not waited for.
    asked = [] if ending.discards_thread else list(summary.asked.values())
    approvals = {x.interrupt.id: x for x in tool_approvals.with_deadlines(asked, now)}
    return approvals | ending.opened_waits


def _relayed(ending: Ending, summary: Summary) -> list[str]:
    """The ids of sleeps and waits for events that no call of this run has raised."""
    asked = summary.asked if ending.has_paused and not ending.discards_thread else {}
    own = ending.opened_waits
    return [key for key, one in asked.items() if is_for_the_server(one["value"]) and key not in own]


def _record(
    ending: Ending,
    summary: Summary,
    opened: dict[str, OpenedWait],
    relayed: list[str],
    now: datetime,
) -> None:
    thread_id = ending.run.thread_id
    rows = Wait.objects.open().filter(thread=thread_id).order_by("pk")
    found = list(rows) if ending.waits.had_waits else []
    waits = [wait for wait in found if _stays(wait, ending, opened, now)]
    for wait in waits:
        # A wait beside this one has ended, or a question beside it has been answered.
        wait.survives_edits &= not (wait.place and ending.run.answers and ending.run.answers.ids)
    by_id = {wait.interrupt_id: wait for wait in waits}
    for key, one in opened.items():
        if key not in by_id:
            by_id[key] = Wait(thread_id=thread_id, interrupt_id=key, opened_at=now)
            waits.append(by_id[key])
        seal_like(wait := by_id[key], ending.run)
        wait.kind, wait.name, wait.node = one.kind, one.name, summary.asking_nodes.get(key, "")
        wait.due_at, wait.default, wait.place = wait.due_at or one.due_at, one.default, one.place
        wait.survives_edits &= one.survives_edits
    waits += [
        Wait(thread_id=thread_id, interrupt_id=key, kind=SLEEP, opened_at=now)
        for key in relayed
        if key not in by_id
    ]
    names = {wait.name for wait in waits if wait.name}
    kept = KeptEvent.objects.filter(thread=thread_id, name__in=names)
    have_come = set(kept.values_list("name", flat=True))
    for wait in waits:
        # A wait whose answer or wake-up has not got through rests, until a run comes to it anew.
        if wait.interrupt_id in opened or not wait.outcome:
            wait.arm(now if wait.name in have_come else wait.due_at)
            wait.problem = _problem_of(wait)
            wait.save()
    if bool(waits) != ending.waits.had_waits or ending.run.spec.goes_on:
        Thread.objects.filter(pk=thread_id).update(has_waits=bool(waits))
    if times := [wait.check_at for wait in waits if wait.check_at]:
        on_commit(partial(hub().emit, Topic.WAIT_ARMED, times))


def _problem_of(wait: Wait) -> str:
    if wait.place or wait.due_at:
        return ""
    return _NO_REFUSAL if wait.kind == QUESTION else _RELAYED


def _stays(wait: Wait, ending: Ending, opened: dict[str, OpenedWait], now: datetime) -> bool:
    """Close the wait, unless it is still open after this ending."""
    run, asked = ending.run, ending.summary.asked if ending.summary else {}
    if wait.is_edited and (again := _asked_again(wait, opened)):
        wait.interrupt_id = again
        wait.save(update_fields=["interrupt_id"])
        return True
    is_asked, is_own = wait.interrupt_id in asked, wait.woken_by == run.pk
    # An earlier attempt's node may have taken the wake-up, and finished.
    is_taken = wait.interrupt_id in ending.waits.taken or (
        is_own and run.attempt > 1 and not is_asked and not ending.is_unanswered
    )
    is_answered = run.answers is not None and wait.interrupt_id in (run.answers.ids or [""])
    if is_asked and not is_taken and not (is_answered and ending.status == RunStatus.SUCCESS):
        if is_answered and not is_own and not _only_reads_its_answer(wait):
            # The node may have acted on the answer, so the default must not follow that.
            wait.arm(None)
            wait.outcome, wait.problem = Outcome.ANSWERED, _FAILED_ON_IT
            wait.save()
        return True
    if is_taken and wait.event_id:
        KeptEvent.objects.filter(thread=wait.thread_id, event_id=wait.event_id).delete()
    if is_answered and not is_own:
        outcome: str = Outcome.ANSWERED
    else:
        # A retry goes on with the answer or the default that a failed run had given.
        has_default = wait.kind == QUESTION and (is_own or run.spec.goes_on)
        outcome = wait.outcome if is_taken or has_default else ""
    wait.close(outcome or Outcome.GIVEN_UP, now)
    return False


def _only_reads_its_answer(wait: Wait) -> bool:
    """The middleware's own node runs no tool, so it fails only on an answer that is malformed."""
    return not wait.place and "decisions" in (wait.default or ())


def _asked_again(edited: Wait, opened: dict[str, OpenedWait]) -> str | None:
    """The id under which the wait's node has now asked. See `RunningWaits.open`."""
    alike = (
        key
        for key, x in opened.items()
        if edited.is_like(x) and (x.due_at == edited.due_at or not (x.place or edited.place))
    )
    taken = Wait.objects.open().filter(thread=edited.thread_id)
    return next((key for key in alike if not taken.filter(interrupt_id=key).exists()), None)
