"""The routes of traces and usage."""

from uuid import UUID

from django.http import HttpResponse
from ninja import Router

from agentseek.core.db.bridge import db
from agentseek.core.http.responses import Request, reply
from runs import service
from runs.tracing.schemas import TraceOut, UsageRow, UsageSearch
from runs.tracing.spans import trace_of

router = Router(tags=["Traces and usage"])


@router.get("/threads/{thread_id}/runs/{run_id}/trace", response=TraceOut)
async def get_trace(request: Request, thread_id: UUID, run_id: UUID) -> HttpResponse:
    """The spans of each of the run's attempts, and its tokens and cost."""
    return reply(await db(trace_of, await service.get(request.auth, thread_id, run_id)))


@router.post("/usage/search", response=list[UsageRow])
async def search_usage(request: Request, body: UsageSearch) -> HttpResponse:
    """Sums of tokens and cost. With `auth`, those of the caller alone."""
    return reply(await service.search_usage(request.auth, body))
