"""LangGraph's SDK on this process's API, with no socket."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import httpx
from langgraph_sdk.client import SyncLangGraphClient
from starlette.types import Receive, Scope, Send

from agentseek.core.auth.access import Caller
from agentseek.core.auth.authentication import CALLER_KEY
from agentseek.core.auth.this_machine import IN_PROCESS_KEY
from agentseek.core.http.loopback import Loopback
from agentseek.core.users import as_user
from agentseek.testing.inside import inside_the_test
from agentseek.testing.queue import empty_the_queue
from agentseek.web.application import from_inside

if TYPE_CHECKING:
    from django.contrib.auth.base_user import AbstractBaseUser

# How long a response may go on once no run is left to execute.
_LAST_SECONDS = 10


def client(
    user: "AbstractBaseUser | None" = None, headers: Mapping[str, str] | None = None
) -> SyncLangGraphClient:
    """A client that is signed in as `user`. Without one, the project's auth reads `headers`.

    A call that waits or streams executes what is queued. Any other leaves that to `run_queued`.
    """

    def handle(request: httpx.Request) -> httpx.Response:
        caller = Caller(as_user(user)) if user else None
        return inside_the_test(partial(_answer, request, caller))

    transport = httpx.MockTransport(handle)
    http = httpx.Client(transport=transport, base_url="http://testserver", headers=headers)
    return SyncLangGraphClient(http)


async def _answer(request: httpx.Request, caller: Caller | None) -> httpx.Response:
    transport = Loopback(from_inside if caller else _from_a_stranger).transport(caller)
    response = await transport.handle_async_request(request)
    reading = asyncio.create_task(response.aread())
    try:
        is_waiting = response.status_code == 200 and "content-length" not in response.headers
        if is_waiting:
            await empty_the_queue()
        body = await asyncio.wait_for(reading, _LAST_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"{request.url.path} goes on waiting, and no run is due.") from None
    finally:
        await response.aclose()
    return httpx.Response(response.status_code, headers=response.headers, content=body)


async def _from_a_stranger(scope: Scope, receive: Receive, send: Send) -> None:
    unknown = {name: x for name, x in scope.items() if name != CALLER_KEY}
    await from_inside(unknown | {IN_PROCESS_KEY: True}, receive, send)
