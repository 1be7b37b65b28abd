"""The thread protocol (v2) over HTTP: one route for commands, and one for events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from uuid import UUID

from django.http import HttpResponse
from ninja import Router

from agentseek.core.encoding import dumps, parse_body
from agentseek.core.errors import RequestError
from agentseek.core.http.responses import LiveResponse, Request, identifier, reply, takes
from agentseek.gateways.thread_protocol.commands import execute
from agentseek.gateways.thread_protocol.feed import thread_feed
from agentseek.gateways.thread_protocol.schemas import (
    Command,
    CommandOut,
    Subscription,
    parse,
    refusal,
)
from runs.api.runs import STREAMS
from runs.api.streams import ThreadAccess, event_number
from runs.idempotency.keys import RequestKey
from runs.streaming.frames import encode, server_sent

router = Router(tags=["Thread protocol"])


@router.post("/threads/{thread_id}/commands", response=CommandOut, openapi_extra=takes(Command))
async def send_thread_command(request: Request, thread_id: UUID) -> HttpResponse:
    """`run.start` or `input.respond`. A refusal gets 200 too, or 429 if it is a limit's."""
    command = parse(Command, parse_body(request.body))
    key = RequestKey.sent_with(request, thread_id, body=[command.method, command.params])
    answer = await execute(request.auth, thread_id, command, key)
    if seconds := answer.get("meta", {}).get("retry_after"):
        return reply(answer, 429, {"Retry-After": str(seconds)})
    return reply(answer)


@router.post("/threads/{thread_id}/stream/events", openapi_extra=STREAMS | takes(Subscription))
async def stream_thread_events(request: Request, thread_id: UUID) -> LiveResponse:
    """Replay the thread's events and stay open for more. The same path takes a WebSocket."""
    wanted = parse(Subscription, parse_body(request.body))
    access = ThreadAccess(request.auth, identifier(request), thread_id)
    since = max(wanted.since, event_number(request.headers.get("Last-Event-ID") or "0"))
    await access.check()

    async def chunks() -> AsyncGenerator[bytes]:
        try:
            async with aclosing(thread_feed(access, since)) as batches:
                async for events in batches:
                    if shown := [x for x in events if wanted.wants(x.topic, x.namespace)]:
                        yield server_sent((encode(x.method, x.as_json()), x.seq) for x in shown)
        except RequestError as error:
            yield encode("error", dumps(refusal(None, error))) + b"\n\n"

    return LiveResponse(chunks())
