"""Graphs whose runs are exported."""

import asyncio
import operator
from typing import Annotated, TypedDict
from uuid import uuid4

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, after_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt


@tool
def find(api_key: str = ""):
    """Find."""
    return "found"


@tool
def pay():
    """Pay."""
    return f"paid: {interrupt('Pay?')}"


@tool
def crash():
    """Fail."""
    raise RuntimeError("The tool broke.")


@tool
async def hang():
    """Never end."""
    await asyncio.Event().wait()


class Obedient(BaseChatModel):
    """Told "do find+pay find", it calls the first two together, and then the third."""

    todo: dict = {}

    @property
    def _llm_type(self):
        return "obedient"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        last = messages[-1]
        if last.type == "tool":
            stages, text = self.todo[last.tool_call_id], f"Done: {last.text}"
        else:
            stages, text = last.text.split()[1:] * last.text.startswith("do "), f"Re: {last.text}"
        names = stages[0].split("+") if stages else []
        calls = [{"name": x, "args": _ARGUMENTS.get(x, {}), "id": uuid4().hex} for x in names]
        self.todo.update({call["id"]: stages[1:] for call in calls})
        reply = AIMessage("" if calls else text, tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


_ARGUMENTS = {
    "find": {"api_key": "never-shown"},
    "task": {"description": "do find", "subagent_type": "general-purpose"},
}
TOOLS = [find, pay, crash, hang]


def agent(*middleware):
    return create_agent(Obedient(), TOOLS, middleware=middleware)


def of_one_node(state, node):
    return StateGraph(state).add_node("only", node).set_entry_point("only").compile()


@after_agent
def censor(state, runtime):
    return {"messages": [RemoveMessage(id=state["messages"][-1].id)]}


class Sum(TypedDict):
    total: Annotated[int, operator.add]


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


class Replaced(TypedDict):
    messages: list


_OK = {"role": "assistant", "content": "OK"}
_SUMMARY = SummarizationMiddleware(Obedient(), trigger=("messages", 5), keep=("messages", 2))
GRAPHS = {
    "agent": agent(),
    "nested": of_one_node(MessagesState, agent()),
    "deep": create_deep_agent(Obedient(), TOOLS),
    "summarising": agent(_SUMMARY),
    "censored": agent(censor),
    "appending": of_one_node(Appended, lambda _: {"messages": [_OK]}),
    "replacing": of_one_node(Replaced, lambda x: {"messages": [*x["messages"], _OK]}),
    "sum": of_one_node(Sum, lambda _: {"total": 1}),
}
