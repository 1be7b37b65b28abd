"""A graph file works under LangGraph alone, as in a unit test or a notebook."""

import json
import sys

NOTEBOOK = """
import asyncio, json
from django.conf import settings
from langgraph.graph import StateGraph

import agentseek
from agentseek import OnceError, idempotency_key, start_run, user_namespace


@agentseek.once
def double(n):
    return 2 * n


def pay(state):
    keys = [idempotency_key(), idempotency_key(), idempotency_key("a"), idempotency_key("a")]
    return {"n": double(state["n"]), "keys": keys}


async def pay_again(state):
    return state | {"n": await double(state["n"])}


graph = StateGraph(dict).add_sequence([pay, pay_again]).set_entry_point("pay").compile()
results = [asyncio.run(graph.ainvoke({"n": 1})) for _ in range(2)]
print(json.dumps([*results, double(21), len(idempotency_key("a")), settings.configured]))
try:
    start_run("graph")
except Exception as error:
    print(type(error).__name__)
"""


def test_once_and_its_keys_need_no_settings(deploy):
    done = deploy().run([sys.executable, "-c", NOTEBOOK])

    assert done.returncode == 0, done.stdout
    printed, error = done.stdout.splitlines()[-2:]
    first, second, *rest = json.loads(printed)
    assert (first["n"], second["n"], *rest) == (4, 4, 42, 32, False)
    assert first["keys"][2] == first["keys"][3]
    assert len({*first["keys"], *second["keys"]}) == 6
    assert error == "ImproperlyConfigured"
