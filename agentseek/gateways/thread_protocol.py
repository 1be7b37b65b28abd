"""The thread protocol (v2) over HTTP: one route for commands, and one for events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from uuid import UUID

from django.http import HttpResponse
from ninja import Router

from agentseek.core.encoding import dumps, parse_body
from agentseek.core.errors import RequestError
from agentseek.core.http import LiveResponse, Request, reply, takes
from agentseek.gateways.thread_commands import execute
from agentseek.gateways.thread_feed import Feed
from agentseek.gateways.thread_schemas import Command, CommandOut, Subscription, parse, refusal
from runs.api.following import event_number
from runs.api.runs import STREAMS
from runs.streaming.frames import encode, server_sent

router = Router(tags=["Thread protocol"])


@router.post("/threads/{thread_id}/commands", response=CommandOut, openapi_extra=takes(Command))
async def send_thread_command(request: Request, thread_id: UUID) -> HttpResponse:
    """`run.start` or `input.respond`. A command that is refused is answered with 200 too."""
    return reply(await execute(request.auth, thread_id, parse(Command, parse_body(request.body))))


@router.post("/threads/{thread_id}/stream/events", openapi_extra=STREAMS | takes(Subscription))
async def stream_thread_events(request: Request, thread_id: UUID) -> LiveResponse:
    """Replay the thread's events and stay open for more. The same path takes a WebSocket."""
    wanted, feed = parse(Subscription, parse_body(request.body)), Feed(request.auth, thread_id)
    since = max(wanted.since, event_number(request.headers.get("Last-Event-ID") or "0"))
    await feed.check()

    async def chunks() -> AsyncGenerator[bytes]:
        try:
            async with aclosing(feed.events(since)) as batches:
                async for events in batches:
                    if shown := [x for x in events if wanted.wants(x.topic, x.namespace)]:
                        yield server_sent((encode(x.method, x.as_json()), x.seq) for x in shown)
        except RequestError as error:
            yield encode("error", dumps(refusal(None, error))) + b"\n\n"

    return LiveResponse(chunks())
