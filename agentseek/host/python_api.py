"""The Python API. It is synchronous, joins the caller's transaction, and asks no auth handler."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack
from uuid import UUID, uuid4

from asgiref.sync import sync_to_async
from pydantic_core import PydanticSerializationError, to_jsonable_python

from agentseek.core.auth.access import SERVER, Caller
from agentseek.core.auth.makers import OWNER
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.waiting import current_customer
from agentseek.core.errors import Conflict, Invalid, NotFound
from agentseek.core.http.schemas import validated
from agentseek.core.labels import label
from agentseek.core.users import as_user
from agentseek.privacy import erasure
from agentseek.privacy.belongings import Belongings
from runs.feedback import giving
from runs.feedback.models import JUDGE, Feedback, Giver, Source
from runs.feedback.schemas import FeedbackIn, Place
from runs.idempotency.keys import RequestKey
from runs.lifecycle import deletion
from runs.lifecycle.cancel import cancel as cancel_runs
from runs.lifecycle.enqueue import enqueue
from runs.lifecycle.kept_users import as_its_user
from runs.limits import tenants
from runs.models import Run
from runs.schemas import Breakpoints, MultitaskStrategy, RunCreate
from runs.spec import StreamMode
from runs.submission import Submission, acting_runs, follow_up
from runs.waits import events
from runs.worker.parent import current_parent
from threads.models import Thread

if TYPE_CHECKING:
    from django.contrib.auth.base_user import AbstractBaseUser


class RunOptions(TypedDict, total=False):
    """As in the body of `POST /threads/{thread_id}/runs`."""

    assistant_version: int
    context: Mapping[str, Any]
    config: Mapping[str, Any]
    metadata: Mapping[str, Any]
    multitask_strategy: MultitaskStrategy
    after_seconds: float
    interrupt_before: Breakpoints
    interrupt_after: Breakpoints
    stream_mode: StreamMode | list[StreamMode]
    stream_resumable: bool
    webhook: str


def start_run(
    assistant: str | UUID,
    input: Any = None,
    *,
    thread: Thread | UUID | None = None,
    user: "AbstractBaseUser | None" = None,
    idempotency_key: str | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Queue a run of a graph or an assistant. It starts once the transaction has committed.

    The graph sees `user`. A thread that does not exist yet is made, and belongs to that user.
    The same call with the same `idempotency_key` returns the run that the first one made.
    """
    fields = {"assistant_id": assistant, "input": input, "if_not_exists": "create"}
    request, named = _request(fields, options), _key(thread) if thread else None
    submission = Submission.of(_caller(user), named or uuid4(), validated(RunCreate, request))
    if idempotency_key is not None:
        submission.key = RequestKey.of(submission.caller, idempotency_key, [str(named), request])
    return _enqueue(_as_a_child(submission, str(named), request))


