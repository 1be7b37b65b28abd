"""Graphs that fail after a question, and other shapes that real projects have."""

import asyncio
import typing
from typing import Annotated

from flows import Log, chain, one
from langgraph.channels import UntrackedValue
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from typing_extensions import TypedDict


def amount(state):
    return {"log": [int(interrupt("How much?"))]}


def name_and_amount(state):
    return {"log": [interrupt("Who?"), int(interrupt("How much?"))]}


def confirm(state):
    return {"log": [interrupt("Pay?")]}


def pay(state, config):
    if config["configurable"].get("fail"):
        raise ConnectionError("The bank is closed.")
    return {"log": ["paid"]}


def inside(child):
    return StateGraph(Log).add_node("child", child).add_edge(START, "child").compile()


refund = chain(Log, amount).compile()
refund_twice = chain(Log, name_and_amount).compile()
refund_inside = inside(refund)
pay_inside = inside(chain(Log, confirm, pay).compile())


@task
def ask_amount():
    return int(interrupt("How much?"))


@entrypoint()
def refund_task(given):
    return {"log": [ask_amount().result()]}


def handled(config):
    """A factory, since an older LangGraph has no error handlers."""
    failing = pay if config["configurable"].get("fail") else amount
    graph = StateGraph(Log).add_node("work", failing, error_handler=confirm).add_edge(START, "work")
    return inside(graph.compile()) if config["configurable"].get("inside") else graph


class Report(Log):
    file: Annotated[str, UntrackedValue]


def write_report(state):
    return {"file": "report.pdf", "log": ["written"]}


def maybe_ask(state, config):
    return confirm(state) if config["configurable"].get("ask") else {}


untracked = chain(Report, write_report, maybe_ask).compile()


async def call_server(state):
    async def refuse():
        raise PermissionError("The MCP server refused the token.")

    async with asyncio.TaskGroup() as outer:
        outer.create_task(asyncio.sleep(60))
        async with asyncio.TaskGroup() as inner:
            inner.create_task(refuse())


grouped = chain(Log, call_server).compile()


class Address(typing.TypedDict):
    street: str


class Order(typing.TypedDict):
    address: Address
    notes: Annotated[typing.NotRequired[list], lambda old, new: new]


class Shop(typing.TypedDict):
    currency: str


def take_order(state):
    return {}


standard = chain(Order, take_order, context_schema=Shop).compile()


class Given(TypedDict, total=False):
    factory: dict


def observed(config):
    from langgraph.config import get_store

    seen = {**config, "has_store": get_store() is not None}
    config["configurable"]["changed_by_the_factory"] = True

    def tell(state, config):
        return {"factory": seen | {"node_has": sorted(config["configurable"])}}

    if not config["configurable"]["__is_for_execution__"]:
        return chain(Given, one).compile()
    return chain(Given, tell).compile()
