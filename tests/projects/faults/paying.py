"""Pays an order in our database and at a bank. `benchmarks.payments` makes the two tables."""

import time
from typing import TypedDict

from django.db import connection
from langgraph.graph import StateGraph
from langgraph.types import interrupt

import agentseek


class State(TypedDict, total=False):
    order: int
    payment: int


@agentseek.once
def pay(order):
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO payment (order_id) VALUES (%s) RETURNING id", [order])
        # So that faults strike inside the transaction too, and not only after it.
        time.sleep(0.1)
        return cursor.fetchone()[0]


def checkout(state):
    with connection.cursor() as cursor:
        request = [state["order"], agentseek.idempotency_key()]
        cursor.execute("INSERT INTO bank_request (order_id, key) VALUES (%s, %s)", request)
    payment = pay(state["order"])
    connection.close()
    time.sleep(0.3)
    if state["order"] % 4 == 0:
        interrupt("Send a receipt?")
    return {"payment": payment}


graph = StateGraph(State).add_node(checkout).set_entry_point("checkout").compile()
