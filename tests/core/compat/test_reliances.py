"""What each patch relies on in its library. After an upgrade, a failure here names the change."""

import asyncio
import sys
from collections import deque
from inspect import signature, unwrap
from pkgutil import resolve_name
from typing import Annotated, Any, TypedDict
from unittest.mock import AsyncMock, Mock

import httpx
import psycopg
import pydantic
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_core.tracers import LangChainTracer
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import StateGraph
from langgraph.types import Command, RetryPolicy, interrupt
from langgraph_sdk import get_client
from langsmith import Client, RunTree, traceable, tracing_context

from agentseek.core.compat import chunks
from agentseek.core.compat import psycopg as silence
from agentseek.core.compat.branches import current_branch
from agentseek.core.compat.interrupts import Verdict, current_guard
from agentseek.core.compat.pydantic import standard_typed_dicts
from agentseek.core.compat.sdk import route_cache
from agentseek.core.compat.tasks import Tasks
from agentseek.core.compat.thread_protocol import stream_parts
from agentseek.core.compat.tool_calls import ToolNode, saved_results
from agentseek.core.compat.untracked import keep_counts
from agentseek.core.compat.withdrawals import is_withdrawal
from agentseek.core.fingerprints import likeness
from agentseek.core.halting import Halt, Halted
from agentseek.core.scopes import current_scope
from agentseek.store.cache import install_cache
from runs.tracing.wrappers import _models_on_the_stack
from tests.support.features import needs, needs_sdk_cache, needs_thread_protocol

THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict, total=False):
    count: Annotated[int, UntrackedValue]
    result: Any


def graph_of(node, saver=None, **options):
    builder = StateGraph(State).add_node("node", node, **options)
    return builder.set_entry_point("node").compile(saver)


def follow(save=lambda _: None):
    (tasks := Tasks(Halt(), save)).follow()
    return tasks


async def in_a_node(work):
    """What the coroutine function returns, when a node of a followed graph awaits it."""
    results = []

    async def node(_):
        results.append(await work())

    await graph_of(node, InMemorySaver()).ainvoke({"count": 0}, THREAD, durability="sync")
    return results[0]


def branch():
    return current_branch(current_scope.get()).path


async def async_branch():
    return branch()


