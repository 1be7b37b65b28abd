"""Calling the API's views directly.

Django's own handler gives each request an operating-system thread, a temporary file and the
middleware, which together cost several times what a view does.
"""

import inspect
from io import BytesIO
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse
from django.urls import Resolver404, ResolverMatch, URLResolver
from django.urls.resolvers import RoutePattern
from starlette.types import Receive, Scope, Send

from agentseek.core.errors import NotFound, RequestError
from agentseek.core.http.addresses import api_prefix
from agentseek.core.http.responses import LiveResponse, asgi_headers, for_django, reply, reply_error
from agentseek.core.lifetime import per_runtime
from agentseek.gateways.openai import errors as openai_errors
from agentseek.gateways.thread_protocol.socket import serve_socket
from runs.streaming.consumers import LiveConsumer


@per_runtime
def _resolver() -> URLResolver:
    # A worker needs the routes only if a node calls them.
    from agentseek.web.api import api_patterns

    return URLResolver(RoutePattern("/"), api_patterns)


def find_route(path: str) -> ResolverMatch | None:
    if not f"{path}/".startswith(f"{api_prefix()}/"):
        return None
    try:
        return _resolver().resolve(path.removeprefix(api_prefix()) or "/")
    except Resolver404:
        return None


def is_guarded(scope: Scope) -> bool:
    """Whether the API asks this request for credentials."""
    from agentseek.web.api import guarded_routes

    match = find_route(scope["path"])
    route = match.route.lstrip("/") if match else None
    return scope["type"] == "websocket" or (scope["method"], route) in guarded_routes


async def serve_routes(scope: Scope, receive: Receive, send: Send) -> None:
    """The API as an ASGI application."""
    if scope["type"] == "websocket":
        await serve_socket(scope["path"].removeprefix(api_prefix()), scope, receive, send)
        return
    try:
        response = await _respond(scope, receive)
    except RequestError as error:
        response = reply_error(error)
    if isinstance(response, LiveResponse):
        await LiveConsumer(response)(dict(scope), receive, send)
    elif response is not None:
        await _send_response(response, scope, send)


async def _send_response(response: HttpResponse, scope: Scope, send: Send) -> None:
    # OpenAI's clients expect their own shape of every error, whichever layer it came from.
    if response.status_code >= 400 and scope["path"].startswith(f"{api_prefix()}/v1/"):
        openai_errors.reshape(response)
    body, headers = response.content, asgi_headers(response)
    if response.status_code not in (204, 304):
        headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def refuse(error: RequestError, scope: Scope, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    else:
        await _send_response(reply_error(error), scope, send)


async def read_body(receive: Receive) -> bytes | None:
    """None if the client left before it had sent it all, or `BodyLimit` has refused it."""
    parts = []
    while (message := await receive())["type"] == "http.request":
        parts.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(parts)
    return None


async def _respond(scope: Scope, receive: Receive) -> Any:
    # A load balancer's health check need not know the prefix.
    path = f"{api_prefix()}/ok" if scope["path"] == "/ok" else scope["path"]
    match = find_route(path)
    if match is None:
        raise NotFound(f"There is no route {path!r}.")
    if (body := await read_body(receive)) is None:
        return None
    try:
        request: Any = ASGIRequest(for_django(scope), BytesIO())
        request.scope = scope
    except (LookupError, ValueError) as error:
        raise RequestError(f"The request's headers cannot be read: {error}") from None
    # Every body is an object with defaults, so a client may leave it out.
    request._body = body or (b"{}" if request.method in ("POST", "PATCH") else b"")
    request.resolver_match = match
    response = match.func(request, **match.kwargs)
    response = await response if inspect.isawaitable(response) else response
    if response.status_code == 405:
        detail = f"{request.method} is not allowed here."
        return reply({"detail": detail}, 405, {"Allow": response.get("Allow", "")})
    return response
