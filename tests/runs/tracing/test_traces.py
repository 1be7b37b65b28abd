import asyncio
import json

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.types import interrupt

from runs.tracing import trace as tracing
from runs.tracing.models import TracePage
from tests.runs.tracing.support import (
    HELLO,
    Model,
    ask,
    finished_run,
    graph_of,
    outline,
    trace_of,
    usage,
)
from tests.support.services import eventually


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document("a private page")]


@tool
def summarize(topic: str) -> str:
    """Summarize a topic."""
    return (Model() | StrOutputParser()).invoke(Shelf().invoke(topic)[0].page_content)


def research(state):
    summarize.invoke("a private topic")


def test_a_trace_has_what_ran_however_deep_and_no_plumbing_or_text(serve):
    inner = graph_of(research, name="researcher")
    client = serve(graphs={"agent": graph_of(ask, ("team", inner))}).client()

    run = finished_run(client, "agent")
    trace = trace_of(client, run)

    deep = "node team > subgraph researcher > node research"
    assert outline(trace) == [
        "node ask",
        "node ask > model gpt-4o-mini",
        "node team",
        "node team > subgraph researcher",
        deep,
        f"{deep} > tool summarize",
        f"{deep} > tool summarize > retriever Shelf",
        f"{deep} > tool summarize > model gpt-4o-mini",
    ]
    assert [span["step"] for span in trace["spans"]] == [1, 1, 2, 2, 2, 2, 2, 2]
    assert {span["status"] for span in trace["spans"]} == {"success"}
    assert "private" not in json.dumps(trace)
    assert trace["usage"] == run["usage"] == usage(client)[0]
    assert (run["usage"]["input_tokens"], run["usage"]["cost_usd"]) == (200, 0.000054)
    assert run["created_at"] < run["started_at"] < run["ended_at"]

    client.threads.delete(run["thread_id"])
    assert not TracePage.objects.exists()
    assert usage(client) == [run["usage"]]


def test_the_tasks_of_the_functional_api_are_nodes(serve):
    @task
    async def draft():
        await Model().ainvoke("hi")

    @entrypoint()
    async def write(given):
        await draft()

    client = serve(graphs={"write": write}).client()

    assert outline(trace_of(client, finished_run(client, "write"))) == [
        "node write",
        "node write > node draft",
        "node write > node draft > model gpt-4o-mini",
    ]


def test_a_projects_own_callbacks_and_ours_both_hear_a_call(serve):
    heard = []

    class Listener(BaseCallbackHandler):
        def on_llm_end(self, response, **kwargs):
            heard.append(self)

    of_graph, of_call = Listener(), Listener()

    def apart(state):
        Model().invoke("hi", {"callbacks": [of_call]})

    graph = graph_of(ask, apart).with_config(callbacks=[of_graph])
    client = serve(graphs={"agent": graph}).client()

    trace = trace_of(client, finished_run(client, "agent"))

    assert outline(trace)[2:] == ["node apart", "node apart > model gpt-4o-mini"]
    assert (heard[0], of_call in heard, trace["usage"]["calls"]) == (of_graph, True, 2)


def test_a_span_tells_an_error_from_a_question(serve):
    def fail(state):
        raise ValueError("no \0 such \ud800 thing" + "!" * 9000)

    def pause(state):
        interrupt("Go on?")

    client = serve(graphs={"fails": graph_of(ask, fail), "asks": graph_of(pause)}).client()

    failed = trace_of(client, finished_run(client, "fails"))
    [paused] = trace_of(client, finished_run(client, "asks"))["spans"]

    error = failed["spans"][-1]["error"]
    assert (error["error"], len(error["message"])) == ("ValueError", 500)
    assert failed["usage"]["output_tokens"] == 20
    assert (paused["status"], paused["error"]) == ("interrupted", None)


def test_a_long_run_says_how_many_spans_it_left_out_and_its_usage_stays_exact(serve, monkeypatch):
    async def loop(state):
        for _ in range(50):
            await Model().ainvoke("hi")

    monkeypatch.setattr(tracing, "MAX_SPANS", 40)
    client = serve(graphs={"loop": graph_of(loop)}).client()

    trace = trace_of(client, finished_run(client, "loop"))

    assert (len(trace["spans"]), trace["spans_left_out"]) == (40, 11)
    assert trace["usage"]["input_tokens"] == usage(client)[0]["input_tokens"] == 5000


@pytest.mark.slow
def test_a_node_that_hangs_after_many_quick_ones_shows_as_running(serve, monkeypatch):
    monkeypatch.setattr(tracing.SaveTrace, "linger", 0.05)

    async def hang(state):
        await asyncio.Event().wait()

    graph = graph_of(*((f"quick {n}", lambda state: None) for n in range(15)), hang)
    client = serve(graphs={"agent": graph}).client()
    run = client.runs.create(client.threads.create()["thread_id"], "agent", input=HELLO)

    statuses = ["success"] * 15 + ["running"]
    eventually(lambda: [span["status"] for span in trace_of(client, run)["spans"]], statuses)


def test_with_tracing_off_nothing_is_recorded(serve):
    config = {"agentseek": {"tracing": False}}
    client = serve(config=config, graphs={"agent": graph_of(ask)}).client()

    run = finished_run(client, "agent")

    assert trace_of(client, run) == {"spans": [], "spans_left_out": 0, "usage": None}
    assert (run["status"], run["usage"], usage(client, group_by=["model"])) == ("success", None, [])
