"""Pauses for a person's answer. Send it with `command={"resume": "yes"}`, or in the admin."""

import operator
from typing import Annotated

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from typing_extensions import TypedDict


class State(TypedDict):
    steps: Annotated[list[str], operator.add]


async def ask(state: State) -> State:
    answer = interrupt({"question": "Do you approve?"})
    return {"steps": [f"approved:{answer}"]}


async def finish(state: State) -> State:
    return {"steps": ["finished"]}


graph = StateGraph(State).add_sequence([ask, finish]).add_edge(START, "ask").compile()
