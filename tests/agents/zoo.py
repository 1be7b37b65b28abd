"""Agents as people write them. Each chats, and given the task it looks an order up and refunds."""

import asyncio
import json
import time
from dataclasses import dataclass
from pathlib import Path

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents import middleware as m
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core._api import suppress_langchain_beta_warning
from langchain_core.decisions import (
    BaseDecisionModel,
    ChoiceAnswer,
    ClassifierResponse,
    NoulAnswer,
)
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import RetryPolicy
from pydantic import BaseModel

from tests.agents.provider import INPUT_TOKENS, TASK, Provider, calling
from tests.agents.world import Outage, world

AGAIN = RetryPolicy(initial_interval=0, jitter=False, retry_on=Outage)
AT_ONCE = {"initial_delay": 0, "jitter": False, "retry_on": (Outage,)}


@dataclass(frozen=True)
class Agent:
    graph: object
    # Its graph may take back a text that a model has streamed.
    withdraws: bool = False
    # It counts within a run, so that going on in a new one gives another result, also alone.
    counts_per_run: bool = False
    returns_direct: bool = False
    summarizes: bool = False
    # All the calls of a message run in one task, which lets the others finish if one fails.
    has_one_tool_node: bool = False
    # It sleeps, waits for events, and asks with a deadline.
    waits: bool = False
    # LangGraph drops a tool's error if another tool of its node has paused first.
    hides_failures: bool = False


@tool
def look_up(order: str):
    """Find an order."""
    world().reach("tool look_up")
    return f"{order} is ann@example.com's"


def paying(name, is_async=False, asks=True, waits=lambda here: "", **options):
    def pay(order: str):
        waited = waits(here := world())
        if asks:
            here.ask()
        here.reach(f"tool {name}: before its effect")
        here.effect(name)
        here.reach(f"tool {name}: after its effect")
        return f"{name} of {order}{waited}"

    async def apay(order: str):
        waited = waits(here := world())
        if asks:
            here.ask()
        await here.areach(f"tool {name}: before its effect")
        if effect := here.effect(name):
            await effect
        await here.areach(f"tool {name}: after its effect")
        return f"{name} of {order}{waited}"

    return tool(name, description="Move money.", **options)(apay if is_async else pay)


def call(name, **arguments):
    return name, arguments or {"order": "A-1"}


TOOLS = [look_up, paying("fee", is_async=True, asks=False), paying("refund")]
PLAN = [[call("look_up"), call("fee")], [call("refund")]]


def chat(*first, **options):
    """A model whose plan begins with these calls, if there are any."""
    return Provider(plan=[list(first), PLAN[1]] if first else PLAN, **options)


def agent(*middleware, model=None, tools=TOOLS, **options):
    return create_agent(model or chat(), tools, middleware=middleware, **options)


class Classifier(BaseDecisionModel):
    model: str = "classifier"

    @property
    def _provider(self):
        return "test"

    def _classify(self, state, questions):
        with calling(world()) as call:
            world().reach("classifier")
            call.input_tokens, call.output_tokens = INPUT_TOKENS, 1
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        answers = {
            "is_risky": NoulAnswer(type="noul", noul=0.1),
            "model_route": ChoiceAnswer(
                type="choice", choice="able", probabilities={"able": 1}, confidence=1
            ),
        }
        asked = {name: answers[name] for name in questions}
        return ClassifierResponse(model=self.model, answers=asked, usage=usage)


