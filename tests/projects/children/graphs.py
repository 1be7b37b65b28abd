"""A parent that calls `child` in the way that its input names. Files in the folder steer both."""

import asyncio
import os
import signal
from pathlib import Path
from typing import TypedDict

from asgiref.sync import sync_to_async
from langgraph.graph import START, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk import get_client, get_sync_client

import agentseek

client = get_client()


class State(TypedDict, total=False):
    way: str
    url: str
    n: int
    # The child waits for the file of this name.
    gate: str
    # The parent waits for this one once it has the child's result.
    last_gate: str
    is_deadly: bool
    result: int


async def pass_gate(name):
    if name:
        Path(f"at-{name}").touch()
        while not Path(name).exists():
            await asyncio.sleep(0.01)


async def double(state, config):
    with Path("children").open("a") as journal:
        print(config["configurable"]["run_id"], file=journal)
    if state.get("is_deadly"):
        # By then the parent is waiting, wherever the child has started.
        await asyncio.sleep(0.3)
        os.kill(os.getpid(), signal.SIGKILL)
    await pass_gate(state.get("gate"))
    return {"result": state["n"] * 2}


async def wait(given, client=client):
    return await client.runs.wait(None, "child", input=given, on_disconnect="cancel")


async def stream(given):
    return [part async for part in client.runs.stream(None, "child", input=given)][-1].data


async def create(given):
    thread = await client.threads.create()
    run = await client.runs.create(thread["thread_id"], "child", input=given)
    return run["thread_id"], run["run_id"]


async def join(given):
    return await client.runs.join(*await create(given))


async def join_stream(given):
    return [part async for part in client.runs.join_stream(*await create(given))][-1].data


async def poll(given):
    ids = await create(given)
    while (await client.runs.get(*ids))["status"] != "success":
        await asyncio.sleep(0.05)
    return (await client.threads.get_state(ids[0]))["values"]


async def batch(given):
    runs = await client.runs.create_batch([{"assistant_id": "child", "input": given}] * 2)
    return [await client.runs.join(run["thread_id"], run["run_id"]) for run in runs][-1]


async def several(given):
    return (await asyncio.gather(wait(given), wait(given), join(given)))[-1]


async def remote(given):
    graph = RemoteGraph("child", client=client)
    return await graph.ainvoke(given, {"configurable": {"thread_id": None}})


async def by_url(given):
    return await wait(given, get_client(url=given["url"], api_key=None))


async def sync(given):
    return await asyncio.to_thread(get_sync_client().runs.wait, None, "child", input=given)


async def start_run(given):
    run = await sync_to_async(agentseek.start_run)("child", given)
    return await client.runs.join(str(run.thread_id), str(run.pk))


async def call(state):
    result = (await globals()[state["way"]](state))["result"]
    await pass_gate(state.get("last_gate"))
    return {"result": result}


parent = StateGraph(State).add_node(call).add_edge(START, "call").compile()
child = StateGraph(State).add_node(double).add_edge(START, "double").compile()
