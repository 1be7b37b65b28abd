"""The cron routes."""

from uuid import UUID

from django.http import HttpResponse
from ninja import Router

from agentseek.core.http.responses import Request, no_content, reply, reply_page
from runs.crons import service
from runs.crons.schemas import CronCreate, CronFilter, CronOut, CronPatch, CronSearch

router = Router(tags=["Crons"])


@router.post("/runs/crons", response=CronOut)
async def create_cron(request: Request, body: CronCreate) -> HttpResponse:
    """Each firing runs on a new thread."""
    return reply((await service.create(request.auth, None, body)).as_json())


@router.post("/threads/{thread_id}/runs/crons", response=CronOut)
async def create_thread_cron(request: Request, thread_id: UUID, body: CronCreate) -> HttpResponse:
    return reply((await service.create(request.auth, thread_id, body)).as_json())


@router.post("/runs/crons/search", response=list[CronOut])
async def search_crons(request: Request, body: CronSearch) -> HttpResponse:
    found = await service.search(request.auth, body)
    return reply_page([cron.as_json(body.select) for cron in found], body)


@router.post("/runs/crons/count", response=int)
async def count_crons(request: Request, body: CronFilter) -> HttpResponse:
    return reply(await service.count(request.auth, body))


@router.get("/runs/crons/{cron_id}", response=CronOut)
async def get_cron(request: Request, cron_id: UUID) -> HttpResponse:
    return reply((await service.get(request.auth, cron_id)).as_json())


@router.patch("/runs/crons/{cron_id}", response=CronOut)
async def update_cron(request: Request, cron_id: UUID, body: CronPatch) -> HttpResponse:
    """Metadata is merged, and any other field replaced. A null `end_time` removes it."""
    return reply((await service.update(request.auth, cron_id, body)).as_json())


@router.delete("/runs/crons/{cron_id}", response={204: None})
async def delete_cron(request: Request, cron_id: UUID) -> HttpResponse:
    await service.delete(request.auth, cron_id)
    return no_content()
