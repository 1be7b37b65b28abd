"""Agents as people write them, each with the reply that its user should get."""

import asyncio
import json
import operator
import re
from collections.abc import Callable
from typing import Annotated, NamedTuple, TypedDict
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    LLMToolSelectorMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    after_agent,
    after_model,
    wrap_model_call,
)
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    RemoveMessage,
    convert_to_messages,
)
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy, interrupt
from pydantic import BaseModel

DRAFT, SAFE, HOURS = "Write to ann@example.com today.", "Please use the form.", "We open at nine."
AGAIN = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)
# The last message of each prompt that a model has streamed its answer to.
streamed_for = []
_tried = set()


class Scripted(BaseChatModel):
    script: Callable

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, *args, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        said = self.script(messages)
        said = AIMessage(said) if isinstance(said, str) else said
        return ChatResult(generations=[ChatGeneration(message=said)])

    async def _astream(self, messages, *args, **kwargs):
        streamed_for.append(messages[-1].text)
        said = self._generate(messages).generations[0].message
        for word in re.findall(r"\S+\s*", said.text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        calls = [
            {"name": x["name"], "id": x["id"], "args": json.dumps(x["args"]), "index": n}
            for n, x in enumerate(said.tool_calls)
        ]
        last = AIMessageChunk("", tool_call_chunks=calls, response_metadata=said.response_metadata)
        yield ChatGenerationChunk(message=last)


def says(text):
    return Scripted(script=lambda messages: text)


def calling(name, text="", **args):
    return AIMessage(text, tool_calls=[{"name": name, "args": args, "id": uuid4().hex}])


def uses(name, then="Done.", first=""):
    return Scripted(script=lambda said: then if said[-1].type == "tool" else calling(name, first))


def chain(*nodes, state=MessagesState, **options):
    """The nodes are named n0, n1 and so on."""
    builder, last = StateGraph(state), START
    for number, node in enumerate(nodes):
        builder.add_node(f"n{number}", node, **options).add_edge(last, last := f"n{number}")
    return builder.compile()


def returns(*messages):
    return lambda state: {"messages": list(messages)}


def asks(model):
    async def node(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    return node


def is_first_try(messages):
    """A test sends a text of its own each time."""
    text = [x.text for x in messages if x.type == "human"][-1]
    is_first = text not in _tried
    _tried.add(text)
    return is_first


@tool
def search():
    """Search."""
    return "Private notes."


@tool(return_direct=True)
def hours():
    """Say when the shop is open."""
    return HOURS


@tool
async def delegate():
    """Ask a subagent."""
    return (await subagent.ainvoke({"messages": ["Go."]}))["messages"][-1].text


def rewrite(state, runtime):
    return {"messages": [AIMessage(SAFE, id=state["messages"][-1].id)]}


def remove(state, runtime):
    return {"messages": [RemoveMessage(state["messages"][-1].id)]}


def remove_the_turn(state, runtime):
    return {"messages": [RemoveMessage(x.id) for x in state["messages"][-2:]]}


def replace(state, runtime):
    return {"messages": [RemoveMessage(state["messages"][-1].id), AIMessage(SAFE)]}


def overrule(state, runtime):
    return {"messages": [AIMessage(SAFE)]}


def sign(state, runtime):
    last = state["messages"][-1]
    return {"messages": [AIMessage(f"{last.text} Yours, Bot.", id=last.id)]}


async def judge(state, runtime):
    await says("Verdict: harmless.").ainvoke(state["messages"])


@wrap_model_call
async def swap(request, handler):
    await handler(request)
    return AIMessage(SAFE)


class Untagged(AgentMiddleware):
    """It calls a model as the middleware of an older LangChain does, without `nostream`."""

    async def awrap_model_call(self, request, handler):
        await says("Inner words.").ainvoke("", {"metadata": {"lc_internal_call": "1"}})
        return await handler(request)


class Price(BaseModel):
    euros: int


class Plain(TypedDict):
    messages: Annotated[list, operator.add]


def guarded(*middleware, model=None):
    return create_agent(model or says(DRAFT), [search], middleware=middleware)


def searches_twice(messages):
    if messages[-1].type != "tool":
        return calling("search", "First look.")
    return calling("search", "Second look.") if messages[-2].text == "First look." else "Done."


async def checked(state):
    said = await says("A lot." if is_first_try(state["messages"]) else "12 euros.").ainvoke("")
    if "euros" not in said.text:
        raise ValueError("No price.")
    return {"messages": [said]}


def fails_once(messages):
    if messages[-1].type != "tool":
        return calling("search")
    if is_first_try(messages):
        raise ValueError("Overloaded.")
    return "Done."


def function(shape):
    @entrypoint()
    async def chat(given: dict):
        history = convert_to_messages(given["messages"])
        return shape(history, await says(HOURS).ainvoke(history))

    return chat


async def confirm(state):
    interrupt("Send it?")


async def draft_and_confirm(state):
    said = await says(HOURS).ainvoke("")
    interrupt("Send it?")
    return {"messages": [said]}


async def confirm_later(state):
    await asyncio.sleep(0.05)
    interrupt("Send it?")


def drop_if_rude(state):
    if state["messages"][-1].text == "rude":
        return {"messages": [RemoveMessage(state["messages"][-1].id)]}
    return {"messages": [AIMessage("Hello.")]}


def stopping(messages):
    """Its reason for stopping is the JSON that it is sent."""
    return AIMessage("Cut", response_metadata=json.loads(messages[-1].text))


subagent = create_agent(says("Inner words."))
direct = create_agent(uses("hours"), [hours])
to_the_end = StateGraph(MessagesState).add_node("model", asks(uses("search")))
to_the_end.add_node("tools", ToolNode([search])).add_edge(START, "model")
to_the_end.add_edge("model", "tools").add_edge("tools", END)
side_by_side = StateGraph(MessagesState).add_node("say", asks(says(HOURS))).add_node(confirm_later)
side_by_side.add_edge(START, "say").add_edge(START, "confirm_later")
summarizer = SummarizationMiddleware(
    says("Inner words."), trigger=("messages", 4), keep=("messages", 2)
)
selector = LLMToolSelectorMiddleware(
    model=Scripted(script=lambda _: calling("ToolSelectionResponse", "Inner.", tools=["search"]))
)
blocks = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": HOURS}]


class Case(NamedTuple):
    graph: object
    reply: str
    # What OpenAI's stream shows before the reply.
    before: str = ""
    # What it shows before it fails.
    taken_back: str = ""


CASES = {
    "rewritten": Case(guarded(after_model(rewrite)), SAFE, taken_back=DRAFT),
    "rewritten_last": Case(guarded(after_agent(rewrite)), SAFE, taken_back=DRAFT),
    "swapped": Case(guarded(swap), SAFE, taken_back=DRAFT),
    "replaced": Case(guarded(after_agent(replace)), SAFE, taken_back=DRAFT),
    "removed": Case(guarded(after_agent(remove)), "", taken_back=DRAFT),
    "turn_removed": Case(guarded(after_agent(remove_the_turn)), "", taken_back=DRAFT),
    "removed_after_a_tool": Case(
        guarded(after_agent(remove), model=uses("search", DRAFT, "Looking.")),
        "",
        taken_back=f"Looking.\n\n{DRAFT}",
    ),
    "call_blocked": Case(
        guarded(after_model(replace), model=uses("search", first=DRAFT)), SAFE, taken_back=DRAFT
    ),
    "overruled": Case(guarded(after_agent(overrule)), SAFE, before=f"{DRAFT}\n\n"),
    "signed": Case(guarded(after_model(sign)), f"{DRAFT} Yours, Bot."),
    "judged": Case(guarded(after_model(judge)), DRAFT),
    "redacted": Case(
        guarded(PIIMiddleware("email", apply_to_output=True)), "Write to [REDACTED_EMAIL] today."
    ),
    "summarized": Case(
        guarded(summarizer, model=Scripted(script=searches_twice)),
        "Done.",
        before="First look.\n\nSecond look.\n\n",
    ),
    "selected": Case(guarded(selector, Untagged(), model=uses("search")), "Done."),
    "delegated": Case(create_agent(uses("delegate"), [delegate]), "Done."),
    "direct": Case(direct, HOURS),
    "direct_as_node": Case(chain(direct), HOURS),
    "direct_from_factory": Case(lambda config: direct, HOURS),
    "tools_to_the_end": Case(to_the_end.compile(), "Private notes."),
    "tool_strategy": Case(
        create_agent(
            Scripted(script=lambda _: calling("Price", euros=12)),
            response_format=ToolStrategy(Price),
        ),
        '{"euros":12}',
    ),
    "provider_strategy": Case(
        create_agent(says('{"euros": 12}'), response_format=ProviderStrategy(Price)),
        '{"euros": 12}',
    ),
    "guarded_as_node": Case(chain(guarded(after_model(rewrite))), SAFE),
    "retried_as_node": Case(
        chain(guarded(model=Scripted(script=fails_once)), retry_policy=AGAIN), "Done."
    ),
    "retried_check": Case(chain(checked, retry_policy=AGAIN), "12 euros.", taken_back="A lot."),
    "silent": Case(chain(returns()), ""),
    "blocks": Case(chain(returns(("ai", blocks), ("system", "A note."))), HOURS),
    "pair": Case(chain(returns(("assistant", HOURS)), state=Plain), HOURS),
    "dict": Case(chain(returns({"role": "assistant", "content": blocks}), state=Plain), HOURS),
    "silent_without_ids": Case(chain(returns(), state=Plain), ""),
    "function_text": Case(function(lambda history, said: said.text), HOURS),
    "function_message": Case(function(lambda history, said: said), HOURS),
    "function_pair": Case(function(lambda history, said: ("ai", said.text)), HOURS),
    "function_list": Case(function(lambda history, said: [*history, said]), HOURS),
    "function_chat": Case(function(lambda history, said: {"messages": [*history, said]}), HOURS),
    "function_field": Case(function(lambda history, said: {"answer": said.text}), HOURS),
}
GRAPHS = {name: case.graph for name, case in CASES.items()} | {
    "confirms": chain(asks(says(HOURS)), confirm),
    "confirms_as_node": chain(asks(says(HOURS)), chain(confirm)),
    "confirms_in_one_node": chain(draft_and_confirm),
    "confirms_side_by_side": side_by_side.compile(),
    "confirms_without_ids": chain(returns(("assistant", HOURS)), confirm, state=Plain),
    "drops": chain(drop_if_rude),
    "stops": create_agent(Scripted(script=stopping)),
    "reviewed": chain(returns(("ai", "Welcome.")), asks(says(HOURS)), asks(says("Verdict: good."))),
    "function_data": function(lambda history, said: {"answer": said.text, "sources": 2}),
}
