"""The graphs of the project that the saver's tests serve. It is copied there as graphs.py."""

import base64
import operator
import random
from typing import Annotated

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph import channels
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


class Refund(MessagesState):
    log: Annotated[
        list, channels.DeltaChannel(extend) if hasattr(channels, "DeltaChannel") else operator.add
    ]


def reply(state):
    noise = random.Random(state["messages"][-1].content).randbytes(768)
    used = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    said = AIMessage(base64.b64encode(noise).decode(), usage_metadata=used)
    return {"messages": [GenericFakeChatModel(messages=iter([said])).invoke("Reply")]}


def approve(state):
    if state["messages"][-2].content == "refund":
        return {"messages": [AIMessage(f"{interrupt('Refund?')} and {interrupt('Sure?')}")]}
    return {}


chat = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
desk = StateGraph(MessagesState).add_sequence([reply, approve]).add_edge(START, "reply")
refunds = StateGraph(Refund).add_node("desk", desk.compile()).add_edge(START, "desk")
# Parallel writers, whose order is replayed from each write's task path.
for name in "abcd":
    refunds.add_node(name, lambda _, name=name: {"log": [name]}).add_edge("desk", name)
