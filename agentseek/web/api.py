"""The API: every app's routes behind one authentication, and what its errors look like."""

import logging
from functools import cache
from importlib.metadata import version
from typing import Any

from django.core.exceptions import SuspiciousOperation
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI, Router, Swagger
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser

import assistants.api
import runs.api.feedback
import runs.api.owners
import runs.api.runs
import runs.api.tracing
import runs.crons.api
import runs.waits.api
import threads.api
from agentseek.core.auth.access import Caller
from agentseek.core.auth.api_keys import OPENAPI_SECURITY
from agentseek.core.auth.authentication import identify
from agentseek.core.compat.ninja import authenticated_routes
from agentseek.core.config.custom_app import custom_app
from agentseek.core.config.project import project
from agentseek.core.db.failures import is_transient
from agentseek.core.encoding import parse_body
from agentseek.core.errors import RequestError
from agentseek.core.http.responses import reply, reply_error
from agentseek.gateways import agent_protocol
from agentseek.gateways.a2a import routes as a2a
from agentseek.gateways.mcp import routes as mcp
from agentseek.gateways.openai import routes as openai
from agentseek.gateways.thread_protocol import routes as thread_protocol
from agentseek.gateways.ui import routes as ui
from agentseek.store import api as store_api
from agentseek.web import system

logger = logging.getLogger("agentseek.api")


def routers() -> list[Router]:
    """In the order that they are tried: a fixed path before a pattern, then the busiest first."""
    http = project().http
    offered = [
        (runs.crons.api.router, http.disable_runs),
        (runs.api.runs.router, http.disable_runs),
        (thread_protocol.router, http.disable_runs or http.disable_threads),
        (runs.waits.api.router, http.disable_runs or http.disable_threads),
        (runs.api.owners.prune_router, http.disable_threads),
        (threads.api.router, http.disable_threads),
        (assistants.api.router, http.disable_assistants),
        (runs.api.tracing.router, http.disable_runs),
        (runs.api.feedback.router, http.disable_runs),
        (store_api.router, http.disable_store),
        (agent_protocol.run_router, http.disable_runs),
        (agent_protocol.agent_router, http.disable_assistants),
        (mcp.router, http.disable_mcp),
        (a2a.router, http.disable_a2a),
        (openai.router, http.disable_openai),
        (ui.router, http.disable_ui),
        (system.health_router, False),
        (system.meta_router, http.disable_meta),
    ]
    return [router for router, is_disabled in offered if not is_disabled]


async def authenticate(request: Any) -> Caller:
    """Every route passes through here, unless it says `auth=None`."""
    return await identify(request.scope, request.body, request.resolver_match.kwargs)


class StrictParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return parse_body(request.body)


class Api(NinjaAPI):
    @cache  # noqa: B019 (there is one, for the life of the process)
    def _document(self) -> Any:
        document = super().get_openapi_schema(path_prefix="/")
        declared: Any = project().auth.openapi if project().auth.path else OPENAPI_SECURITY
        document["servers"] = [{"url": self.get_root_path({}).rstrip("/") or "/"}]
        document["components"]["securitySchemes"] = declared.get("securitySchemes", {})
        document["security"] = declared.get("security", [])
        if describe := getattr(custom_app(), "openapi", None):
            _add_custom_routes(document, describe())
        for path, methods in declared.get("paths", {}).items():
            for method, security in methods.items():
                document["paths"].get(path, {}).get(method.lower(), {})["security"] = security
        return document

    def get_openapi_schema(self, *, path_prefix: str | None = None, path_params: Any = None) -> Any:
        return self._document()

    def get_openapi_operation_id(self, operation: Any) -> str:
        return operation.view_func.__name__


def _add_custom_routes(document: dict[str, Any], custom: dict[str, Any]) -> None:
    for path, methods in custom.get("paths", {}).items():
        document["paths"].setdefault(path, {}).update(methods)
    for kind, named in custom.get("components", {}).items():
        document["components"][kind] = named | document["components"].get(kind, {})


api = Api(
    title="AgentSeek",
    version=version("agentseek-django"),
    description="LangGraph's Agent Server API.",
    urls_namespace="agentseek",
    auth=authenticate,
    parser=StrictParser(),
    docs=Swagger(settings={"validatorUrl": None}),
    openapi_url=None if project().http.disable_meta else "/openapi.json",
)
for _router in routers():
    api.add_router("", _router)
api_patterns: list[Any] = api.urls[0]
guarded_routes = authenticated_routes(api)


@api.exception_handler(ValidationError)
def _invalid(request: HttpRequest, error: ValidationError) -> HttpResponse:
    problems = []
    for problem in error.errors[:5]:
        place = [str(part) for part in problem["loc"][1:]]
        is_in_body = problem["loc"][0] == "body"
        where = ".".join(place[1:] if is_in_body else place) or "The body"
        problems.append(f"{where}: {problem['msg'].removeprefix('Value error, ')}")
    # One string, since that is all that the Python SDK shows.
    return reply({"detail": "; ".join(problems)}, 422)


@api.exception_handler(HttpError)
def _refused_by_ninja(request: HttpRequest, error: HttpError) -> HttpResponse:
    if isinstance(error.__cause__, RequestError):
        return reply_error(error.__cause__)
    return reply({"detail": str(error)}, error.status_code)


@api.exception_handler(Exception)
def _failed(request: HttpRequest, error: Exception) -> HttpResponse:
    if isinstance(error, RequestError):
        return reply_error(error)
    if isinstance(error, SuspiciousOperation):
        return reply({"detail": str(error)}, 400)
    if isinstance(error, DatabaseError) and is_transient(error):
        logger.warning("The database is unavailable: %s", error)
        return reply({"detail": "The database is unavailable."}, 503, {"Retry-After": "2"})
    logger.error("%s %r failed", request.method, request.path, exc_info=error)
    return reply({"detail": f"The server failed with {type(error).__name__}. See its log."}, 500)
