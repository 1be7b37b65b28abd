"""The run routes."""

import json
from collections.abc import AsyncGenerator
from functools import partial
from typing import Annotated, Any, Literal, get_args
from uuid import UUID

from django.http import HttpResponse, HttpResponseBase
from ninja import Body, Query, Router
from pydantic import WithJsonSchema

from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.encoding import dumps
from agentseek.core.errors import Invalid
from agentseek.core.http.lists import reply_rows
from agentseek.core.http.responses import LiveResponse, Request, no_content, reply, selected
from agentseek.core.http.schemas import MAX_OFFSET, Page
from runs import service
from runs.api import streams
from runs.feedback.urls import with_api_url
from runs.idempotency.keys import RequestKey
from runs.models import Run, RunQuerySet
from runs.results import wait_for_result
from runs.schemas import BatchRun, BulkCancel, CancelAction, RunField, RunOut, RunRequest, Status
from runs.spec import StreamMode
from runs.streaming.readers import RunReader, expired
from runs.submission import Submission
from threads.messages import with_role

router = Router(tags=["Runs"])

STREAMS = {"responses": {200: {"description": "Events", "content": {"text/event-stream": {}}}}}
# A path always gives an id. A route that has no thread in its path calls the same view with None.
ThreadOrNone = Annotated[UUID | None, WithJsonSchema({"format": "uuid", "type": "string"})]


@router.post("/threads/{thread_id}/runs/stream", openapi_extra=STREAMS)
async def stream_run(request: Request, thread_id: ThreadOrNone, body: RunRequest) -> LiveResponse:
    """Start a run and stream its events."""
    submission = await _submit(request, thread_id, body)
    run, reader = await service.create_and_follow(submission)
    if not run.is_active and not run.log_expires_at:
        # A late repeat.
        reader.close()
        raise expired(run)
    # A run that waits needs to hear of the thread, to lend its slot.
    path = streams.run_path(run, bool(not submission.is_stateless or request.auth.call))
    return streams.run_events(reader, path, cancels=_if_asked(request, run, body))


@router.post("/threads/{thread_id}/runs/wait", response=Any)
async def wait_for_run(request: Request, thread_id: ThreadOrNone, body: RunRequest) -> LiveResponse:
    """Start a run and answer with its final values."""
    submission = await _submit(request, thread_id, body)
    submission.is_awaited = True
    run, reader = await service.create_and_follow(submission)
    cancels = _if_asked(request, run, body)
    if body.is_agent_protocol:
        return agent_result(request.auth, reader, run, cancels)
    return streams.run_result(request.auth, reader, streams.run_path(run), cancels)


@router.post("/threads/{thread_id}/runs", response=RunOut)
async def create_run(request: Request, thread_id: ThreadOrNone, body: RunRequest) -> HttpResponse:
    """Start a run in the background."""
    submission = await _submit(request, thread_id, body)
    run = await service.create(submission)
    shown = agent_run(run) if body.is_agent_protocol else run.as_json()
    return reply(
        shown, headers={"Content-Location": streams.run_path(run, not submission.is_stateless)}
    )


@router.get("/threads/{thread_id}/runs", response=list[RunOut])
async def list_runs(
    request: Request,
    thread_id: UUID,
    limit: int = Query(10, ge=1, le=1000),
    offset: int = Query(0, ge=0, le=MAX_OFFSET),
    status: Status | None = None,
    select: list[RunField] = Query([]),
) -> HttpResponseBase:
    found = await service.list_runs(request.auth, thread_id, status)
    page = Page(limit=limit, offset=offset)
    return await reply_rows(found, page, lambda run: selected(run.as_json(), select))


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
    request: Request, thread_id: ThreadOrNone, run_id: UUID, cancel_on_disconnect: bool = False
) -> LiveResponse:
    """Wait for a run to end, and answer with its final values."""
    run = await service.get_to_join(request.auth, thread_id, run_id)
    cancels = await _cancellable(request, run) if cancel_on_disconnect else None
    return streams.run_result(
        request.auth, RunReader(run.thread_id, run_id), streams.run_path(run), cancels
    )


@router.get("/threads/{thread_id}/runs/{run_id}/stream", openapi_extra=STREAMS)
async def join_run_stream(
    request: Request,
    thread_id: ThreadOrNone,
    run_id: UUID,
    stream_mode: list[str] = Query([]),
    cancel_on_disconnect: bool = False,
) -> LiveResponse:
    """Replay the events after the `Last-Event-ID` header, or all of them, then follow live."""
    modes = streams.listed_modes(stream_mode, get_args(StreamMode))
    run = await service.get_to_join(request.auth, thread_id, run_id)
    cancels = await _cancellable(request, run) if cancel_on_disconnect else None
    next_id = await streams.first_unseen(run, request.headers.get("Last-Event-ID"))
    reader = RunReader(run.thread_id, run_id)
    path, gap = (
        streams.run_path(run, bool(thread_id or request.auth.call)),
        partial(streams.gap_events, request.auth, run, modes),
    )
    response = streams.run_events(reader, path, next_id, modes, cancels, if_expired=gap)
    if modes:
        # An SDK reconnects to this without its own parameters.
        response["Location"] += f"?stream_mode={','.join(modes)}"
    return response


