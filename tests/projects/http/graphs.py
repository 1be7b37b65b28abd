import asyncio
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph_sdk import get_client

made_at_import = get_client()
# The custom app's lifespan fills it.
opened = {}


class State(TypedDict, total=False):
    ask: Any
    answer: Any


def graph_of(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile()


async def describe(state, config):
    settings = config["configurable"]
    return {
        "answer": {
            "user": settings["langgraph_auth_user_id"],
            "headers": {name: value for name, value in settings.items() if "-" in name},
            "on_the_lifespans_loop": opened.get("loop") is asyncio.get_running_loop(),
        }
    }


async def wait_at_the_gate(state):
    get_stream_writer()("at the gate")
    while not Path(state["ask"]).exists():
        await asyncio.sleep(0.02)
    return {"answer": "through"}


async def open_the_gate_once_it_is_reached(client, gate):
    """It ends only if the first event arrives while the run is still going."""
    modes = ["custom", "values"]
    async for part in client.runs.stream(None, "gated", input={"ask": gate}, stream_mode=modes):
        if part.event == "custom":
            Path(gate).touch()
    return part.data["answer"]


async def call_the_api(state):
    how, gate = state["ask"], state.get("answer")
    if how == "at import":
        return {"answer": await open_the_gate_once_it_is_reached(made_at_import, gate)}
    if how == "on another loop":
        work = open_the_gate_once_it_is_reached(get_client(), gate)
        return {"answer": await asyncio.to_thread(asyncio.run, work)}
    if how == "impatiently":
        # Below the SDK, which would go on reconnecting for a while.
        run = {"assistant_id": "gated", "input": {"ask": gate}}
        await get_client(timeout=0.2).http.client.post("/runs/wait", json=run)
    if how == "a custom route":
        return {"answer": await get_client().http.get("/state")}
    return {"answer": await get_client().threads.create()}


@dataclass
class Parcel:
    weight: int


class Odd:
    """Only pickle can save it."""


def pack(state):
    return {"answer": Parcel(3) if state["ask"] == "parcel" else Odd()}


def name_its_type(state):
    return {"ask": type(state["answer"]).__name__}


echo, gated, caller = graph_of(describe), graph_of(wait_at_the_gate), graph_of(call_the_api)
keeper = graph_of(pack, name_its_type)


def noisy():
    logging.getLogger("noisy").warning("Building the graph")
    return echo
