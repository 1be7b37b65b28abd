"""JSON-RPC 2.0 over HTTP, as MCP and A2A both use it: one call a request."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, Literal

from django.http import HttpResponse, HttpResponseBase
from pydantic import ConfigDict, StrictInt, StrictStr
from pydantic.alias_generators import to_camel

from agentseek.core.encoding import dumps, parse_body, replace_surrogates
from agentseek.core.errors import Invalid, RequestError
from agentseek.core.http.responses import LiveResponse, OnClose, Request, no_content, reply, takes
from agentseek.core.http.schemas import Body, M, validated
from agentseek.gateways.failures import report_failure
from runs.streaming.frames import encode

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


class RpcError(Exception):
    def __init__(self, code: int, message: str, status: int = 200, data: Any = None) -> None:
        super().__init__(message)
        self.status = status
        self.fields = {"code": code, "message": message} | ({"data": data} if data else {})


class _LiveReply(LiveResponse):
    # The official A2A client gives up after five silent seconds.
    heartbeat_seconds = 2


class Params(Body):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class Notification(Body):
    jsonrpc: Literal["2.0"] = "2.0"
    method: str
    params: dict[str, Any]


class Call(Body):
    jsonrpc: Literal["2.0"]
    # None for a notification.
    id: StrictInt | StrictStr | None = None
    method: str
    params: dict[str, Any] = {}

    def read(self, model: type[M]) -> M:
        return validated(model, self.params)

    def reply(self, result: Any) -> HttpResponse:
        return reply(_envelope(self.id, result=result))

    def reply_later(self, result: Callable[[], Awaitable[Any]], on_close: OnClose) -> LiveResponse:
        """One JSON answer. Blank lines come before it, so that nothing on the way times out."""

        async def chunks() -> AsyncGenerator[bytes]:
            try:
                yield dumps(_envelope(self.id, result=await result()))
            except Exception as error:
                yield self._broken_off(error)

        return _LiveReply(chunks(), "application/json", on_close=on_close)

    def stream(self, results: AsyncGenerator[Any], on_close: OnClose) -> LiveResponse:
        """Each item is a result of this call, or a `Notification`."""

        async def chunks() -> AsyncGenerator[bytes]:
            try:
                async with aclosing(results):
                    async for result in results:
                        is_result = not isinstance(result, Notification)
                        sent = _envelope(self.id, result=result) if is_result else dict(result)
                        yield encode("message", dumps(sent)) + b"\n\n"
            except Exception as error:
                yield encode("message", self._broken_off(error)) + b"\n\n"

        return _LiveReply(chunks(), on_close=on_close)

    def _broken_off(self, error: Exception) -> bytes:
        """The status has been sent by now, so only the body can tell of a failure."""
        is_refusal = isinstance(error, RequestError)
        message = str(error) if is_refusal else report_failure(repr(self.method), error)
        return dumps(_envelope(self.id, error=RpcError(INTERNAL_ERROR, message).fields))


# For a route's `openapi_extra`. The route reads the body itself, to refuse it in JSON-RPC's terms.
DOCUMENTED = takes(Call)


async def serve(
    request: Request, answer: Callable[[Call], Awaitable[HttpResponseBase]]
) -> HttpResponseBase:
    call_id = None
    try:
        call = _call_in(request.body)
        call_id = call.id
        return no_content(202) if call_id is None else await answer(call)
    except RpcError as error:
        return reply(_envelope(call_id, error=error.fields), error.status)
    except RequestError as error:
        # Both protocols leave it to HTTP to say "not you" and "not now".
        status = 200 if error.status in (400, 404, 409, 422) else error.status
        refusal = RpcError(INVALID_PARAMS if status == 200 else INVALID_REQUEST, str(error))
        return reply(_envelope(call_id, error=refusal.fields), status, error.headers)


def _call_in(body: bytes) -> Call:
    try:
        message = replace_surrogates(parse_body(body))
    except Invalid as error:
        raise RpcError(PARSE_ERROR, str(error), 400) from None
    if not isinstance(message, dict):
        raise RpcError(INVALID_REQUEST, "Send one JSON-RPC object a request, not a batch.", 400)
    try:
        return validated(Call, message)
    except Invalid as error:
        raise RpcError(INVALID_REQUEST, str(error), 400) from None


def _envelope(call_id: int | str | None, **outcome: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": call_id, **outcome}
