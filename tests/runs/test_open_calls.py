"""Tool calls that were left open get a result when the next input arrives."""

import asyncio
import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import END, MessagesState, StateGraph
from langgraph.types import interrupt

prebuilt = pytest.importorskip("langgraph.prebuilt", exc_type=ImportError)
has_hung = threading.Event()


@tool
async def quick():
    """Succeeds a moment after the others have failed or asked."""
    await asyncio.sleep(0.02)
    return "The real result"


@tool
async def failing():
    """Raises."""
    raise ConnectionError("It is down.")


@tool
async def hanging():
    """Never ends the first time."""
    if not has_hung.is_set():
        await asyncio.sleep(0.1)
        has_hung.set()
        await asyncio.Event().wait()
    return "At last"


@tool
def asking():
    """Is carried out by the user's browser."""
    return interrupt("Where are you?")


def model(state):
    """It calls the tools that the user's message names."""
    last = state["messages"][-1]
    names = last.content.split()[1:] if last.content.startswith("Call ") else []
    calls = [{"name": name, "args": {}, "id": name} for name in names]
    return {"messages": [AIMessage("Calling" if calls else "Done", tool_calls=calls)]}


@pytest.fixture
def chat(serve, database, services_for):
    def chat(**variables):
        has_hung.clear()
        builder = StateGraph(MessagesState).add_node(model).set_entry_point("model")
        builder.add_node("tools", prebuilt.ToolNode([quick, failing, hanging, asking]))
        builder.add_conditional_edges("model", prebuilt.tools_condition, ["tools", END])
        graphs = {"chat": builder.add_edge("tools", "model").compile()}
        client = serve(graphs=graphs, **services_for(database), **variables).client()
        return client, client.threads.create()["thread_id"]

    return chat


def say(client, thread, *messages):
    given = {"messages": list(messages)} if messages else None
    return client.runs.wait(thread, "chat", input=given, raise_error=False)


def outline(values):
    """A result that the server has made up is given as its call's id."""
    return [
        x["tool_call_id"] if x["response_metadata"].get("stopped") else x["content"]
        for x in values["messages"][1:]
    ]


@pytest.mark.parametrize(
    ("other", "variables"),
    [("failing", {}), ("asking", {}), ("hanging", {"RUN_TIMEOUT_SECONDS": 5})],
)
def test_a_finished_tool_keeps_its_result_beside_one_that_did_not_finish(chat, other, variables):
    client, thread = chat(**variables)
    say(client, thread, f"Call quick {other}")

    after = say(client, thread, "Never mind")

    assert outline(after) == ["Calling", "The real result", other, "Never mind", "Done"]


def test_nothing_is_added_for_a_call_that_the_input_answers(chat):
    client, thread = chat()
    say(client, thread, "Call quick asking")

    after = say(client, thread, {"role": "tool", "tool_call_id": "asking", "content": "In Oslo"})

    assert outline(after) == ["Calling", "The real result", "In Oslo", "Done"]


def test_a_run_with_no_input_replaces_what_a_stop_has_added(chat):
    client, thread = chat()
    run = client.runs.create(thread, "chat", input={"messages": ["Call quick hanging"]})
    assert has_hung.wait(30)
    client.runs.cancel(thread, run["run_id"], wait=True)
    stopped = client.threads.get(thread)
    assert stopped["status"] == "idle"
    assert outline(stopped["values"]) == ["Calling", "The real result", "hanging"]

    assert outline(say(client, thread)) == ["Calling", "The real result", "At last", "Done"]


def test_a_run_with_no_input_goes_on_after_a_stop_and_edits(chat):
    client, thread = chat()
    run = client.runs.create(thread, "chat", input={"messages": ["Call hanging"]})
    assert has_hung.wait(30)
    client.runs.cancel(thread, run["run_id"], wait=True)
    _, asking, _ = client.threads.get_state(thread)["values"]["messages"]

    for text in ("Edited", "Edited again"):
        client.threads.update_state(thread, {"messages": [asking | {"content": text}]})
    assert outline(client.threads.get(thread)["values"]) == ["Edited again", "hanging"]

    assert outline(say(client, thread)) == ["Edited again", "At last", "Done"]
