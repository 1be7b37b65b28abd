"""Payments, and small graphs that make them."""

import operator
from typing import Annotated, TypedDict
from uuid import uuid4

from django.contrib.auth.models import Group
from langgraph.graph import StateGraph
from langgraph.types import RetryPolicy

import agentseek

AGAIN = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)


class State(TypedDict):
    paid: Annotated[list, operator.add]


@agentseek.once
def pay(order):
    return Group.objects.create(name=f"{order}/{uuid4()}").pk


def payments():
    return sorted(name.partition("/")[0] for name in Group.objects.values_list("name", flat=True))


def around(node, state=State, checkpointer=None, **options):
    builder = StateGraph(state).add_node("node", node, **options).set_entry_point("node")
    return builder.compile(checkpointer=checkpointer)


def failing_once():
    tries = []

    def fail():
        tries.append(1)
        if len(tries) == 1:
            raise ConnectionError("the first try")

    return fail
