"""What an edit of the state, the deletion of a run and a copy do to a thread's waits."""

from typing import Any

from langgraph.constants import END

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.errors import Conflict
from checkpoints.progress import head_id
from runs.models import RunStatus
from runs.waits.models import Outcome, Wait
from threads.models import Thread
from threads.summary import Summary

_PASSED = "Its time has passed, and the run that went on from it was deleted."


def check_an_edit(
    thread: Thread, checkpoint_id: str | None, as_nodes: set[str | None], **_: Any
) -> None:
    """An edit that stands in for the waiting node, ends the graph or makes a fork is meant so."""
    waits = Wait.objects.open().filter(thread=thread, survives_edits=False)
    if END in as_nodes or not (wait := waits.exclude(node__in=as_nodes - {None}).first()):
        return
    if checkpoint_id in (None, head_id(options().database, str(thread.pk))):
        raise Conflict(
            f"Node {wait.node!r} is waiting. An edit would start its step afresh, without the"
            " answers, events and subgraph steps that it has had so far. Edit the state after the"
            f" wait, or pass the node with as_node={wait.node!r}."
        )


def follow_an_edit(thread: Thread, summary: Summary, **_: Any) -> None:
    """An edit drops the thread's interrupts. A wait lasts if its node is still to run."""
    if thread.has_waits is None:
        return
    waits = Wait.objects.filter(thread=thread)
    for wait in waits.open().exclude(interrupt_id__in=summary.asked):
        if wait.survives_edits and wait.node in summary.next and not summary.asked:
            Wait.objects.filter(pk=wait.pk).update(interrupt_id="")
        else:
            wait.close(Outcome.GIVEN_UP, clock.now())
    newest = {
        x.interrupt_id: x for x in waits.filter(interrupt_id__in=summary.asked).order_by("pk")
    }
    closed = [wait for wait in newest.values() if wait.closed_at]
    # A run changes the summary only when it takes a Stop back, to go on from before that.
    is_going_on = bool(closed) and thread.runs.filter(status=RunStatus.RUNNING).exists()
    for wait in closed:
        if not is_going_on:
            _reopen(wait)
        elif wait.outcome == Outcome.GIVEN_UP:
            _reopen_after_a_stop(wait)


def _reopen_after_a_stop(wait: Wait) -> None:
    """A wake-up that the stopped run has saved and not taken is still there for its node."""
    if not wait.woken_by:
        _reopen(wait)
        return
    wait.outcome = Outcome.EVENT if wait.event_id else Outcome.DEADLINE
    _save_as_open(wait)


def _reopen(wait: Wait) -> None:
    """The run that had ended the wait is deleted. What that run did must not be done again."""
    has_passed = wait.due_at is not None and wait.due_at <= clock.now()
    # If its event has not come meanwhile, that look only sets the timer.
    wait.arm(None if has_passed else clock.now())
    wait.problem = _PASSED if has_passed else ""
    _save_as_open(wait)


def _save_as_open(wait: Wait) -> None:
    wait.closed_at = None
    wait.save()
    Thread.objects.filter(pk=wait.thread_id).update(has_waits=True)


def copy_waits(original: Thread, copy: Thread, **_: Any) -> None:
    """Without deadlines and events, so that the copy never wakes by itself."""
    if not original.has_waits:
        return
    waits = Wait.objects.open().filter(thread=original)
    fields = waits.values("interrupt_id", "place", "node", "kind", "name")
    Wait.objects.bulk_create(Wait(thread=copy, opened_at=copy.created_at, **one) for one in fields)
    Thread.objects.filter(pk=copy.pk).update(has_waits=True)
