"""The run routes."""

import json
from collections.abc import AsyncGenerator
from typing import Any, get_args
from uuid import UUID

from django.http import HttpResponse
from ninja import Body, Query, Router

from agentseek.core.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.encoding import dumps
from agentseek.core.errors import Invalid
from agentseek.core.http import LiveResponse, Request, no_content, reply, selected
from agentseek.core.schemas import MAX_OFFSET
from runs import service
from runs.api.following import closer, first_unseen, listed_modes, run_events, run_path, run_result
from runs.drafts import Draft
from runs.models import Run, RunQuerySet
from runs.results import wait_for_result
from runs.schemas import BulkCancel, CancelAction, RunCreate, RunField, RunOut, RunRequest, Status
from runs.streaming.modes import StreamMode
from runs.streaming.readers import RunReader

router = Router(tags=["Runs"])

STREAMS = {"responses": {200: {"description": "Events", "content": {"text/event-stream": {}}}}}
_ROLES = {"human": "user", "ai": "assistant"}


@router.post("/threads/{thread_id}/runs/stream", openapi_extra=STREAMS)
async def stream_run(request: Request, thread_id: UUID, body: RunRequest) -> LiveResponse:
    """Start a run and stream its events."""
    return await start_streaming(request, thread_id, body)


@router.post("/threads/{thread_id}/runs/wait", response=Any)
async def wait_for_run(request: Request, thread_id: UUID, body: RunRequest) -> LiveResponse:
    """Start a run and answer with its final values."""
    return await start_waiting(request, thread_id, body)


@router.post("/threads/{thread_id}/runs", response=RunOut)
async def create_run(request: Request, thread_id: UUID, body: RunRequest) -> HttpResponse:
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
async def create_stateless_run(request: Request, body: RunRequest) -> HttpResponse:
    return await start(request, None, body)


@router.post("/runs/stream", openapi_extra=STREAMS)
async def stream_stateless_run(request: Request, body: RunRequest) -> LiveResponse:
    return await start_streaming(request, None, body)


@router.post("/runs/wait", response=Any)
async def wait_for_stateless_run(request: Request, body: RunRequest) -> LiveResponse:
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


async def start(request: Request, thread_id: UUID | None, body: RunRequest) -> HttpResponse:
    draft = await _draft(request, thread_id, body)
    run = await service.create(draft)
    shown = agent_run(run) if body.is_agent_protocol else run.as_json()
    return reply(shown, headers={"Content-Location": run_path(run, not draft.is_stateless)})


async def start_streaming(
    request: Request, thread_id: UUID | None, body: RunRequest
) -> LiveResponse:
    draft = await _draft(request, thread_id, body)
    run, reader = await service.create_and_follow(draft)
    return run_events(reader, run_path(run, not draft.is_stateless), cancels=_if_asked(run, body))


async def start_waiting(request: Request, thread_id: UUID | None, body: RunRequest) -> LiveResponse:
    draft = await _draft(request, thread_id, body)
    draft.is_awaited = True
    run, reader = await service.create_and_follow(draft)
    if body.is_agent_protocol:
        return agent_result(request.auth, reader, run, _if_asked(run, body))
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


async def outcome_of(caller: Caller, reader: RunReader) -> tuple[Run | None, Any]:
    """Once the run has ended: its row, unless it was deleted, and what `wait` answers with."""
    values = json.loads(await wait_for_result(caller, reader))
    return await db(Run.objects.filter(pk=reader.run_id).first), values


def agent_run(run: Run) -> dict[str, Any]:
    """A run for the open Agent Protocol, in which it is `pending` until it has ended."""
    asked = {name: run.kwargs[name] for name in ("input", "config")}
    status = "pending" if run.is_active else run.status
    return run.as_json() | asked | {"agent_id": run.assistant_id, "status": status}


def agent_result(
    caller: Caller, reader: RunReader, run: Run, cancels: RunQuerySet | None = None
) -> LiveResponse:
    """What `wait` answers with in the open Agent Protocol."""

    async def chunks() -> AsyncGenerator[bytes]:
        ended, values = await outcome_of(caller, reader)
        shown = agent_run(ended) if ended else agent_run(run) | {"status": "interrupted"}
        values = values if isinstance(values, dict) else {"value": values}
        said = values.get("messages")
        messages = {"messages": list(map(_agent_message, said))} if isinstance(said, list) else {}
        yield dumps({"run": shown, "values": values, **messages})

    headers = {"Content-Location": run_path(run), "Location": f"/runs/{run.pk}/wait"}
    return LiveResponse(chunks(), "application/json", headers, closer(reader, cancels))


def _agent_message(message: Any) -> dict[str, Any]:
    if not isinstance(message, dict):
        return {
            "role": "user",
            "content": message if isinstance(message, str) else json.dumps(message),
        }
    kind = str(message.get("type", "human"))
    given = {name: value for name, value in message.items() if value is not None}
    return {"role": _ROLES.get(kind, kind), "content": ""} | given


async def _draft(request: Request, thread_id: UUID | None, body: RunRequest) -> Draft:
    if thread_id and body.thread_id not in (None, thread_id):
        raise Invalid("The `thread_id` in the body is not the one in the path.")
    return await service.draft(request.auth, thread_id or body.thread_id, body)


def _if_asked(run: Run, body: RunRequest) -> RunQuerySet | None:
    return Run.objects.filter(pk=run.pk) if body.on_disconnect == "cancel" else None
