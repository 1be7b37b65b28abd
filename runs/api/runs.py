"""The run routes."""

from typing import Any, get_args
from uuid import UUID

from django.http import HttpResponse
from ninja import Body, Query, Router

from agentseek.core.http import LiveResponse, Request, no_content, reply, selected
from agentseek.core.schemas import MAX_OFFSET
from runs import service
from runs.api.following import first_unseen, listed_modes, run_events, run_path, run_result
from runs.models import Run, RunQuerySet
from runs.schemas import BulkCancel, CancelAction, RunCreate, RunField, RunOut, Status
from runs.streaming.modes import StreamMode
from runs.streaming.readers import RunReader

router = Router(tags=["Runs"])

STREAMS = {"responses": {200: {"description": "Events", "content": {"text/event-stream": {}}}}}


@router.post("/threads/{thread_id}/runs/stream", openapi_extra=STREAMS)
async def stream_run(request: Request, thread_id: UUID, body: RunCreate) -> LiveResponse:
    """Start a run and stream its events."""
    return await start_streaming(request, thread_id, body)


@router.post("/threads/{thread_id}/runs/wait", response=Any)
async def wait_for_run(request: Request, thread_id: UUID, body: RunCreate) -> LiveResponse:
    """Start a run and answer with its final values."""
    return await start_waiting(request, thread_id, body)


@router.post("/threads/{thread_id}/runs", response=RunOut)
async def create_run(request: Request, thread_id: UUID, body: RunCreate) -> HttpResponse:
    """Start a run in the background."""
    return await start(request, thread_id, body)


@router.get("/threads/{thread_id}/runs", response=list[RunOut])
async def list_runs(
    request: Request,
    thread_id: UUID,
    limit: int = Query(10, ge=1, le=1000),
    offset: int = Query(0, ge=0, le=MAX_OFFSET),
    status: Status | None = None,
    select: list[RunField] = Query([]),
) -> HttpResponse:
    found = await service.list_runs(request.auth, thread_id, status, limit, offset)
    return reply([selected(run.as_json(), select) for run in found])


@router.get("/threads/{thread_id}/runs/{run_id}", response=RunOut)
async def get_run(request: Request, thread_id: UUID, run_id: UUID) -> HttpResponse:
    return reply((await service.get(request.auth, thread_id, run_id)).as_json())


@router.delete("/threads/{thread_id}/runs/{run_id}", response={204: None})
async def delete_run(request: Request, thread_id: UUID, run_id: UUID) -> HttpResponse:
    """Delete a run and the checkpoints that it made."""
    await service.delete(request.auth, thread_id, run_id)
    return no_content()


@router.get("/threads/{thread_id}/runs/{run_id}/join", response=Any)
async def join_run(
    request: Request, thread_id: UUID, run_id: UUID, cancel_on_disconnect: bool = False
) -> LiveResponse:
    """Wait for a run to end, and answer with its final values."""
    return await join(request, thread_id, run_id, cancel_on_disconnect)


@router.get("/threads/{thread_id}/runs/{run_id}/stream", openapi_extra=STREAMS)
async def join_run_stream(
    request: Request,
    thread_id: UUID,
    run_id: UUID,
    stream_mode: list[str] = Query([]),
    cancel_on_disconnect: bool = False,
) -> LiveResponse:
    """Replay the events after the `Last-Event-ID` header, or all of them, then follow live."""
    return await join_stream(request, thread_id, run_id, stream_mode, cancel_on_disconnect)


@router.post("/threads/{thread_id}/runs/{run_id}/cancel", response={202: None, 204: None})
async def cancel_run(
    request: Request,
    thread_id: UUID,
    run_id: UUID,
    wait: bool = False,
    action: CancelAction = "interrupt",
) -> HttpResponse:
    """`interrupt` keeps the run's checkpoints. `rollback` deletes them and the run."""
    await service.cancel(request.auth, thread_id, run_id, action, wait)
    return no_content(204 if wait else 202)


@router.post("/runs", response=RunOut)
async def create_stateless_run(request: Request, body: RunCreate) -> HttpResponse:
    return await start(request, None, body)


@router.post("/runs/stream", openapi_extra=STREAMS)
async def stream_stateless_run(request: Request, body: RunCreate) -> LiveResponse:
    return await start_streaming(request, None, body)


@router.post("/runs/wait", response=Any)
async def wait_for_stateless_run(request: Request, body: RunCreate) -> LiveResponse:
    return await start_waiting(request, None, body)


@router.post("/runs/batch", response=list[RunOut])
async def create_runs(
    request: Request, body: list[RunCreate] = Body(min_length=1, max_length=1000)
) -> HttpResponse:
    """Start stateless runs: all of them, or none if one is refused."""
    return reply([run.as_json() for run in await service.create_batch(request.auth, body)])


@router.post("/runs/cancel", response={204: None})
async def cancel_runs(
    request: Request, body: BulkCancel, action: CancelAction = "interrupt"
) -> HttpResponse:
    await service.cancel_many(request.auth, body, action)
    return no_content()


@router.get("/runs/{run_id}/stream", openapi_extra=STREAMS)
async def join_stateless_run_stream(
    request: Request,
    run_id: UUID,
    stream_mode: list[str] = Query([]),
    cancel_on_disconnect: bool = False,
) -> LiveResponse:
    return await join_stream(request, None, run_id, stream_mode, cancel_on_disconnect)


async def start(request: Request, thread_id: UUID | None, body: RunCreate) -> HttpResponse:
    run = await service.create(await service.draft(request.auth, thread_id, body))
    return reply(run.as_json(), headers={"Content-Location": run_path(run, bool(thread_id))})


async def start_streaming(
    request: Request, thread_id: UUID | None, body: RunCreate
) -> LiveResponse:
    run, reader = await service.create_and_follow(
        await service.draft(request.auth, thread_id, body)
    )
    return run_events(reader, run_path(run, bool(thread_id)), cancels=_if_asked(run, body))


async def start_waiting(request: Request, thread_id: UUID | None, body: RunCreate) -> LiveResponse:
    draft = await service.draft(request.auth, thread_id, body)
    draft.is_awaited = True
    run, reader = await service.create_and_follow(draft)
    return run_result(request.auth, reader, run_path(run), _if_asked(run, body))


async def join(
    request: Request, thread_id: UUID | None, run_id: UUID, cancels: bool = False
) -> LiveResponse:
    run = await service.get(request.auth, thread_id, run_id)
    doomed = await service.cancellable(request.auth, run.thread_id, run_id) if cancels else None
    return run_result(request.auth, RunReader(run.thread_id, run_id), run_path(run), doomed)


async def join_stream(
    request: Request, thread_id: UUID | None, run_id: UUID, modes: list[str], cancels: bool
) -> LiveResponse:
    modes = listed_modes(modes, get_args(StreamMode))
    run = await service.get(request.auth, thread_id, run_id)
    doomed = await service.cancellable(request.auth, run.thread_id, run_id) if cancels else None
    next_id = await first_unseen(run, request.headers.get("Last-Event-ID"))
    reader = RunReader(run.thread_id, run_id)
    response = run_events(reader, run_path(run, bool(thread_id)), next_id, modes, doomed)
    if modes:
        # An SDK reconnects to this without its own parameters.
        response["Location"] += f"?stream_mode={','.join(modes)}"
    return response


def _if_asked(run: Run, body: RunCreate) -> RunQuerySet | None:
    return Run.objects.filter(pk=run.pk) if body.on_disconnect == "cancel" else None
