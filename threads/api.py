"""The thread and state routes. Routes that stop runs or follow them are in `runs`."""

from functools import partial
from typing import Any
from uuid import UUID

from django.http import HttpResponse, HttpResponseBase
from ninja import Query, Router

from agentseek.core.http.lists import reply_list, reply_rows
from agentseek.core.http.responses import Request, no_content, reply
from agentseek.core.http.schemas import Name
from threads import service
from threads.schemas import (
    CheckpointRef,
    HistoryQuery,
    StateField,
    StateOut,
    StateRead,
    StateUpdate,
    ThreadCreate,
    ThreadFilter,
    ThreadOut,
    ThreadSearch,
    ThreadUpdate,
)
from threads.snapshots import checkpoint_json, state_json
from threads.state import HEAD, read_history, read_state

router = Router(tags=["Threads"])

_ALL_FIELDS = Query([])


@router.post("/threads", response=ThreadOut)
async def create_thread(request: Request, body: ThreadCreate) -> HttpResponse:
    return reply((await service.create(request.auth, body)).as_json())


@router.post("/threads/search", response=list[ThreadOut])
async def search_threads(request: Request, body: ThreadSearch) -> HttpResponseBase:
    found = await service.search(request.auth, body)
    return await reply_rows(found, body, partial(service.as_found, body))


@router.post("/threads/count", response=int)
async def count_threads(request: Request, body: ThreadFilter) -> HttpResponse:
    return reply(await service.count(request.auth, body))


@router.get("/threads/{thread_id}", response=ThreadOut)
async def get_thread(
    request: Request, thread_id: UUID, include: str = Query("", pattern=r"^(ttl,?)*$")
) -> HttpResponse:
    thread = await service.get(request.auth, thread_id, with_values=True)
    return reply(thread.as_json() | (thread.as_json(["ttl"]) if include else {}))


@router.patch("/threads/{thread_id}", response={200: ThreadOut, 204: None})
async def update_thread(request: Request, thread_id: UUID, body: ThreadUpdate) -> HttpResponse:
    """Merge the metadata's top-level keys, and set the time to live. Null restores the default."""
    thread = await service.update(request.auth, thread_id, body)
    is_minimal = "return=minimal" in request.headers.get("Prefer", "")
    return no_content() if is_minimal else reply(thread.as_json())


@router.post("/threads/{thread_id}/copy", response=ThreadOut)
async def copy_thread(request: Request, thread_id: UUID) -> HttpResponse:
    """Copy a thread with its whole history."""
    return reply((await service.copy(request.auth, thread_id)).as_json())


@router.get("/threads/{thread_id}/storage", response=dict[str, Any])
async def get_storage(request: Request, thread_id: UUID) -> HttpResponse:
    """The bytes that the thread's checkpoints take."""
    return reply(await service.storage(request.auth, thread_id))


@router.get("/threads/{thread_id}/state", response=StateOut)
async def get_state(
    request: Request,
    thread_id: UUID,
    subgraphs: bool = False,
    select: list[StateField] = _ALL_FIELDS,
) -> HttpResponse:
    query = StateRead(checkpoint=HEAD, subgraphs=subgraphs, select=select)
    return await get_state_at(request, thread_id, query)


@router.post("/threads/{thread_id}/state", response=dict[str, Any])
async def update_state(request: Request, thread_id: UUID, body: StateUpdate) -> HttpResponse:
    """Write values as if a node had returned them. At an older checkpoint, this forks."""
    made = checkpoint_json(await service.update_state(request.auth, thread_id, body)) or {}
    return reply({"checkpoint": made, "configurable": made, "checkpoint_id": made["checkpoint_id"]})


@router.patch("/threads/{thread_id}/state", response=ThreadOut)
async def patch_state(request: Request, thread_id: UUID, body: ThreadUpdate) -> HttpResponse:
    """The JS SDK's `patchState`, which changes the thread's metadata."""
    return await update_thread(request, thread_id, body)


@router.post("/threads/{thread_id}/state/checkpoint", response=StateOut)
async def get_state_at(request: Request, thread_id: UUID, body: StateRead) -> HttpResponse:
    thread = await service.get(request.auth, thread_id)
    state = await read_state(request.auth, thread, body.checkpoint, body.subgraphs)
    return reply(state_json(state, body.select))


@router.get("/threads/{thread_id}/state/{checkpoint_id}", response=StateOut)
async def get_state_by_id(
    request: Request,
    thread_id: UUID,
    checkpoint_id: UUID,
    subgraphs: bool = False,
    select: list[StateField] = _ALL_FIELDS,
) -> HttpResponse:
    checkpoint = CheckpointRef(checkpoint_id=str(checkpoint_id))
    query = StateRead(checkpoint=checkpoint, subgraphs=subgraphs, select=select)
    return await get_state_at(request, thread_id, query)


@router.get("/threads/{thread_id}/history", response=list[StateOut])
async def get_history(
    request: Request,
    thread_id: UUID,
    limit: int = Query(10, ge=1, le=1000),
    before: Name | None = None,
) -> HttpResponseBase:
    return await search_history(request, thread_id, HistoryQuery(limit=limit, before=before))


@router.post("/threads/{thread_id}/history", response=list[StateOut])
async def search_history(request: Request, thread_id: UUID, body: HistoryQuery) -> HttpResponseBase:
    """Past states, newest first, from every branch."""
    thread = await service.get(request.auth, thread_id)

    async def read(_: int, wanted: int) -> list[dict[str, Any]]:
        states = await read_history(request.auth, thread, body.model_copy(update={"limit": wanted}))
        if states:
            body.before = states[-1].config["configurable"]["checkpoint_id"]
        return [state_json(state, body.select) for state in states]

    return await reply_list(read, body.limit)
