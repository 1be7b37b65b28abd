import asyncio
import os
from typing import Any, TypedDict

from celery import shared_task
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import get_client
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from agentseek import user_namespace
from shop.models import Note


class State(TypedDict, total=False):
    text: str
    answer: Any


def graph_of(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile()


@shared_task
def send_mail():
    pass


def write(state, runtime):
    Note.objects.create(text=state["text"])
    runtime.store.put((*user_namespace(runtime.server_info.user), "notes"), "last", dict(state))


async def read(state, runtime):
    answer = {
        "notes": await Note.objects.filter(text=state["text"]).acount(),
        "user": runtime.server_info.user.display_name,
        "greeting": os.environ["GREETING"],
        "threads": await get_client().threads.count(),
        "celery": send_mail.app.main,
    }
    return {"answer": answer}


def ask(state, runtime):
    return {"answer": [interrupt("Sure?"), runtime.context]}


async def idle(state):
    """It uses the ORM before and after a wait, in which the test drops the connections."""
    await Note.objects.acreate(text=f"idling {state['text']}")
    while not os.path.exists(state["text"]):  # noqa: PTH110
        await asyncio.sleep(0.05)
    await asyncio.sleep(1.1)
    return {"answer": await Note.objects.filter(text=f"idling {state['text']}").acount()}


async def take_a_while(state):
    await Note.objects.acreate(text=f"began {state['text']}")
    await asyncio.sleep(2)


async def finish(state):
    return {"answer": await Note.objects.filter(text=f"began {state['text']}").acount()}


notes, asks, idles = graph_of(write, read), graph_of(ask), graph_of(idle)
slow = graph_of(take_a_while, finish)
app = Starlette(routes=[Route("/custom", lambda request: JSONResponse("custom"))])
