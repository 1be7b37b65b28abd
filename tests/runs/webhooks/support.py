"""A graph that can end in every way, and what the tests of webhooks' payloads share."""

import asyncio
from base64 import b64encode
from pathlib import Path

from langgraph.graph import StateGraph
from langgraph.types import interrupt

from runs.models import Run
from tests.runs.tracing.support import Model
from tests.support.services import eventually

LOCAL = {"disable_loopback": False, "require_https": False}
SECRET, OLD_SECRET = (f"whsec_{b64encode(x * 4).decode()}" for x in (b"new key!", b"old key!"))


async def act(state):
    while state.get("until") and not Path(state["until"]).exists():
        await asyncio.sleep(0.02)
    if state.get("thinks"):
        await Model().ainvoke("hi")
    if state.get("fails"):
        raise ValueError("boom")
    answer = interrupt("Refund $40?") if state.get("asks") else None
    await asyncio.sleep(state.get("sleeps", 0))
    return {"answer": answer}


GRAPHS = {"acts": StateGraph(dict).add_node(act).set_entry_point("act").compile()}


def calls_for(receiver, run):
    return [call for call in receiver.calls if call.body["run_id"] == run["run_id"]]


def told(receiver, run):
    """The body of the one call that the receiver gets for the run."""
    eventually(lambda: len(calls_for(receiver, run)), 1)
    return calls_for(receiver, run)[0].body


def questions_in(body):
    return [one["value"] for some in body["interrupts"].values() for one in some]


def until_running(run):
    eventually(lambda: Run.objects.get(pk=run["run_id"]).status, "running")
    return run
