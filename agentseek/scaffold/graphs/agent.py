"""Five slow steps: time enough to disconnect, or to kill the server, and lose nothing."""

import asyncio
import operator
from typing import Annotated, Any

from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict


class State(TypedDict):
    steps: Annotated[list[str], operator.add]


def step(name: str) -> Any:
    async def node(state: State) -> State:
        await asyncio.sleep(2)
        return {"steps": [f"{name} done"]}

    return node


builder = StateGraph(State)
builder.add_sequence([(f"step{number}", step(f"step{number}")) for number in range(1, 6)])
builder.add_edge(START, "step1")
graph = builder.compile()
