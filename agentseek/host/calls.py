"""The Python API. It is synchronous, joins the caller's transaction, and asks no auth handler."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack
from uuid import UUID, uuid4

from django.db.models import Q
from pydantic_core import PydanticSerializationError, to_jsonable_python

from agentseek.core.access import SERVER, Caller
from agentseek.core.db.bridge import atomic
from agentseek.core.errors import Conflict, Invalid
from agentseek.core.schemas import validated
from agentseek.host.owners import OWNER, as_user, user_namespace
from agentseek.store.store import delete_namespace
from assistants.models import Assistant
from runs import queue, stopping
from runs.crons.models import Cron
from runs.drafts import Draft
from runs.following_up import acting_runs, follow_up
from runs.models import Run
from runs.schemas import Breakpoints, MultitaskStrategy, RunCreate
from runs.streaming.modes import StreamMode
from runs.webhooks.models import Delivery
from threads.models import Thread

if TYPE_CHECKING:
    from django.contrib.auth.base_user import AbstractBaseUser


class RunOptions(TypedDict, total=False):
    """As in the body of `POST /threads/{thread_id}/runs`."""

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
    **options: Unpack[RunOptions],
) -> Run:
    """Queue a run of a graph or an assistant. It starts once the transaction has committed.

    The graph sees `user`. A thread that does not exist yet is made, and belongs to that user.
    """
    fields = {"assistant_id": assistant, "input": input, "if_not_exists": "create"}
    body = validated(RunCreate, _request(fields, options))
    return _enqueue(Draft.of(_caller(user), _key(thread) if thread else uuid4(), body))


def resume_run(
    thread: Thread | UUID,
    answer: Any = None,
    *,
    user: "AbstractBaseUser | None" = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Answer a paused thread's interrupt, or with no answer go on from its breakpoint.

    The new run has the settings of the one that asked, under `options`. Raises Conflict if no
    question is open, so a second click answers nothing.
    """
    paused = Thread.objects.kept().light().find(_key(thread))
    if paused.graph_id is None or (answer is None and paused.status != "interrupted"):
        raise Conflict(f"Thread {paused.pk} is not paused.")
    strategy = "reject" if answer is None else "enqueue"
    request = _request({"command": {"resume": answer}, "multitask_strategy": strategy}, options)
    return _enqueue(follow_up(_caller(user), paused, acting_runs(paused.pk).first(), request))


def cancel_run(run: Run | UUID, *, rollback: bool = False) -> bool:
    """Stop a run, and with `rollback` erase it. False means that it had ended, or is unknown."""
    action = "rollback" if rollback else "interrupt"
    return bool(stopping.cancel(Run.objects.filter(pk=_key(run)), action))


def erase_user(user: "AbstractBaseUser | str") -> dict[str, int]:
    """Delete all that a user, or an identity, owns. Returns how many of each kind there were."""
    identity = str(getattr(user, "pk", user))
    owned = {"metadata__holds": {OWNER: identity}}
    threads = Thread.objects.filter(**owned)
    with atomic():
        crons, _ = Cron.objects.filter(**owned).delete()
        Delivery.objects.filter(thread_id__in=threads.values("pk")).delete()
        counts = {"crons": crons, "threads": stopping.delete_threads(threads)}
        assistants = list(Assistant.objects.filter(**owned).values_list("pk", flat=True))
        for assistant_id in assistants:
            stopping.delete_assistant(assistant_id, Q(), None)
        items = delete_namespace(user_namespace(identity))
    return counts | {"assistants": len(assistants), "store_items": items}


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
        raise Invalid(f"A run is stored as JSON. {error}") from None


def _caller(user: "AbstractBaseUser | None") -> Caller:
    if user is not None and not user.is_authenticated:
        raise Invalid("An anonymous user cannot own a run. Leave `user` out.")
    return SERVER if user is None else Caller(as_user(user))


def _enqueue(draft: Draft) -> Run:
    if user := draft.caller.user:
        draft.metadata |= {OWNER: user.identity}
        if draft.new_thread:
            draft.new_thread.metadata |= {OWNER: user.identity}
    [run] = queue.enqueue([draft])
    # Else Django would take the row for one that is still to be saved.
    return Run.objects.get(pk=run.pk)
