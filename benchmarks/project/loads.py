"""Graphs that do next to nothing, so that the server is what gets measured."""

import asyncio
import base64
import os
import pydoc
import random
import re
import time

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, MessagesState, StateGraph
from typing_extensions import TypedDict


class Countdown(TypedDict):
    left: int
    pause: float


class Speech(Countdown, MessagesState):
    pass


class Clock(BaseChatModel):
    """Each token is its number and the time at which it was made."""

    tokens: int
    pause: float
    _llm_type = "clock"

    def _generate(self, *args, **kwargs):
        raise NotImplementedError("it only streams")

    async def _astream(self, *args, **kwargs):
        for number in range(self.tokens):
            await asyncio.sleep(self.pause)
            yield ChatGenerationChunk(message=AIMessageChunk(f"{number}@{time.time()} "))


class Essay(Clock):
    """Each token is an English word."""

    async def _astream(self, *args, **kwargs):
        for word in random.choices(re.findall(r"[a-z]+", pydoc.render_doc(os)), k=self.tokens):
            await asyncio.sleep(self.pause)
            yield ChatGenerationChunk(message=AIMessageChunk(f"{word} "))


async def count_down(state):
    if state["pause"]:
        await asyncio.sleep(state["pause"])
    return {"left": state["left"] - 1}


async def again(state):
    return "node" if state["left"] else END


async def speak(state):
    return {"messages": await Clock(tokens=state["left"], pause=state["pause"]).ainvoke("")}


async def answer(state):
    return {"messages": AIMessage(base64.b64encode(os.urandom(768)).decode())}


async def tick(state):
    for number in range(state["left"]):
        get_stream_writer()(number)
        await asyncio.sleep(0)
    return {"left": 0}


def take_too_much(state):
    taken = b"x" * state["left"]
    raise MemoryError(f"{len(taken)} bytes were not enough")


async def write_at_length(state):
    return {"messages": await Essay(tokens=state["left"], pause=state["pause"]).ainvoke("")}


def around(node, state):
    return StateGraph(state).add_node("node", node).add_edge(START, "node")


loop = around(count_down, Countdown).add_conditional_edges("node", again, ["node", END]).compile()
speaker = around(speak, Speech).compile()
conversation = around(answer, MessagesState).compile()
ticker = around(tick, Countdown).compile()
greedy = around(take_too_much, Countdown).compile()
essayist = around(write_at_length, Speech).compile()
