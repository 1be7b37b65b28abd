"""The routes of waits and events."""

from datetime import datetime
from uuid import UUID

from django.http import HttpResponse, HttpResponseBase
from ninja import Query, Router, Schema

from agentseek.core.http.lists import reply_rows
from agentseek.core.http.responses import Request, reply
from agentseek.core.http.schemas import MAX_OFFSET, Page
from runs.idempotency.keys import RequestKey
from runs.waits import events
from runs.waits.events import EventIn
from runs.waits.models import Outcome, Wait, WaitKind
from threads import service as threads

router = Router(tags=["Threads"])


class EventOut(Schema):
    event_id: UUID
    # The run that the event has started. Null if the event is kept for later.
    run_id: UUID | None


class WaitOut(Schema):
    interrupt_id: str | None
    kind: WaitKind
    name: str | None
    until: datetime | None
    opened_at: datetime
    closed_at: datetime | None
    outcome: Outcome | None
    problem: str | None


@router.get("/threads/{thread_id}/waits", response=list[WaitOut])
async def list_waits(
    request: Request,
    thread_id: UUID,
    limit: int = Query(10, ge=1, le=1000),
    offset: int = Query(0, ge=0, le=MAX_OFFSET),
) -> HttpResponseBase:
    """The thread's waits, newest first, each with its deadline and how it ended."""
    await threads.get(request.auth, thread_id)
    found = Wait.objects.filter(thread=thread_id).with_wake_ups().order_by("-pk")
    return await reply_rows(found, Page(limit=limit, offset=offset), Wait.as_json)


@router.post("/threads/{thread_id}/events", response=EventOut)
async def send_event(request: Request, thread_id: UUID, body: EventIn) -> HttpResponse:
    """Send an event to the thread's `wait_for_event`, now or when it next waits."""
    key = RequestKey.sent_with(request, "event", thread_id)
    event_id, run_id = await events.send(request.auth, thread_id, body, key)
    return reply({"event_id": event_id, "run_id": run_id})
