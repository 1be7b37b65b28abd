"""Graphs that fail, ask and stream on cue. A cue is a file in the project's folder."""

import asyncio
import operator
from pathlib import Path
from typing import Annotated

from langchain_core.language_models.chat_models import BaseChatModel, agenerate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, Send, interrupt
from typing_extensions import TypedDict


def is_cued(name):
    return (Path(__file__).parent / f"{name}.cue").exists()


class Report(TypedDict, total=False):
    topic: str
    sources: list[str]
    status: str
    log: Annotated[list[str], operator.add]
    seen: dict


class Research(TypedDict, total=False):
    topic: str
    sources: list[str]


def search(state):
    return {"sources": [f"{state['topic']}: {kind}" for kind in ("filings", "forum", "survey")]}


def rank(state):
    return {"sources": [source for source in state["sources"] if "forum" not in source]}


def plan(state):
    return {"status": "planned", "log": ["planned"]}


def publish(state, config):
    if is_cued(state["topic"]):
        raise ConnectionError("The publishing service answered 503 Service Unavailable")
    seen = {name: config["configurable"].get(name) for name in ("tone", "langgraph_auth_user_id")}
    return {"status": f"published {state['topic']}", "log": ["published"], "seen": seen}


research = StateGraph(Research).add_sequence([search, rank]).add_edge(START, "search").compile()
report = StateGraph(Report).add_sequence([plan, ("research", research), publish])
report.add_edge(START, "plan").add_edge("publish", END)


class Survey(TypedDict):
    answers: Annotated[list, operator.add]


def ask(state, config):
    answers = [interrupt({"question": "Ship it?"}), interrupt({"question": "Tell everyone?"})]
    return {"answers": [*answers, config["configurable"].get("tone")]}


survey = StateGraph(Survey).add_node(ask).add_edge(START, "ask")


class Tally(TypedDict):
    marks: Annotated[list, DeltaChannel(lambda marks, writes: sum(writes, marks))]


tally = StateGraph(Tally).add_node("mark", lambda given: {"marks": [given["name"]]})
tally.add_conditional_edges(START, lambda _: [Send("mark", {"name": x}) for x in "ab"], ["mark"])


class Hesitant(BaseChatModel):
    """Stops in the middle of its reply until it is cued to go on, or to fail once."""

    @property
    def _llm_type(self):
        return "hesitant"

    def _generate(self, *args, **kwargs):
        raise NotImplementedError

    async def _agenerate(self, messages, *args, **kwargs):
        return await agenerate_from_stream(self._astream(messages))

    async def _astream(self, messages, *args, **kwargs):
        cue = messages[-1].text
        has_failed = is_cued(f"{cue}-fault")
        for token in (
            "Another " if has_failed else "The first ",
            "half, ",
            None,
            "and the second.",
        ):
            while token is None and not is_cued(cue):
                if not has_failed and is_cued(f"{cue}-fault"):
                    raise ConnectionError("The provider hung up")
                await asyncio.sleep(0.05)
            yield ChatGenerationChunk(message=AIMessageChunk(content=token or ""))


async def talk(state):
    return {"messages": [await Hesitant().ainvoke(state["messages"])]}


talker = StateGraph(MessagesState).add_edge(START, "talk")
talker.add_node(talk, retry_policy=RetryPolicy(initial_interval=0, jitter=False))


def unbuildable(config):
    if not is_cued(config["configurable"].get("cue")):
        raise RuntimeError("The factory is out of order")
    return report.compile()