def resume_run(
    thread: Thread | UUID,
    answer: Any = None,
    *,
    user: "AbstractBaseUser | None" = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Answer a paused thread's interrupt, or with no answer go on from its breakpoint.

    The new run has the settings of the one that asked, under `options`, and without `user` also its
    user and credentials. Raises Conflict if no question is open, so a second click answers nothing.
    """
    paused = Thread.objects.kept().light().find(_key(thread))
    if paused.graph_id is None or (answer is None and paused.resting_status != "interrupted"):
        raise Conflict(f"Thread {paused.pk} is not paused.")
    strategy = "reject" if answer is None else "enqueue"
    request = _request({"command": {"resume": answer}, "multitask_strategy": strategy}, options)
    asking = acting_runs(paused.pk).first()
    if user is None:
        submission = as_its_user(paused, asking, request)
    else:
        submission = follow_up(_caller(user), paused, asking, request)
    return _enqueue(_as_a_child(submission, str(paused.pk), request), marks_owner=user is not None)


def send_event(
    thread: Thread | UUID, name: str, data: Any = None, *, idempotency_key: str | None = None
) -> UUID:
    """Send an event to the thread's `wait_for_event`, once the transaction has committed.

    Returns the event's id. The same call with the same `idempotency_key` sends nothing more.
    """
    request, key = _request({"name": name, "data": data}, {}), None
    if idempotency_key is not None:
        key = RequestKey.of(SERVER, idempotency_key, ["event", str(_key(thread)), request])
    return events.keep(_key(thread), validated(events.EventIn, request), key)


def cancel_run(run: Run | UUID, *, rollback: bool = False) -> bool:
    """Stop a run, and with `rollback` erase it. False means that it had ended, or is unknown."""
    action = "rollback" if rollback else "interrupt"
    return bool(cancel_runs(Run.objects.filter(pk=_key(run)), action))


def delete_thread(thread: Thread | UUID) -> bool:
    """Delete a thread with its runs, crons and checkpoints. False means that there was none."""
    return bool(deletion.delete_threads(Thread.objects.filter(pk=_key(thread))))


def erase_user(user: "AbstractBaseUser | str") -> dict[str, int]:
    """Delete all that a user, or an identity, owns. Returns how many of each kind there were."""
    if (identity := getattr(user, "pk", user)) is None:
        raise Invalid("The user has no primary key. Erase them before you delete their account.")
    found = Belongings.of_user(str(identity))
    erasure.check(found)
    erasure.erase(found)
    return found.counts


def give_feedback(
    run: Run | UUID,
    key: str,
    score: float | None = None,
    *,
    comment: str = "",
    message_id: str | None = None,
    user: "AbstractBaseUser | str | None" = None,
) -> dict[str, Any]:
    """Rate a run as the project's judge, or for `user`. Returns the feedback.

    It replaces the same giver's feedback with that key and message, and nobody else's.
    """
    fields = {"key": key, "score": score, "comment": comment, "message_id": message_id}
    given = validated(FeedbackIn, fields)
    return giving.give(_key(run), _giver(user), given.key, given).as_json_with_user()


def list_feedback(run: Run | UUID) -> list[dict[str, Any]]:
    """All the run's feedback, oldest first, whoever gave it."""
    return [row.as_json_with_user() for row in Feedback.objects.of_run(_key(run)).oldest_first()]


def withdraw_feedback(
    run: Run | UUID,
    key: str,
    *,
    message_id: str | None = None,
    user: "AbstractBaseUser | str | None" = None,
) -> bool:
    """Take back the judge's feedback, or `user`'s. False means that there was none."""
    place = validated(Place, {"key": key, "message_id": message_id})
    try:
        giving.withdraw(_key(run), _giver(user), place)
    except NotFound:
        return False
    return True


agive_feedback = sync_to_async(give_feedback)
alist_feedback = sync_to_async(list_feedback)
awithdraw_feedback = sync_to_async(withdraw_feedback)


def set_limits(tenant: "AbstractBaseUser | str", **limits: float | None) -> None:
    """Override some of the project's limits for a user or a fairness group. None ends one."""
    tenants.set_limits(_tenant_name(tenant), limits)


def suspend_tenant(tenant: "AbstractBaseUser | str", suspended: bool = True) -> None:
    """Refuse a tenant's new runs and hold its waiting ones. `suspended=False` lets them go on."""
    tenants.set_suspended(_tenant_name(tenant), suspended)


def _tenant_name(tenant: "AbstractBaseUser | str") -> str:
    return label(str(getattr(tenant, "pk", tenant)))


def _giver(user: "AbstractBaseUser | str | None") -> Giver:
    if user is None:
        return JUDGE
    if (identity := getattr(user, "pk", user)) in (None, ""):
        raise Invalid("An anonymous user cannot give feedback. Leave `user` out.")
    return Giver(Source.USER, label(str(identity)))


def _key(row: Thread | Run | UUID) -> UUID:
    try:
        return row.pk if isinstance(row, Thread | Run) else UUID(str(row))
    except ValueError:
        raise Invalid(f"{row!r} is neither a thread, a run nor a UUID.") from None


def _request(fields: dict[str, Any], options: RunOptions) -> dict[str, Any]:
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"A run has no option {', '.join(sorted(unknown))}.")
    try:
        return to_jsonable_python({**fields, **options})
    except (PydanticSerializationError, ValueError) as error:
        raise Invalid(f"It must be JSON, to be stored. {error}") from None


def _caller(user: "AbstractBaseUser | None") -> Caller:
    if user is not None and not user.is_authenticated:
        raise Invalid("An anonymous user cannot own a run. Leave `user` out.")
    return SERVER if user is None else Caller(as_user(user))


def _as_a_child(submission: Submission, *asked: object) -> Submission:
    """Inside a run, the new run is that run's child."""
    if parent := current_parent.get():
        submission.caller = replace(submission.caller, customer=current_customer.get())
        submission.descend_from(parent.call(*asked))
    return submission


def _enqueue(submission: Submission, marks_owner: bool = True) -> Run:
    if marks_owner and (user := submission.caller.user):
        submission.metadata |= {OWNER: user.identity}
        if submission.new_thread:
            submission.new_thread.metadata |= {OWNER: user.identity}
    # Inside a run or a request of the API, new threads get its data key.
    submission.caller = replace(submission.caller, customer=current_customer.get())
    project_keyring().review_metadata_now("run", submission.metadata)
    [run] = enqueue([submission])
    # Else Django would take the row for one that is still to be saved.
    return Run.objects.get(pk=run.pk)
