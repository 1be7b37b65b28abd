"""The routes of threads and assistants that have to know of runs."""

from uuid import UUID

from django.http import HttpResponse
from ninja import Query, Router

from agentseek.core.http.responses import LiveResponse, Request, no_content, reply
from assistants.api import router as assistant_router
from runs import service
from runs.api.runs import STREAMS
from runs.api.streams import listed_modes, thread_events
from runs.schemas import ThreadPrune
from threads import service as threads
from threads.api import router as thread_router

# Mounted before the threads' own router, which would take "prune" for a thread's id.
prune_router = Router(tags=["Threads"])

_THREAD_MODES = ("run_modes", "lifecycle", "state_update")


@prune_router.post("/threads/prune", response=dict[str, int])
async def prune_threads(request: Request, body: ThreadPrune) -> HttpResponse:
    """Delete threads, or with `keep_latest` only their older checkpoints."""
    count = await service.prune_threads(request.auth, body.thread_ids, body.strategy)
    return reply({"pruned_count": count})


@thread_router.delete("/threads/{thread_id}", response={204: None})
async def delete_thread(request: Request, thread_id: UUID) -> HttpResponse:
    """Delete a thread with its runs, crons and checkpoints. A run that is going on stops."""
    await service.delete_thread(request.auth, thread_id)
    return no_content()


@thread_router.get("/threads/{thread_id}/stream", openapi_extra=STREAMS)
async def stream_thread(
    request: Request,
    thread_id: UUID,
    stream_modes: list[str] = Query([]),
    stream_mode: list[str] = Query([]),
) -> LiveResponse:
    """Follow every run of the thread. `Last-Event-ID: -` starts at the oldest event kept."""
    modes = listed_modes([*stream_modes, *stream_mode], _THREAD_MODES) or ["run_modes"]
    return await thread_events(request, await threads.get(request.auth, thread_id), modes)


@assistant_router.delete("/assistants/{assistant_id}", response={204: None})
async def delete_assistant(
    request: Request, assistant_id: UUID, delete_threads: bool = False
) -> HttpResponse:
    """Delete an assistant with its pending and running runs."""
    await service.delete_assistant(request.auth, assistant_id, delete_threads)
    return no_content()