def with_each_middleware():
    folder, classifier = str(Path(__file__).parent), Classifier()
    selector = Provider(role="selector", says=json.dumps({"tools": [x.name for x in TOOLS]}))
    choices = {"able": m.ModelChoice(chat(role="able"), "Everything")}
    edit = m.ClearToolUsesEdit(trigger=1, keep=0)
    summary = {"trigger": ("messages", 6), "keep": ("messages", 3)}
    todos = [{"content": "Refund", "status": "pending"}]
    pairs = [
        (m.AutoModeMiddleware(tools=["refund"], classifier=classifier), None),
        (m.ContextEditingMiddleware(edits=[edit]), None),
        (m.FilesystemFileSearchMiddleware(root_path=folder), call("glob_search", pattern="zoo.*")),
        (m.HumanInTheLoopMiddleware({"refund": True}), None),
        (m.LLMToolEmulator(tools=["look_up"], model=Provider(role="actor", says="Found.")), None),
        (m.LLMToolSelectorMiddleware(model=selector), None),
        (m.ModelCallLimitMiddleware(run_limit=2), None),
        (m.ModelFallbackMiddleware(chat(role="spare"), fallback_on=(Outage,)), None),
        (m.ModelRefusalMiddleware(), None),
        (m.ModelRetryMiddleware(**AT_ONCE), None),
        (m.ModelRouterMiddleware(choices=choices, instructions="?", classifier=classifier), None),
        (m.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True), None),
        (m.ProviderToolSearchMiddleware(searchable_tools=["refund"]), None),
        (m.ShellToolMiddleware(folder), call("shell", command="echo found")),
        (m.SummarizationMiddleware(Provider(role="summary", says="So far."), **summary), None),
        (m.TodoListMiddleware(), call("write_todos", todos=todos)),
        (m.ToolCallLimitMiddleware(run_limit=2), None),
        (m.ToolErrorMiddleware(lambda error, _: f"It failed: {error}"), None),
        (m.ToolRetryMiddleware(**AT_ONCE), None),
        (m.ToolSearchMiddleware(searchable_tools=["refund"]), call("tool_search", query="refund")),
    ]
    for middleware, own_call in pairs:
        graph = agent(middleware, model=own_call and chat(own_call, call("fee")))
        is_limit = isinstance(middleware, m.ModelCallLimitMiddleware | m.ToolCallLimitMiddleware)
        summarizes = isinstance(middleware, m.SummarizationMiddleware)
        name = type(middleware).__name__
        yield name, Agent(graph, counts_per_run=is_limit, summarizes=summarizes)


def guarded(change):
    judge = Provider(role="judge", says="Verdict: unsafe.")

    @m.after_agent
    async def guardrail(state, runtime):
        if not (last := state["messages"][-1]).text.startswith("Done"):
            return None
        await judge.ainvoke(last.text)
        return {"messages": [change(last)]}

    return Agent(agent(guardrail), withdraws=True)


def as_node(inner, **options):
    builder = StateGraph(MessagesState).add_node("agent", inner, **options)
    return builder.set_entry_point("agent").compile()


def called_by_a_node(inner):
    """As langgraph-supervisor calls its workers."""

    async def node(state):
        return await inner.ainvoke(state)

    return as_node(node)


def delegating(name, is_async, catches, **options):
    """A tool that has a subagent do the task."""
    own = paying(f"{name}_fee", is_async, asks=not catches, **options)
    inner = agent(model=Provider(role=name, plan=[[call(own.name)]]), tools=[own])
    caught = Exception if catches else ()

    def delay():
        """Of two subagents, the one that begins first is another one in each replay."""
        world().delegated[name] += 1
        return 0.02 * (world().delegated[name] % 2 == {"left": 0, "right": 1}.get(name))

    def delegate(order: str):
        time.sleep(delay())
        try:
            return inner.invoke({"messages": TASK})["messages"][-1].text
        except caught as error:
            return f"The subagent failed: {error!r}"

    async def adelegate(order: str):
        await asyncio.sleep(delay())
        try:
            return (await inner.ainvoke({"messages": TASK}))["messages"][-1].text
        except caught as error:
            return f"The subagent failed: {error!r}"

    return tool(name, description="Delegate.")(adelegate if is_async else delegate)


def with_subagent(*middleware, is_async=False, catches=False):
    tools = [*TOOLS, delegating("clerk", is_async, catches)]
    return agent(*middleware, model=chat(call("clerk"), call("look_up")), tools=tools)


def with_tool_node(model=None, tools=TOOLS, last_tool=None):
    model = model or chat()
    builder = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.set_entry_point("model").add_conditional_edges("model", tools_condition)
    return builder.add_conditional_edges(
        "tools", lambda state: END if state["messages"][-1].name == last_tool else "model"
    ).compile()


def with_two_subagents(is_async):
    tools = [*TOOLS, *(delegating(name, is_async, catches=True) for name in ("left", "right"))]
    return with_tool_node(chat(call("left"), call("right")), tools)


def for_payment(here):
    return f", {here.events('paid')}"


def for_objections(here):
    return f", {here.sleep()}, {here.ask_in_vain()}, {here.events('complaint')}"


def waiting_tools(is_async):
    """The first two are called together."""
    return [
        paying("fee", is_async, asks=False, waits=for_payment),
        paying("clerk_fee", not is_async, asks=False, waits=for_objections),
        paying("refund", is_async, waits=lambda here: f", {here.events('shipped')}"),
    ]


