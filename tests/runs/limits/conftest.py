import asyncio

import pytest
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import Auth

from tests.runs.tracing.support import Model, ask, graph_of


async def held(state, config):
    """Until the test lets the runs of this thread, or of all, go."""
    while not {config["configurable"]["thread_id"], "all"} & RELEASED:
        await asyncio.sleep(0.01)


async def loop_in_a_node(state):
    for _ in range(10):
        await Model().ainvoke("again")


async def slow_ask(state):
    reply = await ask(state)
    await asyncio.sleep(0.3)
    return reply


async def unpriced(state):
    await Model(model="home-made").ainvoke("hi")
    await Model(usage=None).ainvoke("hi")


async def until_released(state):
    while "all" not in RELEASED:
        await Model().ainvoke("again")
        await asyncio.sleep(0.02)


RELEASED = set()
_ten_replies = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask")
_ten_replies.add_conditional_edges("ask", lambda x: END if len(x["messages"]) > 10 else "ask")
_parallel = StateGraph(MessagesState).add_node(slow_ask).add_node(loop_in_a_node)
GRAPHS = {
    "held": graph_of(held),
    "quick": graph_of(("quick", lambda state: {})),
    "question": graph_of(("question", lambda state: {"messages": [interrupt("Sure?")]})),
    "ten_replies": _ten_replies.compile(),
    "parallel": _parallel.add_edge(START, "slow_ask").add_edge(START, "loop_in_a_node").compile(),
    "endless": graph_of(until_released),
    "unpriced": graph_of(unpriced),
}


@pytest.fixture
def released():
    RELEASED.clear()
    yield RELEASED
    RELEASED.add("all")


@pytest.fixture
def site(serve, released):
    """Makes a server whose users are named by the header Authorization."""
    auth = Auth()

    @auth.authenticate
    async def authenticate(authorization):
        return {"identity": authorization}

    def make(config=None, files=None, variables=None, **limits):
        config = {"agentseek": {"limits": limits}, **(config or {})}
        return serve(graphs=GRAPHS, auth=auth, config=config, files=files, **variables or {})

    yield make
    released.add("all")
