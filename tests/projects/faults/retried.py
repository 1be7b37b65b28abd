"""Graphs whose `log` shows it if an input, an update or an answer is applied twice."""

import operator
from typing import Annotated

from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from typing_extensions import TypedDict


class State(TypedDict, total=False):
    log: Annotated[list[str], operator.add]


def says(name):
    async def node(state):
        return {"log": [name]}

    return name, node


def asks(name, *questions):
    async def node(state):
        return {"log": [f"{question}={interrupt(question)}" for question in questions]}

    return name, node


def line(*nodes, state=State):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0])


plain = line(says("a"), says("b"), says("c"))
questions = line(asks("first", "q1"), asks("second", "q2"), says("end"))
twice = line(asks("both", "q1", "q2"), says("end"))
parallel = StateGraph(State)
for name, node in (asks("left", "q1"), asks("right", "q2"), says("middle")):
    parallel.add_node(name, node).add_edge(START, name)

inner = line(asks("first", "q1"), says("between"), asks("second", "q2")).compile()
nested = line(says("before"), ("child", inner), says("after"))
stopping = line(says("x"), says("y")).compile(interrupt_before=["y"])
nested_breakpoint = line(("child", stopping), says("after"))


@task
async def ask(question):
    return f"{question}={interrupt(question)}"


@entrypoint()
async def functional(given):
    return {"log": [*given["log"], await ask("q1"), await ask("q2")]}