def with_waiting_subagent():
    """It waits beside a tool, and the whole agent is a node that is followed by one that waits."""

    async def follow_up(state):
        if not state["messages"][-1].text.startswith("Done"):
            return None
        (here := world()).sleep()
        await here.areach("node follow_up")
        return {"messages": [AIMessage(f"Shipped {here.events('shipped')}")]}

    clerk = delegating("clerk", is_async=False, catches=False, waits=for_payment)
    tools = [clerk, paying("fee", True, asks=False, waits=for_objections), TOOLS[2]]
    inner = agent(model=chat(call("clerk"), call("fee")), tools=tools)
    builder = StateGraph(MessagesState).add_node("agent", inner)
    builder.add_node(follow_up, retry_policy=AGAIN).add_edge("agent", "follow_up")
    return builder.set_entry_point("agent").compile()


def functional():
    model, tools = chat(), {x.name: x for x in TOOLS}

    @task
    async def think(messages):
        return await model.ainvoke(messages)

    @task
    async def act(asked):
        return await tools[asked["name"]].ainvoke(asked)

    @entrypoint()
    async def run(given: dict, previous=None):
        messages = add_messages((previous or {}).get("messages", []), given["messages"])
        while (reply := await think(messages)).tool_calls:
            results = [act(asked) for asked in reply.tool_calls]
            messages = [*messages, reply, *[await result for result in results]]
        return {"messages": [*messages, reply]}

    return run


def deep():
    own = paying("clerk_fee")
    clerk = {"name": "clerk", "description": "A clerk.", "system_prompt": "Be brief."}
    clerk |= {"model": Provider(role="clerk", plan=[[call(own.name)]]), "tools": [own]}
    model = chat(
        call("task", description=TASK, subagent_type="clerk"),
        call("write_file", file_path="/notes.txt", content="A-1"),
    )
    return create_deep_agent(model, TOOLS, subagents=[clerk])


class Answer(BaseModel):
    text: str


_direct = [*TOOLS[:2], paying("refund", return_direct=True)]
_by_tool = agent(model=chat(answers_by="Answer"), response_format=ToolStrategy(Answer))
_by_provider = agent(model=chat(answers_in_json=True), response_format=ProviderStrategy(Answer))
_waiting = chat(call("fee"), call("clerk_fee"))
_retried = agent(m.ToolRetryMiddleware(**AT_ONCE), model=_waiting, tools=waiting_tools(True))

with suppress_langchain_beta_warning():
    WITH_MIDDLEWARE = dict(with_each_middleware())

AGENTS = WITH_MIDDLEWARE | {
    "rewriting guardrail": guarded(lambda last: AIMessage("I cannot say.", id=last.id)),
    "removing guardrail": guarded(lambda last: RemoveMessage(id=last.id)),
    "overruling guardrail": guarded(lambda last: AIMessage("Ask a human.")),
    "node": Agent(as_node(agent())),
    "retried node": Agent(as_node(agent(), retry_policy=AGAIN)),
    "node with its own memory": Agent(as_node(agent(checkpointer=True))),
    "called by a node": Agent(called_by_a_node(agent())),
    "sync subagent": Agent(with_subagent()),
    "async subagent": Agent(with_subagent(is_async=True)),
    "caught sync subagent": Agent(with_subagent(catches=True)),
    "caught async subagent": Agent(with_subagent(is_async=True, catches=True)),
    "retried subagent": Agent(with_subagent(m.ToolRetryMiddleware(**AT_ONCE), is_async=True)),
    "ToolNode": Agent(with_tool_node(), has_one_tool_node=True),
    "ToolNode that ends": Agent(with_tool_node(last_tool="refund"), returns_direct=True),
    "two sync subagents": Agent(with_two_subagents(is_async=False)),
    "two async subagents": Agent(with_two_subagents(is_async=True)),
    "return_direct": Agent(agent(tools=_direct), returns_direct=True),
    "structured by a tool": Agent(_by_tool),
    "structured by the provider": Agent(_by_provider),
    "functional": Agent(functional()),
    "deepagents": Agent(deep()),
    "retried tools that wait": Agent(_retried, waits=True),
    "ToolNode that waits": Agent(
        with_tool_node(_waiting, waiting_tools(False)), waits=True, hides_failures=True
    ),
    "subagent that waits": Agent(with_waiting_subagent(), waits=True),
}
