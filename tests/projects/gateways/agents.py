import asyncio
from pathlib import Path
from typing import TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

import agentseek


def starting_with(*nodes, state=MessagesState, **options):
    builder = StateGraph(state)
    for node in nodes:
        builder.add_node(node).add_edge(START, node.__name__)
    return builder.compile(**options)


async def repeat(state):
    model = GenericFakeChatModel(messages=iter([f"You said: {state['messages'][-1].text}"]))
    return {"messages": [await model.ainvoke("")]}


async def rethink(state):
    model = GenericFakeChatModel(messages=iter(["a first draft", "the last word"]))
    return {"messages": [await model.ainvoke(""), await model.ainvoke("")]}


class Order(BaseModel):
    quantity: int
    total: int = 0


async def multiply(state):
    return {"total": state.quantity * 2}


async def ask_twice(state):
    first, second = interrupt("First?"), interrupt("Second?")
    return {"messages": [AIMessage(f"{first!r} then {second!r}")]}


class Sides(TypedDict):
    left: object
    right: object


async def ask_left(state):
    return {"left": interrupt({"side": "left"})}


async def ask_right(state):
    return {"right": interrupt({"side": "right"})}


async def wait_for_file(state):
    """Until a file exists whose path is the message."""
    while not Path(state["messages"][-1].text).exists():
        await asyncio.sleep(0.02)
    return {"messages": [AIMessage("It is open.")]}


DAY = 24 * 3600
WAITS = {
    "sleep": lambda: agentseek.sleep(DAY),
    "nap": lambda: agentseek.sleep(0.05),
    "event": lambda: agentseek.wait_for_event("paid"),
    "ask": lambda: agentseek.ask("Refund?", timeout=DAY, default="no"),
    "confirm": lambda: interrupt("Sure?"),
}


def words_of(state):
    return next(x for x in reversed(state["messages"]) if x.type == "human").text.split()


async def promise(state):
    return {"messages": [AIMessage("I will write.")] if "promise" in words_of(state) else []}


async def wait_as_told(state):
    got = [WAITS[word]() for word in words_of(state) if word in WAITS]
    while any(isinstance(x, dict) and not Path(x["gate"]).exists() for x in got):
        await asyncio.sleep(0.02)
    model = GenericFakeChatModel(messages=iter([f"Got {got}"]))
    return {"messages": [await model.ainvoke("")]}


async def sleep_beside(state):
    if "beside" in words_of(state):
        agentseek.sleep(3 * DAY)


async def fail(state):
    raise ValueError("boom")


@entrypoint()
async def shout(text: str) -> str:
    return text.upper()


def unbuildable(config):
    raise RuntimeError("no key")


chat = starting_with(repeat)
rethinks = starting_with(rethink)
double = starting_with(multiply, state=Order)
asks_twice = starting_with(ask_twice)
asks_together = starting_with(ask_left, ask_right, state=Sides)
pauses = starting_with(repeat, interrupt_before=["repeat"])
gated = starting_with(wait_for_file)
waiting = (
    StateGraph(MessagesState)
    .add_sequence([promise, wait_as_told])
    .add_node(sleep_beside)
    .add_edge(START, "promise")
    .add_edge("promise", "sleep_beside")
    .compile()
)
failing = starting_with(fail)