@router.post("/threads/{thread_id}/runs/{run_id}/cancel", response={202: None, 204: None})
async def cancel_run(
    request: Request,
    thread_id: UUID,
    run_id: UUID,
    wait: bool = False,
    action: CancelAction = "interrupt",
    reason: Literal["taken"] | None = None,
) -> HttpResponse:
    """`interrupt` keeps the run's checkpoints. `rollback` deletes them and the run.

    `reason=taken` records that another run has taken over this one's input.
    """
    if reason and action != "interrupt":
        raise Invalid("A `reason` needs `action=interrupt`: a rollback leaves no run to carry it.")
    recorded = f"{reason}:requested" if reason else "requested"
    await service.cancel(request.auth, thread_id, run_id, action, wait, recorded)
    return no_content(204 if wait else 202)


@router.post("/runs", response=RunOut)
async def create_stateless_run(request: Request, body: RunRequest) -> HttpResponse:
    return await create_run(request, None, body)


@router.post("/runs/stream", openapi_extra=STREAMS)
async def stream_stateless_run(request: Request, body: RunRequest) -> LiveResponse:
    return await stream_run(request, None, body)


@router.post("/runs/wait", response=Any)
async def wait_for_stateless_run(request: Request, body: RunRequest) -> LiveResponse:
    return await wait_for_run(request, None, body)


@router.post("/runs/batch", response=list[RunOut])
async def create_runs(
    request: Request, body: list[BatchRun] = Body(min_length=1, max_length=1000)
) -> HttpResponse:
    """Start all of these runs, or none if one is refused. One without a thread is stateless."""
    caller = with_api_url(
        request.auth, request, [x for run in body for x in run.feedback_keys or ()]
    )
    created = await service.create_batch(caller, body, RequestKey.sent_with(request))
    return reply([run.as_json() for run in created])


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
    return await join_run_stream(request, None, run_id, stream_mode, cancel_on_disconnect)


async def outcome_of(caller: Caller, reader: RunReader) -> tuple[Run | None, Any]:
    """Once the run has ended: its row, unless it was deleted, and what `wait` answers with."""
    values = json.loads(await wait_for_result(caller, reader))
    return await db(Run.objects.filter(pk=reader.run_id).first), values


def agent_run(run: Run) -> dict[str, Any]:
    """A run for the open Agent Protocol, in which it is `pending` until it has ended."""
    shown = run.as_json()
    asked = {"input": run.spec.input, "config": shown["kwargs"].get("config", {})}
    status = "pending" if run.is_active else run.status
    return shown | asked | {"agent_id": run.assistant_id, "status": status}


def agent_result(
    caller: Caller, reader: RunReader, run: Run, cancels: RunQuerySet | None = None
) -> LiveResponse:
    """What `wait` answers with in the open Agent Protocol."""

    async def chunks() -> AsyncGenerator[bytes]:
        ended, values = await outcome_of(caller, reader)
        shown = agent_run(ended) if ended else agent_run(run) | {"status": "interrupted"}
        values = values if isinstance(values, dict) else {"value": values}
        said = values.get("messages")
        messages = {"messages": list(map(with_role, said))} if isinstance(said, list) else {}
        yield dumps({"run": shown, "values": values, **messages})

    headers = {"Content-Location": streams.run_path(run), "Location": f"/runs/{run.pk}/wait"}
    return LiveResponse(chunks(), "application/json", headers, streams.closer(reader, cancels))


async def _submit(request: Request, thread_id: UUID | None, body: RunRequest) -> Submission:
    if thread_id and body.thread_id not in (None, thread_id):
        raise Invalid("The `thread_id` in the body is not the one in the path.")
    key = RequestKey.sent_with(request, thread_id)
    submission = await service.submit(request.auth, thread_id or body.thread_id, body, key)
    submission.caller = with_api_url(submission.caller, request, submission.spec.feedback_keys)
    return submission


def _is_from_the_parent(request: Request, run: Run) -> bool:
    """A parent's connection also drops when it dies. So it cancels its child itself, if it must."""
    return request.auth.call is not None and request.auth.call.run_id == run.parent_run_id


def _if_asked(request: Request, run: Run, body: RunRequest) -> RunQuerySet | None:
    cancels = body.on_disconnect == "cancel" and not _is_from_the_parent(request, run)
    return Run.objects.filter(pk=run.pk) if cancels else None


async def _cancellable(request: Request, run: Run) -> RunQuerySet | None:
    if _is_from_the_parent(request, run):
        return None
    return await service.cancellable(request.auth, run.thread_id, run.pk)
