"""The assistant routes. Deleting an assistant stops runs, so that route is in `runs`."""

from typing import Any
from uuid import UUID

from django.http import HttpResponse
from ninja import Query, Router

from agentseek.core.errors import Invalid
from agentseek.core.http.responses import Request, reply, reply_page, selected
from agentseek.core.http.schemas import MAX_OFFSET
from assistants import describe, service
from assistants.schemas import (
    AssistantCreate,
    AssistantFilter,
    AssistantOut,
    AssistantSearch,
    AssistantUpdate,
    RolloutIn,
    VersionChoice,
    VersionOut,
    VersionSearch,
)

router = Router(tags=["Assistants"])


@router.post("/assistants", response=AssistantOut)
async def create_assistant(request: Request, body: AssistantCreate) -> HttpResponse:
    return reply((await service.create(request.auth, body)).as_json())


@router.post("/assistants/search", response=list[AssistantOut])
async def search_assistants(request: Request, body: AssistantSearch) -> HttpResponse:
    found = await service.search(request.auth, body)
    return reply_page([selected(assistant.as_json(), body.select) for assistant in found], body)


@router.post("/assistants/count", response=int)
async def count_assistants(request: Request, body: AssistantFilter) -> HttpResponse:
    return reply(await service.count(request.auth, body))


@router.get("/assistants/{assistant_id}", response=AssistantOut)
async def get_assistant(request: Request, assistant_id: UUID) -> HttpResponse:
    return reply((await service.get(request.auth, assistant_id)).as_json())


@router.patch("/assistants/{assistant_id}", response=AssistantOut)
async def update_assistant(
    request: Request, assistant_id: UUID, body: AssistantUpdate
) -> HttpResponse:
    """Make a new version. Metadata is merged; config and context are replaced."""
    if body.set_latest:
        return reply((await service.update(request.auth, assistant_id, body)).as_json())
    version = await service.save_version(request.auth, assistant_id, body)
    return reply(version.assistant.as_json() | version.as_json())


@router.post("/assistants/{assistant_id}/versions", response=list[VersionOut])
async def list_versions(request: Request, assistant_id: UUID, body: VersionSearch) -> HttpResponse:
    found = await service.versions(request.auth, assistant_id, body)
    return reply_page([version.as_json() for version in found], body)


@router.post("/assistants/{assistant_id}/latest", response=AssistantOut)
async def set_latest_version(
    request: Request,
    assistant_id: UUID,
    body: VersionChoice,
    version: int | None = Query(None, ge=1, le=MAX_OFFSET),
) -> HttpResponse:
    if (chosen := body.version or version) is None:
        raise Invalid("Give the `version` to go back to.")
    return reply((await service.set_latest(request.auth, assistant_id, chosen)).as_json())


@router.post("/assistants/{assistant_id}/rollout", response=AssistantOut)
async def roll_out_version(request: Request, assistant_id: UUID, body: RolloutIn) -> HttpResponse:
    """Give a share of the threads another version than the latest."""
    return reply((await service.roll_out(request.auth, assistant_id, body)).as_json())


@router.get("/assistants/{assistant_id}/graph", response=dict[str, Any])
async def get_graph(request: Request, assistant_id: str, xray: int | bool = False) -> HttpResponse:
    """The nodes and edges. `xray` opens the subgraphs, all of them or to a depth."""
    assistant = await service.get(request.auth, service.assistant_id_of(assistant_id))
    return reply(await describe.drawing(request.auth, assistant, xray))


@router.get("/assistants/{assistant_id}/schemas", response=dict[str, Any])
async def get_schemas(request: Request, assistant_id: str) -> HttpResponse:
    assistant = await service.get(request.auth, service.assistant_id_of(assistant_id))
    return reply(await describe.schemas(request.auth, assistant))


@router.get("/assistants/{assistant_id}/subgraphs", response=dict[str, Any])
async def list_subgraphs(
    request: Request, assistant_id: str, recurse: bool = False
) -> HttpResponse:
    assistant = await service.get(request.auth, service.assistant_id_of(assistant_id))
    return reply(await describe.subgraphs(request.auth, assistant, None, recurse))


@router.get("/assistants/{assistant_id}/subgraphs/{namespace}", response=dict[str, Any])
async def get_subgraph(
    request: Request, assistant_id: str, namespace: str, recurse: bool = False
) -> HttpResponse:
    assistant = await service.get(request.auth, service.assistant_id_of(assistant_id))
    return reply(await describe.subgraphs(request.auth, assistant, namespace, recurse))
