"""Sleeps, and says how late it woke. A peer serves the project too, and never runs this graph."""

import time
from datetime import UTC, datetime

from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict


class State(TypedDict):
    until: float
    late: float


async def sleep(state):
    import agentseek

    agentseek.sleep(until=datetime.fromtimestamp(state["until"], UTC))
    return {"late": time.time() - state["until"]}


graph = StateGraph(State).add_node(sleep).add_edge(START, "sleep").compile()
