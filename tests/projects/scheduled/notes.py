"""Notes who ran it. On request it fails, or waits until a file exists."""

import asyncio
import operator
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph


class State(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    fail: str
    until: str
    user: str
    key_length: int


async def note(state: State, config: RunnableConfig):
    if state.get("fail"):
        raise ValueError(state["fail"])
    while state.get("until") and not Path(state["until"]).exists():
        await asyncio.sleep(0.05)
    settings = config["configurable"]
    user, key = settings["langgraph_auth_user_id"], settings.get("api_key", "")
    return {"log": ["noted"], "user": user, "key_length": len(key)}


graph = StateGraph(State).add_node(note).add_edge(START, "note").compile()
