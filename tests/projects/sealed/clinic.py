"""A chat that puts what it is told wherever a graph can. A word in the message picks the ending."""

from contextlib import suppress
from typing import Annotated

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import tool
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import interrupt

import agentseek

try:
    from langgraph.channels.transcript import TranscriptChannel

    Notes = Annotated[list, TranscriptChannel]
except ImportError:
    Notes = Annotated[list, add_messages]


class State(MessagesState):
    notes: Notes
    record: str
    answer: str


@agentseek.once
def file_report(text):
    return f"filed {text}"


@tool
def look_up(text: str):
    """It always fails."""
    raise LookupError(text)


async def remember(state):
    said = state["messages"][-1].content
    get_stream_writer()({"heard": said})
    await get_store().aput(("visits",), "last", {"said": said})
    with suppress(ImportError):
        from langgraph_sdk.cache import cache_set

        await cache_set("last", said)
    with suppress(LookupError):
        await look_up.ainvoke(said)
    # Long enough to be compressed, and stored apart from its checkpoint.
    return {"record": await file_report(said) + " and so on" * 300, "notes": [("user", said)]}


async def reply(state):
    said = state["messages"][-1].content
    if "fail" in said:
        raise ValueError(said)
    answer = interrupt({"about": said}) if "ask" in said else ""
    if "wait" in said:
        answer = agentseek.ask("Well?", timeout=3600, default=said)
        answer += agentseek.wait_for_event("result")
    model = GenericFakeChatModel(messages=iter([f"You said {said}"]))
    return {"messages": [await model.ainvoke(said)], "answer": answer}


graph = StateGraph(State).add_sequence([remember, reply]).add_edge(START, "remember").compile()
