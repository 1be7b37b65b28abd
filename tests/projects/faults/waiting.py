"""Asks, and then waits for an event. `benchmarks.contests` makes the table."""

import operator
from typing import Annotated, TypedDict

from django.db import connection
from langgraph.graph import START, StateGraph

import agentseek


class State(TypedDict, total=False):
    number: int
    seconds: float
    results: Annotated[list, operator.add]


@agentseek.once
def go_on(number, result):
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO went_on (number, result) VALUES (%s, %s)", [number, result])
    return {"results": [result]}


def asks(state):
    answer = agentseek.ask("Refund?", timeout=state["seconds"], default="lapsed")
    return go_on(state["number"], answer)


async def waits(state):
    data = agentseek.wait_for_event("paid", timeout=state["seconds"])
    return await go_on(state["number"], data or "unpaid")


graph = StateGraph(State).add_sequence([asks, waits]).add_edge(START, "asks").compile()
