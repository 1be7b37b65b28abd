"""A resume may answer only what was being asked when it was sent.

Otherwise a second click on "approve" would also approve the next question.
"""

from datetime import timedelta
from uuid import UUID

from langgraph.types import StateSnapshot

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.encoding import column_text
from agentseek.core.errors import Conflict
from checkpoints.models import Checkpoint
from checkpoints.progress import has_moved_on, head_id
from checkpoints.questions import Questions
from checkpoints.serde import project_serde
from runs.models import Run
from runs.spec import is_by_id
from runs.values import Answers
from threads.models import Thread, ThreadStatus
from threads.summary import is_for_the_server

MOVED_ON = (
    "The thread has moved on from that checkpoint, so its question is no longer open. To time"
    " travel, start a run there with no input, and answer when it asks again."
)


class UnknownInterruptError(Exception):
    """The run's answer came too late, or has no node to go to. The thread is left as it was."""


def answers_sent_now(
    thread: Thread, run: Run, delay: timedelta, is_wake_up: bool
) -> Answers | None:
    """Synchronous, with the thread locked. Refuses a resume that is stale already."""
    resume = run.spec.resume
    if resume is None:
        return None
    alias, thread_id = options().database, str(thread.pk)
    head = head_id(alias, thread_id)
    branch = _branch_named(run, head)
    # From the saved writes: the run that asked may not have ended yet.
    asked = Questions(alias, project_serde(), thread_id, branch or head)
    waiting = asked.waiting
    ids = list(resume) if is_by_id(resume) else waiting
    if spent := [one for one in asked.spent if one in ids or not ids]:
        raise Conflict(
            f"Interrupt {', '.join(spent)} has been answered, and its node has finished. To go"
            " on after the later failure, start a run with no input."
        )
    if is_by_id(resume) and not ids:
        raise Conflict("An empty object answers no interrupt. Send {interrupt id: {}} instead.")
    if unknown := [one for one in ids if one not in waiting]:
        raise Conflict(_not_waiting(unknown, waiting))
    if len(ids) > 1 and not is_by_id(resume):
        raise Conflict(f"Several interrupts are waiting. Answer by id: {', '.join(waiting)}.")
    if not is_wake_up and (own := [x for x in ids if is_for_the_server(asked.values[x])]):
        raise Conflict(
            f"Interrupt {', '.join(own)} is a sleep or a wait for an event, and takes no answer."
            " Send the thread its event, or a new input."
        )
    if branch and len(ids) < len(waiting):
        # There LangGraph would run the answered nodes again with each later answer.
        raise Conflict(f"On an older branch, answer all at once: {', '.join(waiting)}.")
    would_stop_others = run.multitask_strategy in ("interrupt", "rollback")
    is_busy = thread.status == ThreadStatus.BUSY
    is_over = branch or thread.status == ThreadStatus.IDLE
    if not ids and (is_over or (is_busy and would_stop_others)):
        raise Conflict(_not_waiting([], []))
    if thread.has_waits and not is_wake_up:
        thread.waits.check_answer(ids, clock.now() + delay)
    return Answers(ids, head, branch)


def overtaken_answers(thread: Thread, ids: list[str], delay: timedelta) -> list[UUID]:
    """The delayed runs that would answer these interrupts later. Any other such run wins."""
    others = thread.runs.active().filter(answers__isnull=False, cancel_requested_at=None)
    overtaken = []
    for other in others.only("answers", "attempt", "run_at", "created_at"):
        if other.answers and (taken := sorted(set(ids) & set(other.answers.ids))):
            if other.attempt or other.run_at <= max(clock.now() + delay, other.created_at):
                raise Conflict(f"Run {other.pk} is already answering interrupt {', '.join(taken)}.")
            overtaken.append(other.pk)
    return overtaken


def check_answers(answers: Answers, state: StateSnapshot, unanswerable: set[str]) -> None:
    """When the run's turn has come. `state` is the newest of the thread, or of the branch."""
    if lost := unanswerable & set(answers.ids):
        raise UnknownInterruptError(
            f"The node that raised interrupt {min(lost)} is no longer in the graph."
        )
    waiting = [one.id for one in state.interrupts]
    if late := [one for one in answers.ids if one not in waiting]:
        raise UnknownInterruptError(_not_waiting(late, waiting))
    is_unmoved = state.config["configurable"].get("checkpoint_id") == answers.head
    if not answers.ids and (waiting or not state.next or not is_unmoved):
        raise UnknownInterruptError("No interrupt was waiting when this answer was sent.")


def _branch_named(run: Run, head: str | None) -> str | None:
    """A page sends the checkpoint that it shows, and a tab that is behind shows an old one."""
    named = _checkpoints_named(run)
    others = set(named.values()) - {head}
    if others and has_moved_on(options().database, str(run.thread_id), others):
        raise Conflict(MOVED_ON)
    return named[""] if named.get("", head) != head else None


def _checkpoints_named(run: Run) -> dict[str, str]:
    """By namespace: the checkpoint that the run names, and those of the graphs around it."""
    place = run.spec.configurable
    namespace, named = place.get("checkpoint_ns", ""), dict(place.get("checkpoint_map") or {})
    if checkpoint_id := place.get("checkpoint_id"):
        named[namespace] = checkpoint_id
    if namespace in named and "" not in named:
        saved = Checkpoint.objects.filter(thread_id=str(run.thread_id))
        saved = saved.filter(checkpoint_id=column_text(named[namespace]))
        named = (saved.values_list("metadata", flat=True).first() or {}).get("parents", {}) | named
    # After a fork in a subgraph, LangGraph's maps go on listing the place that was forked.
    return {key: column_text(one) for key, one in named.items() if namespace.startswith(key)}


def _not_waiting(ids: list[str], waiting: list[str]) -> str:
    if not waiting:
        return "No interrupt is waiting on this thread. It may have been answered already."
    return f"Interrupt {', '.join(ids)} is not waiting. These are: {', '.join(waiting)}."
