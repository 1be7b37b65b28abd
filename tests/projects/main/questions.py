"""Graphs that pause for an answer, and graphs inside graphs."""

from flows import Log, chain, one, three, two
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from typing_extensions import TypedDict


async def pay(state):
    return {"log": [f"pay:{interrupt('Pay?')}"]}


async def ship(state):
    return {"log": [f"ship:{interrupt('Ship?')}"]}


async def insist(state):
    return {"log": [interrupt("Sure?"), interrupt("Really?")]}


# `two` has the gate, which holds a run between the questions.
two_nodes_ask = chain(Log, pay, two, ship).compile()
one_node_asks_twice = chain(Log, insist).compile()
both_ask = chain(Log, pay).add_node(ship).add_edge(START, "ship").compile()


class Submission(TypedDict, total=False):
    text: str


def write(state):
    return {"text": "draft"}


def review(state):
    return {"text": f"{state['text']}, {interrupt('Good?')}"}


def around(child):
    return StateGraph(Submission).add_node("child", child).add_edge(START, "child").compile()


editor = chain(Submission, write, review).compile()
nested = around(editor)
deep = around(nested)

forgetful = chain(Log, one, three).compile(checkpointer=False)


async def call_unsaved(state):
    return {"log": (await forgetful.ainvoke({"log": []}))["log"]}


unsaved_child = chain(Log, call_unsaved).compile()


def call_editor(state):
    return editor.invoke(state)


sync_parent = chain(Submission, call_editor).compile()
