"""Sending an event to a thread."""

from functools import partial
from uuid import UUID, uuid4

from django.db.models import Q
from pydantic import field_validator

from agentseek.core import clock
from agentseek.core.auth.access import Caller
from agentseek.core.config.sizes import check_size
from agentseek.core.db.bridge import atomic, db, on_commit
from agentseek.core.db.sealed_fields import seal_like
from agentseek.core.encoding import dumps
from agentseek.core.errors import Conflict
from agentseek.core.http.schemas import Body, GraphValue
from runs.idempotency.keys import RequestKey
from runs.spec import RunSpec
from runs.streaming.hub import Topic, hub
from runs.submission import acting_runs
from runs.wait_values import check_name
from runs.waits.models import KeptEvent, Wait
from runs.waits.waking import try_to_wake
from threads.models import Thread

MOST_KEPT = 100


class EventIn(Body):
    name: str
    data: GraphValue = None

    _check_name = field_validator("name")(check_name)


async def send(
    caller: Caller, thread_id: UUID, event: EventIn, key: RequestKey | None
) -> tuple[UUID, UUID | None]:
    """For a client. Returns the event's id, and that of the run that it has started, if any."""
    allowed = await _permitted(caller, thread_id, event.name)
    event_id = await db(keep, thread_id, event, key, allowed)
    await db(try_to_wake, thread_id)
    # Another process may have been quicker to wake the thread.
    woken = Wait.objects.filter(thread=thread_id, event_id=event_id).order_by("pk")
    return event_id, await db(woken.values_list("woken_by", flat=True).last)


def keep(thread_id: UUID, event: EventIn, key: RequestKey | None, allowed: Q | None = None) -> UUID:
    """Synchronous, so it can join a caller's transaction. A repeat returns the first one's id."""
    check_size("The event", len(dumps(event.data)))
    clock.synchronize()
    event_id = uuid4()
    with atomic():
        is_repeat = key and not key.take(event_id)
        threads = Thread.objects.kept().filter(allowed or Q()).only("config", "has_waits")
        thread = threads.select_for_update(no_key=True).find(thread_id)
        if key and is_repeat:
            return key.made() or event_id
        now, kept = clock.now(), KeptEvent.objects.filter(thread=thread)
        waits = Wait.objects.open().filter(thread=thread, name=event.name)
        # Other events must not keep out the one that the thread waits for.
        if kept.count() >= MOST_KEPT and waits.count() <= kept.filter(name=event.name).count():
            raise Conflict(f"The thread holds {MOST_KEPT} events that no wait has taken.")
        row = KeptEvent(thread=thread, event_id=event_id, created_at=now, **dict(event))
        seal_like(row, thread)
        row.save()
        if thread.has_waits and waits.update(check_at=now):
            on_commit(partial(hub().emit, Topic.WAIT_ARMED, [now]))
    return event_id


async def _permitted(caller: Caller, thread_id: UUID, name: str) -> Q:
    """An event starts a run, so the handler gets the keys that it gets for any run."""
    if caller.user is None:
        return Q()
    assistants = acting_runs(thread_id).values_list("assistant_id", flat=True)
    value = {
        "event": name,
        "thread_id": thread_id,
        "run_id": None,
        "assistant_id": await db(assistants.first),
        "status": "pending",
        "metadata": {},
        "kwargs": RunSpec(config={"configurable": {}}).as_kwargs(),
        "multitask_strategy": "enqueue",
        "prevent_insert_if_inflight": False,
        "if_not_exists": "reject",
        "after_seconds": 0,
        "action": None,
    }
    return await caller.authorize("threads", "create_run", value)
