"""What routes share: the request's type and the kinds of response."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from pydantic import BaseModel
from starlette.types import Scope

from agentseek.core.auth.access import Caller
from agentseek.core.auth.authentication import identify_again
from agentseek.core.encoding import dumps
from agentseek.core.errors import RequestError
from agentseek.core.http.schemas import Page

M = TypeVar("M", bound=Model)

OnClose = Callable[[bool], Awaitable[None]]

EVENT_STREAM = "text/event-stream; charset=utf-8"


class Request(HttpRequest):
    """A request that has been let in."""

    auth: Caller


Identify = Callable[[], Awaitable[Caller]]


def identifier(request: Any) -> Identify:
    """Asks the project's `authenticate` again who has sent this request."""
    return partial(identify_again, request.scope, request.body, request.resolver_match.kwargs)


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """Documents a body that the route parses itself."""
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


def reply(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> HttpResponse:
    """A JSON response. A route's `response=` only documents it: validating it again is slow."""
    return HttpResponse(dumps(data), "application/json", status, headers=headers)


def reply_error(error: RequestError) -> HttpResponse:
    return reply({"detail": str(error)}, error.status, error.headers)


def no_content(status: int = 204) -> HttpResponse:
    return HttpResponse(status=status)


def page_of(rows: QuerySet[M], page: Page) -> list[M]:
    """The page's rows and one more, if there is one, which `reply_page` leaves out."""
    return list(rows[page.offset : page.offset + page.limit + 1])


def reply_page(rows: Sequence[Any], page: Page) -> HttpResponse:
    return reply(rows[: page.limit], headers=page_headers(len(rows), page))


def page_headers(found: int, page: Page) -> dict[str, str]:
    more = {"X-Pagination-Next": str(page.offset + page.limit)} if found > page.limit else {}
    return {"X-Pagination-Total": str(page.offset + found), **more}


def ordering(sort_by: str | None, sort_order: str | None) -> tuple[str, str]:
    """Newest first by default. The key breaks ties, so that pages never overlap."""
    sign = "" if sort_order == "asc" else "-"
    return f"{sign}{sort_by or 'created_at'}", f"{sign}pk"


def selected(fields: dict[str, Any], select: Iterable[str] | None) -> dict[str, Any]:
    return {name: fields[name] for name in select} if select else fields


class LiveResponse(StreamingHttpResponse):
    """A response that waits for its content. A consumer sends it, with heartbeats in the pauses.

    `on_close` is awaited once, with whether the client left before the end.
    """

    # The JS SDK learns this interval, and reconnects after three without a byte.
    heartbeat_seconds: float = 5

    def __init__(
        self,
        chunks: AsyncGenerator[bytes],
        content_type: str = EVENT_STREAM,
        headers: Mapping[str, str] | None = None,
        on_close: OnClose | None = None,
    ) -> None:
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no", **(headers or {})}
        super().__init__(chunks, content_type=content_type, headers=unbuffered)
        self.chunks = chunks
        self.on_close = on_close
        self.heartbeat = b": heartbeat\n\n" if content_type == EVENT_STREAM else b"\n"

    async def settle(self) -> None:
        """Awaited before the status and the headers are sent."""


class LateResponse(LiveResponse):
    """A JSON response whose status is not known before its content. So it has no heartbeats."""

    def __init__(
        self,
        respond: Callable[[], Awaitable[HttpResponse]],
        headers: Mapping[str, str],
        on_close: OnClose,
    ) -> None:
        super().__init__(self._chunks(), "application/json", headers, on_close)
        self._respond, self._content = respond, b""

    async def settle(self) -> None:
        response = await self._respond()
        self.status_code, self._content = response.status_code, response.content
        for name, value in response.items():
            self[name] = value

    async def _chunks(self) -> AsyncGenerator[bytes]:
        yield self._content


def asgi_headers(response: HttpResponseBase) -> list[tuple[bytes, bytes]]:
    cookies = [("set-cookie", cookie.OutputString()) for cookie in response.cookies.values()]
    pairs = [*response.items(), *cookies]
    return [(name.lower().encode("ascii"), value.encode("latin-1")) for name, value in pairs]


def for_django(scope: Scope) -> Scope:
    """Django writes `X-User` and `X_User` alike, so a client could pass a proxy's check of one."""
    return {**scope, "headers": [header for header in scope["headers"] if b"_" not in header[0]]}