@pytest.mark.parametrize("is_sync", [False, True])
async def test_the_runner_calls_a_tasks_proc_once_for_each_try(is_sync):
    scopes = []

    def fails_once(_):
        scopes.append(current_scope.get())
        if len(scopes) == 1:
            raise ConnectionError

    graph = graph_of(fails_once, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    follow()
    graph.invoke({"count": 0}) if is_sync else await graph.ainvoke({"count": 0})

    assert [scope.is_replaced for scope in scopes] == [True, False]
    assert scopes[0].path == scopes[1].path != ()


async def test_a_subgraph_makes_its_loop_in_the_context_of_its_caller():
    scopes = []
    subgraph = graph_of(lambda _: scopes.append(current_scope.get()))

    async def work():
        await subgraph.ainvoke({"count": 0})
        return current_scope.get()

    follow()
    caller = await in_a_node(work)

    assert scopes[0].parent.parent is caller


async def test_a_loops_first_step_makes_a_checkpoint_unless_it_resumes():
    resumed = []

    def asks(_):
        resumed.append(current_scope.get().parent.is_resumed)
        interrupt("Go on?")

    graph = graph_of(graph_of(asks), InMemorySaver())
    follow()
    await graph.ainvoke({"count": 0}, THREAD)
    await graph.ainvoke(Command(resume="yes"), THREAD)

    assert resumed == [False, True]


async def test_a_loop_keeps_its_newest_save_in_put_checkpoint_fut():
    class SlowSaver(InMemorySaver):
        async def aput(self, *args):
            await asyncio.sleep(0.02)
            return await super().aput(*args)

    def is_saved(_):
        place = THREAD["configurable"] | {"checkpoint_id": current_scope.get().root.checkpoint_id}
        return {"result": saver.get_tuple({"configurable": place}) is not None}

    graph = graph_of(is_saved, saver := SlowSaver())
    follow()

    assert (await graph.ainvoke({"count": 0}, THREAD, durability="async"))["result"]


async def test_a_subgraph_without_a_saver_waits_for_the_put_checkpoint_fut_of_its_class():
    subgraph = graph_of(lambda _: {"result": "done"}, saver=False)
    follow()

    assert (await in_a_node(lambda: subgraph.ainvoke({"count": 0})))["result"] == "done"


async def test_interrupt_calls_the_scratchpads_counter_with_the_question_in_its_local_value():
    reviewed = []

    class Guard:
        def review(self, task, index, value, node):
            reviewed.append((index, value))
            return Verdict(False, "own id")

        def is_wait(self, value):
            return False

    follow()
    current_guard.set(Guard())
    output = await graph_of(lambda _: interrupt("Pay?")).ainvoke({"count": 0})

    assert reviewed == [(0, "Pay?")]
    assert output["__interrupt__"][0].id == "own id"


async def test_subgraphs_and_tasks_take_their_numbers_from_the_scratchpads_counters():
    async def calls():
        await graph_of(lambda _: None).ainvoke({"count": 0})
        await task(lambda: None)()

    follow((saved := []).append)
    await in_a_node(lambda: asyncio.gather(calls()))

    counters = [writes[0][1][0].split()[1] for _, _, writes in saved]
    assert counters == ["subgraph_counter", "call_counter"]


@pytest.mark.parametrize(
    "name", ["_loop:PregelLoop.__init__", "_runner:_call", "_runner:_acall_impl"]
)
def test_each_caller_of_those_counters_has_the_calls_input_in_its_local_input(name):
    caller = unwrap(resolve_name(f"langgraph.pregel.{name}"))

    assert {"subgraph_counter", "call_counter"} & {*caller.__code__.co_names}
    assert "input" in signature(caller).parameters


async def test_a_task_is_numbered_in_the_context_of_the_coroutine_that_calls_it():
    @task
    def place(order):
        return current_scope.get().lasting_path

    async def worker():
        return await place("order 1")

    follow()
    path = await in_a_node(lambda: next(asyncio.as_completed({worker()})))

    assert likeness((("order 1",), {})) in path


async def test_an_untracked_channel_is_asked_for_its_checkpoint_and_never_reads_it():
    graph = graph_of(lambda state: interrupt(state.get("count")), saver := InMemorySaver())
    follow()
    keep_counts("run", 1)
    await graph.ainvoke({"count": 7}, THREAD)

    assert saver.get(THREAD)["channel_values"]["count"]["count"] == 7
    assert "count" not in (await graph.aget_state(THREAD)).values


async def test_a_tools_invoke_and_ainvoke_go_through_run_and_arun_with_the_calls_id():
    @tool
    def plain():
        """Say where it runs."""
        return current_scope.get().path[-1]

    @tool
    async def awaited():
        """Say where it runs."""
        return current_scope.get().path[-1]

    async def work():
        call = {"type": "tool_call", "name": "", "args": {}}
        return plain.invoke(call | {"id": "a"}), await awaited.ainvoke(call | {"id": "b"})

    follow()

    assert [one.content for one in await in_a_node(work)] == ["tool a 0", "tool b 0"]


@needs("langgraph.prebuilt:ToolNode")
async def test_a_tool_nodes_run_one_returns_what_its_middleware_has_made_of_a_call():
    def redact(request, _):
        return ToolMessage("redacted", tool_call_id=request.tool_call["id"])

    async def work():
        node, call = ToolNode([], wrap_tool_call=redact), {"type": "tool_call", "name": "t"}
        node.invoke([call | {"args": {}, "id": "a"}])
        await node.ainvoke([call | {"args": {}, "id": "b"}])
        return saved_results((key, *writes[0]) for _, key, writes in tasks.unsaved())

    tasks = follow()
    results = await in_a_node(work)

    assert {key: x[0][1][0].content for key, x in results.items()} == dict.fromkeys(
        "ab", "redacted"
    )


async def test_a_batch_submits_its_calls_in_order_to_langchains_thread_pool():
    async def work():
        return RunnableLambda(lambda _: branch()).batch(range(3))

    follow()

    assert [path[0].split()[-1] for path in await in_a_node(work)] == ["0", "1", "2"]


async def test_gather_starts_its_coroutines_in_order_through_the_loops_create_task():
    follow()
    paths = await in_a_node(lambda: asyncio.gather(async_branch(), async_branch()))

    assert paths == [("async_branch 0",), ("async_branch 1",)]


async def test_as_completed_has_the_list_of_its_coroutines_in_its_local_fs():
    async def work():
        return {await one for one in asyncio.as_completed([async_branch(), async_branch()])}

    follow()

    assert await in_a_node(work) == {("async_branch at 0 0",), ("async_branch at 1 0",)}


async def test_a_coroutine_that_has_not_started_shows_its_arguments_in_its_frame():
    async def worker(given):
        return current_branch(current_scope.get()).sure_calls

    async def work():
        queue = deque()
        return await asyncio.gather(worker(queue), worker(queue))

    follow()

    assert await in_a_node(work) == [1, 1]


async def test_gather_hands_its_results_to_the_set_result_of_its_own_future():
    async def halts():
        raise Halted

    follow()

    with pytest.raises(Halted):
        await asyncio.gather(halts(), return_exceptions=True)


async def test_every_callback_handler_is_given_the_very_metadata_that_tokens_come_with():
    broken = FakeListChatModel(responses=["ab"], error_on_chunk_number=1)
    model = broken.with_fallbacks([FakeListChatModel(responses=["c"])])
    graph = graph_of(lambda _: {"result": model.invoke("").content})
    follow()
    parts = [x async for x in graph.astream({"count": 0}, stream_mode="messages")]

    (withdrawal,) = [part[0] for part in parts if is_withdrawal("messages", part)]
    assert [token.content for token, about in parts if withdrawal.covers(about)] == ["a"]


@needs_thread_protocol
async def test_pregel_looks_up_its_handler_of_events_by_name_for_each_stream():
    graph = graph_of(lambda _: {"result": FakeListChatModel(responses=["ab"]).invoke("").content})
    follow()
    parts = stream_parts(graph, {"count": 0}, THREAD, {"stream_mode": "messages"})
    events = [part["data"][0] async for part in parts]

    assert [x["delta"]["text"] for x in events if "delta" in x] == ["a", "b"]


@needs_thread_protocol
async def test_a_model_returns_blocks_only_if_should_use_protocol_streaming_says_so():
    async def content():
        model = FakeListChatModel(responses=["ab"])
        graph = graph_of(lambda _: {"result": model.invoke("").content})
        parts = stream_parts(graph, {"count": 0}, THREAD, {"stream_mode": ["messages", "values"]})
        return [part async for part in parts][-1]["data"]["result"]

    assert isinstance(await content(), list)
    follow()
    assert await content() == "ab"


@needs_thread_protocol
@pytest.mark.filterwarnings("ignore:.*beta")
def test_a_model_gives_its_chunks_to_the_converter_with_an_id_that_ends_with_the_calls(monkeypatch):
    heard = {}

    class Starts(BaseCallbackHandler):
        def on_chat_model_start(self, *_, run_id, **__):
            heard[run_id] = []

    monkeypatch.setattr(chunks, "listener_finders", [lambda call_id: heard[call_id].append])
    model = FakeListChatModel(responses=["ab"], callbacks=[Starts()])
    list(model.stream_events("", version="v3"))

    assert [[chunk.text for chunk in some] for some in heard.values()] == [["a", "b"]]


def test_a_model_that_is_streaming_has_itself_in_the_local_self_of_a_frame():

    class Looking(FakeListChatModel):
        def _call(self, *_, **__):
            return " ".join(_models_on_the_stack())

    assert Looking(responses=[]).invoke("").content == "Looking"


def test_langchains_tracer_and_traceable_report_an_error_through_run_tree_patch(monkeypatch):
    def fail(_=None):
        raise ValueError("it broke")

    reported = []
    monkeypatch.setattr(RunTree, "patch", lambda run, **_: reported.append(run.error))
    client = Mock(Client, tracing_queue=None, otel_exporter=None)

    with pytest.raises(ValueError, match="it broke"):
        RunnableLambda(fail).invoke("", {"callbacks": [LangChainTracer(client=client)]})
    with tracing_context(enabled=True), pytest.raises(ValueError, match="it broke"):
        traceable(client=client)(fail)()

    assert ["it broke" in error for error in reported] == [True, True]


def test_get_client_without_a_url_takes_its_transport_from_two_names_of_its_module(monkeypatch):
    module, transport = sys.modules[get_client.__module__], httpx.MockTransport(print)
    monkeypatch.setenv("__LANGGRAPH_DEFER_LOOPBACK_TRANSPORT", "true")
    monkeypatch.setattr(module, "get_asgi_transport", lambda: lambda **_: transport)
    monkeypatch.setattr(module, "_registered_transports", registered := [])

    assert get_client(api_key=None).http.client._transport is transport
    assert registered == [transport]


@needs_sdk_cache
async def test_the_sdks_cache_looks_up_its_backend_by_name_at_each_call():
    route_cache(AsyncMock(), AsyncMock(), AsyncMock(), object)
    from langgraph_sdk import cache

    try:
        await cache.cache_get("key")
        await cache.cache_set("key", 1)
        await cache.swr("key", AsyncMock())

        assert [x.await_count for x in (cache._cache_get, cache._cache_set, cache._api_swr)] == [
            1
        ] * 3
    finally:
        install_cache()


def test_pydantic_refuses_the_standard_typed_dict_only_by_its_flag():
    with standard_typed_dicts():
        schema = pydantic.TypeAdapter(State).json_schema()

    assert schema["properties"].keys() == {"count", "result"}


def test_psycopg_wakes_in_its_connections_wait_during_a_silence(postgres_url, monkeypatch):
    monkeypatch.setattr(silence, "_CHECK_SECONDS", 0.1)
    with psycopg.connect(postgres_url) as connection:
        silence.watch_for_silence(connection, (silences := []).append)
        connection.execute("SELECT pg_sleep(0.5)")

    assert silences
