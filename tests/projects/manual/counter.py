"""Counts until the file that its input names exists, so a test decides when a run may end."""

import asyncio
from pathlib import Path
from typing import TypedDict

from langgraph.graph import END, START, StateGraph


class State(TypedDict):
    until: str
    count: int


async def tick(state):
    await asyncio.sleep(0.2)
    return {"count": state["count"] + 1}


graph = StateGraph(State).add_node(tick).add_edge(START, "tick")
graph.add_conditional_edges("tick", lambda s: END if Path(s["until"]).exists() else "tick")
