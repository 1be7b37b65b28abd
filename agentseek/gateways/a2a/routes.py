"""The Agent2Agent protocol's JSON-RPC binding, versions 0.3 and 1.0. Each assistant is an agent."""

from contextlib import closing
from datetime import timedelta
from functools import partial
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.urls import reverse
from ninja import Router

from agentseek.core import clock
from agentseek.core.config.project import project
from agentseek.core.errors import Invalid
from agentseek.core.http.responses import Request, identifier, reply
from agentseek.gateways import jsonrpc
from agentseek.gateways.a2a import tasks
from agentseek.gateways.a2a.messages import Sending, TaskQuery
from agentseek.gateways.a2a.tasks import UNSUPPORTED_OPERATION, Task
from agentseek.gateways.a2a.wire import Wire
from agentseek.gateways.inputs import input_schema, takes_messages
from agentseek.gateways.jsonrpc import METHOD_NOT_FOUND, Call, RpcError
from assistants import service as assistants
from assistants.models import Assistant
from runs.api.streams import ThreadAccess, closer
from runs.idempotency.keys import RequestKey
from runs.schemas import only_graph

router = Router(tags=["A2A"])

_VERSIONS = ("1.0", "0.3")
_NO_PUSH, _NO_EXTENDED_CARD, _VERSION_NOT_SUPPORTED = -32003, -32007, -32009
_NO_PUSH_ADVICE = "This agent sends no push notifications. Stream the task, or get it."
# A blocking call lasts through a wait as short as this. Otherwise it answers with a working task.
_SHORT_WAIT = timedelta(minutes=1)


@router.get("/.well-known/agent-card.json", response=dict[str, Any])
async def find_agent_card(request: Request, assistant_id: str | None = None) -> HttpResponse:
    """A project with one graph needs no `assistant_id`."""
    if not (chosen := assistant_id or only_graph()):
        raise Invalid("Give the `assistant_id` whose card you want.")
    return await get_agent_card(request, chosen)


@router.get("/a2a/{assistant_id}/.well-known/agent-card.json", response=dict[str, Any])
async def get_agent_card(request: Request, assistant_id: str) -> HttpResponse:
    # Whoever may run an agent needs its card, which tells no settings.
    assistant = await assistants.get_runnable(request.auth, assistant_id)
    url = request.build_absolute_uri(reverse("agentseek:call_a2a", args=[assistant.pk]))
    description = assistant.description or f"The assistant {assistant.name}."
    about: dict[str, str] = {"name": assistant.name, "description": description}
    chats = takes_messages(await input_schema(request.auth, assistant))
    modes = ["text/plain", "application/json"] if chats else ["application/json"]
    declared = project().auth.openapi
    # One card serves both versions: a client passes over the fields of the other.
    card: dict[str, Any] = {
        **about,
        "version": str(assistant.version),
        "url": url,
        "protocolVersion": "0.3.0",
        "preferredTransport": "JSONRPC",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": one} for one in _VERSIONS
        ],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": modes,
        "defaultOutputModes": modes,
        "skills": [{"id": assistant.graph_id, **about, "tags": [assistant.graph_id]}],
        **{key: declared[key] for key in ("securitySchemes", "security") if key in declared},
    }
    return reply(card)


@router.post(
    "/a2a/{assistant_id}",
    response={200: dict[str, Any], 202: None},
    openapi_extra=jsonrpc.DOCUMENTED,
    url_name="call_a2a",
)
async def call_a2a(request: Request, assistant_id: str) -> HttpResponseBase:
    """Send or stream a message, and get, follow or cancel its task."""
    assistant = await assistants.get_runnable(request.auth, assistant_id)
    return await jsonrpc.serve(request, partial(_answer, request, assistant))


async def _answer(request: Request, assistant: Assistant, call: Call) -> HttpResponseBase:
    caller, asked = request.auth, request.headers.get("A2A-Version") or "0.3"
    if ".".join(asked.split(".")[:2]) not in _VERSIONS:
        raise RpcError(_VERSION_NOT_SUPPORTED, f"A2A {asked!r} is not supported: 1.0 and 0.3 are.")

    async def named_task() -> Task:
        return await tasks.find(caller, assistant, call.read(TaskQuery).id)

    def access_to(task: Task) -> ThreadAccess:
        return ThreadAccess(caller, identifier(request), task.run.thread_id)

    key = RequestKey.sent_with(request, assistant.pk, body=call.params)
    wire = Wire(is_old="/" in call.method)
    match call.method:
        case "SendMessage" | "message/send":
            sent = _sending(call)
            waits = sent.configuration.blocking and not sent.configuration.return_immediately
            task, reader = await tasks.send(caller, assistant, sent, key, is_streamed=False)
            if not waits:
                reader.close()
                return call.reply(wire.sent(task))
            show = wire.sent
        case "CancelTask" | "tasks/cancel":
            task, reader = await tasks.cancel(caller, assistant, await named_task())
            show = wire.task
        case "SendStreamingMessage" | "message/stream":
            sent = _sending(call)
            task, reader = await tasks.send(caller, assistant, sent, key, is_streamed=True)
            return call.stream(wire.events(access_to(task), task, reader), closer(reader))
        case "SubscribeToTask" | "tasks/resubscribe":
            task = await named_task()
            if task.is_over:
                raise RpcError(UNSUPPORTED_OPERATION, f"The task is {task.state}. Get it instead.")
            reader = task.follow()
            return call.stream(wire.events(access_to(task), task, reader), closer(reader))
        case "GetTask" | "tasks/get":
            return call.reply(wire.task(await named_task()))
        case "ListTasks":
            raise RpcError(UNSUPPORTED_OPERATION, "Tasks are not listed. Use POST /runs/search.")
        case "GetExtendedAgentCard" | "agent/getAuthenticatedExtendedCard":
            raise RpcError(_NO_EXTENDED_CARD, "This agent has no extended card.")
        case method if "pushnotificationconfig" in method.lower():
            raise RpcError(_NO_PUSH, _NO_PUSH_ADVICE)
        case method:
            raise RpcError(METHOD_NOT_FOUND, f"There is no method {method!r}.")

    async def once_stopped() -> dict[str, Any]:
        await reader.ended()
        return show(await _past_short_waits(access_to(task), await task.reread(caller)))

    # A task outlives its client's connection, so leaving stops no run.
    return call.reply_later(once_stopped, closer(reader))


async def _past_short_waits(access: ThreadAccess, task: Task) -> Task:
    while True:
        if task.is_running:
            with closing(task.follow()) as reader:
                await reader.ended()
            task = await task.reread(access.caller)
        elif task.is_asleep and task.until and task.until < clock.now() + _SHORT_WAIT:
            task = await task.woken(access)
        else:
            return task


def _sending(call: Call) -> Sending:
    sent = call.read(Sending)
    wishes = sent.configuration
    if wishes.push_notification_config or wishes.task_push_notification_config:
        raise RpcError(_NO_PUSH, _NO_PUSH_ADVICE)
    return sent
