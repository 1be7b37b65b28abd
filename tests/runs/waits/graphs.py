"""Graphs that wait. Each node adds what it was given to the state's `log`."""

import operator
import threading
from datetime import datetime, timedelta
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, interrupt

import agentseek
from agentseek.core.compat.tool_calls import ToolNode
from tests.support.services import eventually

DAY = timedelta(days=1)
# A test clears it to hold the nodes that pass `gated`, and lists the failures that are to come.
gate, reached, failures = threading.Event(), threading.Event(), []
gate.set()


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    given: Any
    note: str


def gated():
    reached.set()
    assert gate.wait(30)
    if failures:
        raise failures.pop()


def asks(state):
    return {"log": [agentseek.ask("Refund?", timeout=DAY, default="no")]}


async def paid(state):
    if state.get("given") == "skip":
        return {"log": ["skipped"]}
    return {"log": [agentseek.wait_for_event("paid", timeout=3 * DAY)]}


def sleeps(state):
    given = state.get("given", 2 * DAY)
    if isinstance(given, str):
        agentseek.sleep(until=datetime.fromisoformat(given))
    else:
        agentseek.sleep(given)
    return {"log": ["slept"]}


def loops(state):
    return {"log": [agentseek.wait_for_event("tick") for _ in range(3)]}


def confirms(state):
    return {"log": [interrupt("Sure?")] if state.get("given") != "skip" else ["skipped"]}


def relays(state):
    """As a `RemoteGraph` raises the interrupt of the graph that it has called."""
    interrupt({"type": "agentseek.sleep", "until": "2020-01-01T00:00:00+00:00"})


def slow(state):
    gated()
    return {"log": ["slow"]}


def pays_then_works(state):
    data = agentseek.wait_for_event("paid", timeout=DAY)
    gated()
    return {"log": [data]}


def asks_then_works(state):
    answer = asks(state)
    gated()
    return answer


def pays_then_confirms(state):
    data = agentseek.wait_for_event("paid")
    gated()
    return {"log": [data, interrupt("Sure?")]}


def in_a_row(*nodes, **options):
    builder = StateGraph(State).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes))).compile(**options)


def side_by_side(*nodes):
    builder = StateGraph(State)
    for node in nodes:
        builder.add_node(node).add_edge(START, node.__name__)
    return builder.compile()


@tool
def first():
    """Wait for one event."""
    return f"first {agentseek.wait_for_event('first')}"


@tool
def second():
    """Wait for another."""
    return f"second {agentseek.wait_for_event('second')}"


turns = []


def asking_tool(name, default):
    def ask():
        # The tools come to their questions in the order that the test has set.
        eventually(lambda: turns[0], name)
        try:
            return f"{name}: {agentseek.ask(name, timeout=DAY, default=default)}"
        finally:
            turns.append(turns.pop(0))

    return tool(name, description="Ask.")(ask)


def calls_both(state):
    calls = [{"name": name, "args": {}, "id": name} for name in ("first", "second")]
    return {"messages": [AIMessage("", tool_calls=calls)]}


# The order in which the two tools below come to their interrupts. One that is left out does not.
turns, _next_turn = [], threading.Semaphore(0)


def in_turn(name, call):
    def run():
        if name not in turns:
            return ""
        assert name == turns[0] or _next_turn.acquire(timeout=30)
        try:
            return str(call())
        finally:
            if name != turns[-1]:
                _next_turn.release()

    return tool(name, description="Wait.")(run)


@tool("first")
def collects():
    """Wait for two payments, with work between them."""
    deposit = agentseek.wait_for_event("paid", timeout=DAY)
    gated()
    return str([deposit, agentseek.wait_for_event("paid", timeout=DAY)])


def delegates(state):
    return in_a_row(pays_then_works).invoke(state)


@task
def awaits(name):
    return agentseek.wait_for_event(name)


@entrypoint()
def functional(_):
    return {"log": [future.result() for future in (awaits("first"), awaits("second"))]}


def calling(*tools):
    # The oldest LangGraph cannot import its own `ToolNode`.
    node = ToolNode(tools) if ToolNode else calls_both
    builder = StateGraph(MessagesState).add_sequence([calls_both, ("tools", node)])
    return builder.add_edge(START, "calls_both").compile()


_policy = RetryPolicy(initial_interval=0.01, jitter=False, retry_on=KeyError)
_retried = StateGraph(State).add_node(pays_then_confirms, retry_policy=_policy)
_inner = in_a_row(slow, sleeps)
_calling = StateGraph(State).add_node("calls", lambda _: _inner.invoke({}), retry_policy=_policy)

GRAPHS = {
    **{x.__name__: in_a_row(x) for x in (asks, paid, sleeps, loops, confirms, pays_then_works)},
    "story": in_a_row(asks, paid, sleeps),
    "nested": in_a_row(("inner", in_a_row(paid, sleeps))),
    "parallel": side_by_side(asks, paid, sleeps),
    "beside_slow": side_by_side(paid, slow),
    "breakpoint": in_a_row(paid, interrupt_before=["paid"]),
    "tools": calling(first, second),
    "tools_in_turn": calling(
        in_turn("first", lambda: [agentseek.wait_for_event("paid") for _ in range(2)]),
        in_turn("second", lambda: interrupt("Sure?")),
    ),
    "collects": calling(collects),
    "delegates": in_a_row(delegates),
    "functional": functional,
    "asking_tools": calling(asking_tool("first", "yes"), asking_tool("second", "no")),
    "asks_then_works": in_a_row(asks_then_works),
    "relays": in_a_row(relays),
    "unsaved": in_a_row(("inner", in_a_row(sleeps, checkpointer=False))),
    "retried_subgraph": _calling.add_edge(START, "calls").compile(),
    "retried": _retried.add_edge(START, "pays_then_confirms").compile(),
}
