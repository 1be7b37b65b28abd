"""The open Agent Protocol's own routes. It starts its runs through `runs.api.runs`."""

from typing import Any
from uuid import UUID

from django.db.models import Q
from django.http import HttpResponse, HttpResponseBase
from ninja import Router

from agentseek.core.auth.access import Caller
from agentseek.core.http.lists import reply_rows
from agentseek.core.http.responses import (
    LiveResponse,
    Request,
    no_content,
    ordering,
    reply,
    reply_page,
)
from agentseek.core.http.schemas import Metadata, Name, Page, stamped_metadata
from agentseek.gateways.inputs import input_schema, takes_messages
from assistants import describe
from assistants import service as assistants
from assistants.models import Assistant
from assistants.schemas import AssistantSearch
from runs import service
from runs.api.runs import agent_result, agent_run, join_run
from runs.models import Run
from runs.schemas import AgentRunOut, CancelAction, Status
from runs.streaming.readers import RunReader
from threads import service as threads
from threads.schemas import ThreadFilter

run_router = Router(tags=["Agent Protocol"])
agent_router = Router(tags=["Agent Protocol"])


class AgentSearch(Page):
    name: Name | None = None
    metadata: Metadata = {}


class RunSearch(Page):
    metadata: Metadata = {}
    status: Status | None = None
    thread_id: UUID | None = None
    agent_id: Name | None = None


@agent_router.post("/agents/search", response=list[dict[str, Any]])
async def search_agents(request: Request, body: AgentSearch) -> HttpResponse:
    found = await assistants.search(request.auth, AssistantSearch(**dict(body)))
    return reply_page([await _agent_json(request.auth, one) for one in found], body)


@agent_router.get("/agents/{agent_id}", response=dict[str, Any])
async def get_agent(request: Request, agent_id: str) -> HttpResponse:
    """An agent is an assistant. A graph's id stands for its default one."""
    assistant = await assistants.get(request.auth, assistants.assistant_id_of(agent_id))
    return reply(await _agent_json(request.auth, assistant))


@agent_router.get("/agents/{agent_id}/schemas", response=dict[str, Any])
async def get_agent_schemas(request: Request, agent_id: str) -> HttpResponse:
    assistant = await assistants.get(request.auth, assistants.assistant_id_of(agent_id))
    schemas = await describe.schemas(request.auth, assistant)
    # The protocol has no null here. An empty schema allows anything.
    return reply({"agent_id": assistant.pk} | {name: one or {} for name, one in schemas.items()})


@run_router.post("/runs/search", response=list[AgentRunOut])
async def search_runs(request: Request, body: RunSearch) -> HttpResponseBase:
    """Newest first, on the threads that the caller may search."""
    runs = service.on_threads(Run.objects.kept(), await _searchable_threads(request.auth, body))
    if body.thread_id:
        runs = runs.filter(thread_id=body.thread_id)
    if body.agent_id:
        runs = runs.filter(assistant_id=assistants.assistant_id_of(body.agent_id))
    if body.status:
        runs = runs.active() if body.status == "pending" else runs.filter(status=body.status)
    if body.metadata:
        await request.auth.review_metadata("run", body.metadata)
        runs = runs.filter(metadata__holds=body.metadata)
    return await reply_rows(runs.order_by(*ordering(None, None)), body, agent_run)


@run_router.get("/runs/{run_id}", response=AgentRunOut)
async def get_run_by_id(request: Request, run_id: UUID) -> HttpResponse:
    return reply(agent_run(await service.get(request.auth, None, run_id)))


@run_router.delete("/runs/{run_id}", response={204: None})
async def delete_run_by_id(request: Request, run_id: UUID) -> HttpResponse:
    await service.delete(request.auth, None, run_id)
    return no_content()


@run_router.get("/runs/{run_id}/wait", response=dict[str, Any])
async def wait_for_run_by_id(request: Request, run_id: UUID) -> LiveResponse:
    """Wait for a run to end, and answer with `run`, `values` and `messages`."""
    run = await service.get(request.auth, None, run_id)
    return agent_result(request.auth, RunReader(run.thread_id, run_id), run)


@run_router.get("/runs/{run_id}/join", response=Any)
async def join_run_by_id(
    request: Request, run_id: UUID, cancel_on_disconnect: bool = False
) -> LiveResponse:
    """Wait for a run to end, and answer with its final values."""
    return await join_run(request, None, run_id, cancel_on_disconnect)


@run_router.post("/runs/{run_id}/cancel", response={204: None})
async def cancel_run_by_id(
    request: Request, run_id: UUID, wait: bool = False, action: CancelAction = "interrupt"
) -> HttpResponse:
    await service.cancel(request.auth, None, run_id, action, wait)
    return no_content()


async def _agent_json(caller: Caller, assistant: Assistant) -> dict[str, Any]:
    chats = takes_messages(await input_schema(caller, assistant))
    return {
        "agent_id": assistant.pk,
        "name": assistant.name,
        "description": assistant.description or "",
        "metadata": assistant.metadata,
        "capabilities": {"ap.io.messages": chats, "ap.io.streaming": True},
    }


async def _searchable_threads(caller: Caller, query: RunSearch) -> Q:
    value = dict(ThreadFilter()) | query.model_dump(include={"thread_id", "limit", "offset"})
    allowed = await caller.authorize("threads", "search", value)
    # A handler may narrow a search by adding to its metadata, and return nothing.
    if stamp := stamped_metadata(value):
        allowed &= Q(metadata__holds=stamp)
    if query.thread_id:
        allowed &= await threads.permitted(caller, "read", query.thread_id)
    return allowed
