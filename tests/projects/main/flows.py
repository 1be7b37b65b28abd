"""Graphs that run to their end. `steps` can be held in its second node, by a gate."""

import asyncio
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.tools import tool
from langgraph import channels
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from typing_extensions import TypedDict


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]


def chain(state, *nodes, **schemas):
    return StateGraph(state, **schemas).add_sequence(nodes).add_edge(START, nodes[0].__name__)


async def one(state):
    get_stream_writer()({"progress": 1})
    return {"log": ["one"]}


async def two(state, config):
    if gate := config["configurable"].get("gate"):
        Path(gate, "entered").touch()
        try:
            while not Path(gate, "open").exists():
                await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            Path(gate, "cancelled").touch()
            raise
    if reason := config["configurable"].get("fail"):
        raise ValueError(reason)
    return {"log": ["two"]}


async def three(state):
    return {"log": ["three"]}


steps = chain(Log, one, two, three).compile()


class Seen(TypedDict, total=False):
    seen: dict


async def look(state, config, runtime: Runtime):
    settings = {k: v for k, v in config["configurable"].items() if not k.startswith("__")}
    seen = {name: config.get(name) for name in ("tags", "recursion_limit", "metadata")}
    return {"seen": seen | {"configurable": settings, "context": runtime.context}}


probe = chain(Seen, look).compile()


class Question(TypedDict):
    question: str


class Answer(TypedDict):
    answer: str


class Working(Question, Answer):
    scratch: str


@dataclass
class Tone:
    mark: str = "."


async def reply(state: Working, runtime: Runtime[Tone]):
    return {"answer": state["question"].upper() + runtime.context.mark, "scratch": "private"}


shaped = chain(
    Working, reply, input_schema=Question, output_schema=Answer, context_schema=Tone
).compile()


async def idle(state):
    return {}


async def sent(item):
    return {"log": [f"sent {item}"]}


fan = chain(Log, idle).add_node(sent).compile()


def extend(log, writes):
    return [*log, *(entry for write in writes for entry in write)]


class Deltas(Log):
    # On a LangGraph without this channel, the graph has an ordinary list.
    if hasattr(channels, "DeltaChannel"):
        log: Annotated[list, channels.DeltaChannel(extend, snapshot_frequency=5)]


delta = chain(Deltas, one, two).compile()


@task
def double(number):
    return number * 2


@entrypoint()
def functional(given, *, previous=None):
    total = (previous or 0) + double(given["number"]).result()
    if given.get("asks"):
        total += interrupt("How much more?")
    return entrypoint.final(value={"total": total}, save=total)


@tool
def shout(text: str) -> str:
    """Say it loudly."""
    return text.upper()


async def speak(state):
    model = GenericFakeChatModel(messages=iter([f"You said {state['messages'][-1].text}"]))
    return {"messages": [await model.ainvoke(state["messages"])]}


async def use_tool(state):
    call = {"type": "tool_call", "id": "call-1", "name": "shout", "args": {"text": "done"}}
    return {"messages": [await shout.ainvoke(call)]}


chat = chain(MessagesState, speak, use_tool).compile()
