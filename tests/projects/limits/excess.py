"""`excess` does what its input names, at ten times the limit."""

import os
from functools import cache, reduce
from typing import Any

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import get_client
from typing_extensions import TypedDict


class Deed(TypedDict, total=False):
    do: str
    to: str
    result: Any


async def spend(_):
    usage = {"input_tokens": 50, "output_tokens": 50, "total_tokens": 100}
    for _ in range(100):
        model = GenericFakeChatModel(messages=iter([AIMessage("Hi", usage_metadata=usage)]))
        await model.ainvoke("Hello")


async def fail(value):
    raise ValueError(value)


VALUES = {
    "nothing": lambda: None,
    "large": lambda: os.urandom(5 * int(os.environ["MAX_STORED_BYTES"])).hex(),
    # Its pages are never touched, so only a copy of it takes memory.
    "vast": cache(lambda: [{"file": bytes(250 * 1024 * 1024)}]),
    "deep": lambda: reduce(lambda inner, _: {"a": inner}, range(1000), 1),
}
DEEDS = {
    "emit": lambda value: get_stream_writer()(value),
    "ask": interrupt,
}
ASYNC_DEEDS = {
    "raise": fail,
    "spend": spend,
    "put": lambda value: get_store().aput(("a",), "key", {"value": value}),
    "put far": lambda _: get_store().aput(("a" * 10_240,), "key", {}),
    "put long key": lambda _: get_store().aput(("a",), "k" * 30_720, {}),
    "filter": lambda _: get_store().asearch(("a",), filter={f"k{n}": n for n in range(5000)}),
    "post": lambda value: get_client().threads.create(metadata={"value": value}),
}


async def act(state):
    value = VALUES[state.get("to", "nothing")]()
    if state["do"] == "return":
        return {"result": value}
    if state["do"] in DEEDS:
        DEEDS[state["do"]](value)
    else:
        await ASYNC_DEEDS[state["do"]](value)
    return {}


async def answer(state):
    return {"messages": [AIMessage("Hi")]}


excess = StateGraph(Deed).add_node(act).add_edge(START, "act").compile()
chat = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
