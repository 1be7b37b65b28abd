"""A server with no `auth`, and callers who seem to be on another machine."""

from io import StringIO

from django.core.management import call_command

# What a proxy on this machine adds to a request from another.
AFAR = {"x-forwarded-for": "203.0.113.7"}
LANGSMITH_KEY = "lsv2_pt_not_ours"
# It has the form of a key, and was never made.
UNKNOWN_KEY = "agentseek_" + "0" * 48
GRAPHS = {
    "chat": "agentseek.scaffold.graphs.chat:graph",
    "approval": "agentseek.scaffold.graphs.approval:graph",
    "calls": "./project.py:calls",
}
PROJECT = """
from typing import TypedDict

from langgraph.graph import StateGraph
from langgraph_sdk import get_client
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

class State(TypedDict, total=False):
    run_id: str

async def call(state):
    return {"run_id": (await get_client().runs.create(None, "approval", input={}))["run_id"]}

async def own_route(request):
    return JSONResponse(await call({}))

calls = StateGraph(State).add_node(call).set_entry_point("call").compile()
app = Starlette(routes=[Route("/own", own_route, methods=["POST"])])
"""


def project(**http):
    """Keywords for `serve`, `deploy` or `InProcess`."""
    return {"config": {"graphs": GRAPHS, "http": http}, "files": {"project.py": PROJECT}}


def create_key(name):
    call_command("createkey", name, stdout=(printed := StringIO()), stderr=StringIO())
    return printed.getvalue().strip()


def with_key(key):
    return AFAR | {"x-api-key": key}
