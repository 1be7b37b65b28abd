"""Graphs to be caught in the middle. Each execution of a node leaves a line in a journal."""

import asyncio
import ctypes
import operator
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from langgraph.config import get_config, get_stream_writer
from langgraph.graph import END, START, MessagesState, StateGraph
from typing_extensions import TypedDict


class State(TypedDict, total=False):
    done: Annotated[list[int], operator.add]
    steps: int
    # This step waits until the file `<thread id>.open` exists.
    gate: int
    seconds: float
    text: str
    bytes: int


def own_file(suffix):
    return Path(f"{get_config()['configurable']['thread_id']}.{suffix}")


def note(step):
    with own_file("journal").open("a") as journal:
        journal.write(f"{step} {os.getpid()}\n")


async def pass_gate():
    while not own_file("open").exists():
        await asyncio.sleep(0.02)


async def step(state):
    number = len(state["done"])
    note(number)
    get_stream_writer()({"started": number})
    await asyncio.sleep(state.get("seconds", 0))
    if number == state.get("gate"):
        await pass_gate()
    return {"done": [number]}


async def blocking(state):
    note(0)
    while not own_file("open").exists():
        time.sleep(0.02)
    return {"done": [0]}


def hogging(state):
    """As a long regular expression does, a call through `PyDLL` keeps the GIL."""
    note(0)
    ctypes.PyDLL(None).sleep(int(state["seconds"]))
    return {"done": [0]}


async def crashing(state):
    note(0)
    await asyncio.sleep(0.3)
    os.kill(os.getpid(), signal.SIGKILL)


async def exiting(state):
    sys.exit(3)


async def ignoring(state):
    note(0)
    while not own_file("open").exists():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0.02)
    return {"done": [0]}


async def flooding(state):
    half = state.get("bytes", 100_000) // 2
    for number in range(state["steps"]):
        get_stream_writer()({"number": number, "noise": os.urandom(half).hex()})
        await asyncio.sleep(0)
    return {"done": [0]}


def taking(state):
    taken = b"x" * state["bytes"]
    time.sleep(state.get("seconds", 0))
    raise MemoryError(len(taken))


async def littering(state):
    """Each step leaves a cycle behind, as an HTTP client's response is one."""
    cycle = [b"x" * state["bytes"]]
    cycle.append(cycle)
    await asyncio.sleep(0.1)
    return {"done": [0]}


def alone(node):
    return StateGraph(State).add_node("work", node).add_edge(START, "work")


def repeated(node):
    return alone(node).add_conditional_edges(
        "work", lambda state: "work" if len(state["done"]) < state["steps"] else END
    )


count, litter, greedy = repeated(step), repeated(littering), alone(taking)
block, crash, stubborn, flood, hog = map(alone, (blocking, crashing, ignoring, flooding, hogging))
exit_async, exit_sync = alone(exiting), alone(lambda state: sys.exit(3))


def reply(state):
    return {"messages": [("ai", os.urandom(500).hex())]}


chat = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")


async def torn_factory():
    """As a client library does when its connection fails in a cancel scope."""
    raise asyncio.CancelledError


async def delegate(state):
    """As a tool calls a subagent."""
    try:
        return {"done": (await count.compile().ainvoke(state))["done"]}
    except Exception as error:
        return {"text": repr(error)}


delegating = StateGraph(State).add_node(delegate).set_entry_point("delegate").compile()
