"""The routes that describe the server. They ask for no credentials."""

import asyncio
from importlib.metadata import version
from typing import Any, Literal

from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from langsmith.utils import tracing_is_enabled
from ninja import Router
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from agentseek.core.compat.pregel import TOOLS_STREAM_MODE
from agentseek.core.config.project import project
from agentseek.core.db.bridge import db
from agentseek.core.http.responses import reply
from agentseek.web import metrics
from runs.models import Worker

health_router = Router(tags=["System"], auth=None)
meta_router = Router(tags=["System"], auth=None)

_HEALTH_SECONDS = 3


@health_router.api_operation(["HEAD"], "/ok", include_in_schema=False)
@health_router.get("/ok", response=dict[str, Any], url_name="ok")
async def check_health(request: HttpRequest, check_db: bool = True) -> HttpResponse:
    """503 while the database does not answer. `check_db=0` asks only if the event loop turns."""
    if not check_db or project().http.disable_meta:
        return reply({"ok": True, "services": {}})
    try:
        await asyncio.wait_for(db(Worker.objects.exists), _HEALTH_SECONDS)
    except (DatabaseError, TimeoutError):
        body = {
            "ok": False,
            "services": {"database": False},
            "detail": "The database is unavailable.",
        }
        return reply(body, 503, {"Retry-After": "2"})
    return reply({"ok": True, "services": {"database": True}})


@health_router.api_operation(["GET", "HEAD"], "/", include_in_schema=False)
async def check_health_at_root(request: HttpRequest) -> HttpResponse:
    return await check_health(request)


@meta_router.get("/info", response=dict[str, Any])
async def get_info(request: HttpRequest) -> HttpResponse:
    http = project().http
    flags = {
        "assistants": not http.disable_assistants,
        "crons": not http.disable_runs,
        "langsmith": bool(tracing_is_enabled()),
        "langsmith_tracing_replicas": True,
        "langsmith_tracing_session_on_runs": True,
        "strict_resume": True,
        # The JS SDK then asks for both the `lifecycle` and the `tools` mode.
        "stream_lifecycle": TOOLS_STREAM_MODE.is_installed,
    }
    host = dict.fromkeys(("project_id", "host_revision_id", "revision_id", "tenant_id"))
    versions = {
        "version": version("agentseek-django"),
        "langgraph_py_version": version("langgraph"),
    }
    return reply(versions | {"flags": flags, "host": {"kind": "self-hosted", **host}})


@meta_router.get("/metrics")
async def get_metrics(
    request: HttpRequest, format: Literal["prometheus", "json"] = "prometheus"
) -> HttpResponse:
    figures = await db(metrics.measure)
    if format == "json":
        return reply(figures)
    return HttpResponse(await db(metrics.as_prometheus, figures), CONTENT_TYPE_PLAIN_0_0_4)
