"""The Model Context Protocol over HTTP. It keeps no session, so any server can take any call."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import cache, partial
from importlib.metadata import version
from itertools import count
from typing import Any

from django.http import HttpResponseBase
from ninja import Router
from pydantic import Field, StrictInt, StrictStr

from agentseek.core.db.bridge import db
from agentseek.core.http.responses import LiveResponse, Request
from agentseek.core.http.schemas import Offset
from agentseek.gateways import jsonrpc
from agentseek.gateways.jsonrpc import METHOD_NOT_FOUND, Call, Notification, Params, RpcError
from agentseek.gateways.mcp import tools as mcp_tools
from agentseek.gateways.mcp.tracing import with_trace_context
from agentseek.gateways.waiting import noting_waits
from runs import service
from runs.api.streams import closer
from runs.idempotency.keys import RequestKey
from runs.models import Run
from runs.results import wait_for_result
from runs.schemas import RunCreate

router = Router(tags=["MCP"])

# These versions begin with `initialize`. Newest first.
_HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
# This version has no handshake: each request names it, and repeats its method and tool in headers.
_MODERN_VERSION = "2026-07-28"
_VERSIONS = (_MODERN_VERSION, *_HANDSHAKE_VERSIONS)
_CAPABILITIES = {"tools": {"listChanged": False}}
# Each caller has tools of their own, which may change at any time.
_UNCACHED = {"cacheScope": "private", "ttlMs": 0}
_HEADER_MISMATCH, _UNSUPPORTED_VERSION = -32020, -32022
_PROGRESS_SECONDS = 2


class Greeting(Params):
    protocol_version: str


class Listing(Params):
    cursor: Offset = 0


class Meta(Params):
    progress_token: StrictInt | StrictStr | None = None
    # Of any type, since a trace context that is malformed must not fail its call.
    traceparent: Any = None
    tracestate: Any = None


class ToolCall(Params):
    name: str
    arguments: dict[str, Any] = {}
    # No part of what is asked, so a repeat under one idempotency key may bring another token.
    meta: Meta = Field(Meta(), alias="_meta", exclude=True)


@router.post("/mcp/", include_in_schema=False)
@router.post("/mcp", response={200: dict[str, Any], 202: None}, openapi_extra=jsonrpc.DOCUMENTED)
async def call_mcp(request: Request) -> HttpResponseBase:
    """Each assistant that the caller may see is a tool."""
    return await jsonrpc.serve(request, partial(_answer, request))


async def _answer(request: Request, call: Call) -> HttpResponseBase:
    if call.method == "initialize":
        asked = call.read(Greeting).protocol_version
        agreed = asked if asked in _HANDSHAKE_VERSIONS else _HANDSHAKE_VERSIONS[0]
        return call.reply(
            {"protocolVersion": agreed, "capabilities": _CAPABILITIES, "serverInfo": _server()}
        )
    is_modern = _version_of(request, call) == _MODERN_VERSION
    match call.method:
        case "server/discover":
            offer = {"supportedVersions": _VERSIONS, "capabilities": _CAPABILITIES}
            return call.reply(_complete(offer | _UNCACHED))
        case "ping" if not is_modern:
            return call.reply({})
        case "tools/list":
            offset = call.read(Listing).cursor
            tools, has_more = await mcp_tools.page_from(request.auth, offset)
            page = {"tools": [await tool.as_json(request.auth) for tool in tools]}
            rest = {"nextCursor": str(offset + len(tools))} if has_more else {}
            return call.reply(_complete(page | rest | _UNCACHED))
        case "tools/call":
            return await _call_tool(request, call, is_modern)
    status = 404 if is_modern else 200
    raise RpcError(METHOD_NOT_FOUND, f"There is no method {call.method!r}.", status)


async def _call_tool(request: Request, call: Call, is_modern: bool) -> LiveResponse:
    asked = call.read(ToolCall)
    caller = with_trace_context(request.auth, asked.meta.traceparent, asked.meta.tracestate)
    tool = await mcp_tools.find(caller, asked.name)
    given = await tool.graph_input(caller, asked.arguments)
    body = RunCreate(assistant_id=str(tool.assistant.pk), input=given)
    key = RequestKey.sent_with(request, body=asked.model_dump())
    submission = await service.submit(caller, None, body, key)
    submission.is_awaited = True
    run, reader = await service.create_and_follow(submission)

    async def result() -> dict[str, Any]:
        values = json.loads(await wait_for_result(caller, reader))
        ended = await db(noting_waits(Run.objects.filter(pk=run.pk)).first)
        return _complete(await mcp_tools.result_of(caller, ended, values))

    # Hanging up is how a modern client cancels. The older versions say that it is not.
    close = closer(reader, Run.objects.filter(pk=run.pk) if is_modern else None)
    token = asked.meta.progress_token
    if token is None or not request.accepts("text/event-stream"):
        return call.reply_later(result, close)
    return call.stream(_with_progress(result, token), close)


async def _with_progress(
    result: Callable[[], Awaitable[Any]], token: int | str
) -> AsyncGenerator[Any]:
    """Notifications, each of which restarts the client's timeout, and then the result."""
    waiting = asyncio.ensure_future(result())
    try:
        # Progress is by the clock: one node may take minutes.
        for seconds in count(0, _PROGRESS_SECONDS):
            params = {"progressToken": token, "progress": seconds, "message": f"{seconds} s so far"}
            yield Notification(method="notifications/progress", params=params)
            await asyncio.wait([waiting], timeout=_PROGRESS_SECONDS)
            if waiting.done():
                break
        yield waiting.result()
    finally:
        waiting.cancel()


def _version_of(request: Request, call: Call) -> str:
    meta = call.params.get("_meta")
    named = meta.get("io.modelcontextprotocol/protocolVersion") if isinstance(meta, dict) else None
    # The header came with the version after this one.
    asked = named or request.headers.get("MCP-Protocol-Version", "2025-03-26")
    if asked not in _VERSIONS:
        data = {"supported": _VERSIONS, "requested": str(asked)}
        raise RpcError(_UNSUPPORTED_VERSION, f"MCP {asked!r} is not supported.", 400, data)
    if asked == _MODERN_VERSION:
        # A proxy may have let the request through on the word of these headers.
        repeated = {"MCP-Protocol-Version": named, "Mcp-Method": call.method}
        repeated |= {"Mcp-Name": call.params.get("name")} if call.method == "tools/call" else {}
        for header, value in repeated.items():
            if request.headers.get(header) != value:
                raise RpcError(_HEADER_MISMATCH, f"{header} does not match the body.", 400)
    return asked


def _complete(result: dict[str, Any]) -> dict[str, Any]:
    """Adds the fields that the modern version asks of every result. Older clients ignore them."""
    meta = {"io.modelcontextprotocol/serverInfo": _server()}
    return result | {"resultType": "complete", "_meta": meta}


@cache
def _server() -> dict[str, str]:
    return {"name": "AgentSeek", "version": version("agentseek-django")}
