"""The runs that an operator starts: an answer, a retry and a fork."""

from typing import Any
from uuid import UUID

from agentseek.console.shared.lists import with_id
from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic
from agentseek.core.errors import Conflict
from checkpoints.models import Write
from checkpoints.progress import head_id, owns_root_checkpoint, stop_at_head
from runs.lifecycle.enqueue import enqueue, note_retry
from runs.lifecycle.kept_users import as_its_user, forget_after_retry
from runs.models import Run, RunStatus
from runs.spec import is_by_id
from runs.submission import RETRY_OF, acting_runs
from threads.models import Thread, ThreadStatus

RETRYABLE = (RunStatus.ERROR, RunStatus.TIMEOUT, RunStatus.INTERRUPTED)
_CHANGED = "The thread has changed since this page was loaded. Look at it again."
_RETRIED = "The run has been retried already."


def last_started(thread_id: UUID) -> Run | None:
    started = Run.objects.filter(thread_id=thread_id, started_at__isnull=False).defer("secrets")
    return started.order_by("-started_at").first()


def check_unchanged(thread: Thread, revision: str | None) -> None:
    """An interrupt's id is not enough, since a breakpoint has none."""
    if str(thread.revision) != revision:
        raise Conflict(_CHANGED)


def resume(thread: Thread, answers: dict[str, Any] | None) -> Run:
    """Answer interrupts by id, or with None go on from a breakpoint."""
    return _start(thread, acting_runs(thread.pk).first(), command=answers and {"resume": answers})


def fork(thread_id: UUID, checkpoint_id: str, made_by: str) -> Run:
    """`made_by` is the id of the run that saved the checkpoint, if one did."""
    thread = Thread.objects.light().find(thread_id)
    model = with_id(thread.runs.all(), made_by).first()
    return _start(thread, model or acting_runs(thread_id).first(), checkpoint_id=checkpoint_id)


def retry(run: Run) -> Run:
    """Go on from where the run stopped. Its input is sent again only if it saved nothing."""
    if run.status not in RETRYABLE:
        raise Conflict("Only a run that failed, timed out or was cancelled can be retried.")
    thread = Thread.objects.light().find(run.thread_id)
    is_stateless = thread.discard_at is not None
    if retry_of(run):
        raise Conflict(_RETRIED)
    if run.attempt and not is_stateless and not _is_last_word(run):
        raise Conflict("The thread has moved on since this run. Fork from its timeline instead.")
    # A wake-up's node comes to its wait again, and the server then answers that at once.
    is_wake_up = thread.waits.filter(woken_by=run.pk).exists()
    request = _request_of(run) if is_stateless or not (is_wake_up or _has_saved(run)) else {}
    is_over = not request and thread.resting_status == ThreadStatus.IDLE
    if is_over and not stop_at_head(options().database, str(thread.pk)):
        raise Conflict("The run has left nothing to go on with. Fork from its timeline instead.")
    return _start(thread, run, metadata={RETRY_OF: str(run.pk)}, **request)


def may_retry(run: Run) -> bool:
    return run.status in RETRYABLE and not retry_of(run)


def retry_of(run: Run) -> UUID | None:
    """The id of the run that retried this one."""
    if run.status not in RETRYABLE:
        return None
    if run.retried_as:
        return run.retried_as
    later = Run.objects.filter(thread_id=run.thread_id, created_at__gt=run.created_at)
    retries = later.filter(metadata__holds={RETRY_OF: str(run.pk)}).order_by("created_at")
    return retries.values_list("pk", flat=True).first()


def _is_last_word(run: Run) -> bool:
    head = head_id(options().database, str(run.thread_id))
    return last_started(run.thread_id) == run and run.checkpoint_id in ("", head)


def _has_saved(run: Run) -> bool:
    thread_id, run_id = str(run.thread_id), str(run.pk)
    if owns_root_checkpoint(options().database, thread_id, run_id):
        return True
    # A command leaves writes on the checkpoint that it found, which may not be the newest.
    is_time_travel = run.spec.checkpoint_id and not run.answers
    writes = Write.objects.filter(thread_id=thread_id, run_id=run_id)
    return bool(run.spec.command) and not is_time_travel and writes.exists()


def _request_of(run: Run) -> dict[str, Any]:
    command, place = run.spec.command, run.spec.configurable
    if command and run.answers and run.answers.ids and not is_by_id(command["resume"]):
        # Without its id, the answer would go to whatever is being asked by now.
        command = command | {"resume": dict.fromkeys(run.answers.ids, command["resume"])}
    checkpoint = {name: value for name, value in place.items() if name.startswith("checkpoint_")}
    return {"input": run.spec.input, "command": command, "checkpoint": checkpoint}


def _start(thread: Thread, earlier: Run | None, **request: Any) -> Run:
    """Queue the run, unless the thread has changed since it was read."""
    submission = as_its_user(thread, earlier, request)
    if submission.new_thread:
        # The metadata says whose the thread is, to the auth handlers and to an erasure.
        submission.new_thread.metadata = thread.metadata | submission.new_thread.metadata
    with atomic():
        [run] = enqueue([submission])
        # The checks come afterwards, since the queue locks the assistant before the thread.
        if Run.objects.filter(thread_id=run.thread_id).due().exclude(pk=run.pk).exists():
            raise Conflict("The thread already has a pending or running run.")
        unchanged = Thread.objects.filter(pk=thread.pk, revision=thread.revision)
        if not unchanged.update(revision=thread.revision + 1):
            raise Conflict(_CHANGED)
        if thread.discard_at and not note_retry(thread, run):
            raise Conflict(_RETRIED)
        if earlier and RETRY_OF in request.get("metadata", ()):
            forget_after_retry(earlier)
    return run
