"""Calls that are stopped, or break off."""

import asyncio
import threading

import pytest
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic import Field

from tests.runs.tracing.support import Model, graph_of, tokens, usage
from tests.runs.tracing.ways import STREAMED_WAYS, WAYS, calls_of, ended, start
from tests.support.services import eventually

# About 1,000 and 100 tokens.
PROMPT, WORDS = "word " * 800, "word " * 80
REPORTING = [("One", tokens(5000, 1)), (" two", tokens(0, 1)), (" three", tokens(0, 1))]
SILENT = [(WORDS, None), (WORDS, None)]
# Each stream's chunks, and what it counts: the input, the output, and whether they are estimated.
STREAMS = {
    "reporting": (REPORTING, (5000, 3, 0)),
    "silent": (SILENT, (1004, 201, 1)),
    "reporting at first": ([("", tokens(5000, 1)), *SILENT], (5000, 202, 1)),
}


class Stalling(Model):
    """After its chunks it waits until it may go on, and then breaks off unless it has more."""

    chunks: list
    more: list = Field(default_factory=list)
    is_waiting: threading.Event = Field(default_factory=threading.Event)
    may_go_on: threading.Event = Field(default_factory=threading.Event)

    def _stream(self, messages, run_manager=None, **kwargs):
        yield from map(as_chunk, self.chunks)
        self.is_waiting.set()
        self.may_go_on.wait(60)
        if not self.more:
            raise ConnectionError("The stream broke off")
        yield from map(as_chunk, self.more)

    async def _astream(self, messages, run_manager=None, **kwargs):
        for chunk in map(as_chunk, self.chunks):
            # As the providers' own classes do.
            if run_manager:
                await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
            yield chunk
        self.is_waiting.set()
        if not self.may_go_on.is_set():
            await asyncio.Event().wait()
        raise ConnectionError("The stream broke off")


def as_chunk(said):
    return ChatGenerationChunk(message=AIMessageChunk(said[0], usage_metadata=said[1]))


def asking(model, how):
    def plain(state):
        model.invoke(PROMPT)

    async def awaited(state):
        await model.ainvoke(PROMPT)

    def plain_stream(state):
        list(model.stream(PROMPT))

    async def awaited_stream(state):
        async for _ in model.astream(PROMPT):
            pass

    return graph_of({x.__name__: x for x in (plain, awaited, plain_stream, awaited_stream)}[how])


def counted(spent):
    assert (spent["calls"], spent["unknown_calls"]) == (1, 0)
    return spent["input_tokens"], spent["output_tokens"], spent["estimated_calls"]


def stopped(server, graph_id, model, way):
    ids = start(server, graph_id, way)
    assert model.is_waiting.wait(30)
    server.client().runs.cancel(*ids, wait=True)
    return server.client().runs.get(*ids)


@pytest.mark.parametrize("how", ["awaited", "plain", "awaited_stream", "plain_stream"])
@pytest.mark.parametrize("way", STREAMED_WAYS)
@pytest.mark.parametrize("ending", ["stopped", "broken"])
def test_an_unfinished_call_counts_what_it_had_reported_and_estimates_the_rest(
    serve, how, way, ending
):
    models = {name: Stalling(chunks=chunks) for name, (chunks, _) in STREAMS.items()}
    server = serve(graphs={name: asking(model, how) for name, model in models.items()})

    for name, model in models.items():
        run = stopped(server, name, model, way) if ending == "stopped" else None
        model.may_go_on.set()
        run = run or ended(server, start(server, name, way))

        assert counted(run["usage"]) == STREAMS[name][1]
        [call] = calls_of(server, run)
        assert call["status"] == ("cancelled" if ending == "stopped" else "error")
        assert call["cost_usd"] == run["usage"]["cost_usd"] > 0
        eventually(lambda name=name: usage(server.client(), graph_id=name), [run["usage"]])


@pytest.mark.parametrize("way", STREAMED_WAYS)
def test_a_call_that_a_timeout_ends_counts_what_it_had_reported(serve, way):
    model = Stalling(chunks=REPORTING)

    async def impatient(state):
        async with asyncio.timeout(None) as timeout:
            asked = asyncio.ensure_future(model.ainvoke(PROMPT))
            await asyncio.to_thread(model.is_waiting.wait, 30)
            timeout.reschedule(0)
            await asked

    server = serve(graphs={"agent": graph_of(impatient)})

    run = ended(server, start(server, "agent", way))

    assert (run["status"], counted(run["usage"])) == ("error", (5000, 3, 0))


@pytest.mark.parametrize("way", STREAMED_WAYS)
@pytest.mark.parametrize("chunks", [[], [("", None)]], ids=["nothing", "an empty chunk"])
def test_a_call_that_fails_before_any_output_has_no_tokens(serve, way, chunks):
    model = Stalling(chunks=chunks)
    model.may_go_on.set()
    server = serve(graphs={"agent": asking(model, "awaited")})

    spent = ended(server, start(server, "agent", way))["usage"]

    assert (spent["unknown_calls"], spent["estimated_calls"], spent["input_tokens"]) == (1, 0, 0)


@pytest.mark.parametrize("way", WAYS)
def test_a_call_that_outlives_its_run_replaces_its_estimate_in_the_ledger(serve, way):
    model = Stalling(chunks=SILENT, more=[("The end", tokens(900, 300))])
    server = serve(graphs={"agent": asking(model, "plain_stream")})
    client = server.client()

    stopped(server, "agent", model, way)
    eventually(lambda: usage(client)[0]["estimated_calls"], 1)
    model.may_go_on.set()

    eventually(lambda: counted(usage(client)[0]), (900, 300, 0))
    assert usage(client)[0]["cost_usd"] == 0.000315
    metrics = server.http().get("/metrics").text
    assert 'agentseek_tokens_total{graph_id="agent",type="input"} 1004.0' in metrics
    assert 'agentseek_tokens_total{graph_id="agent",type="output"} 300.0' in metrics


@pytest.mark.parametrize("way", STREAMED_WAYS[1:])
def test_a_model_that_makes_its_own_events_is_estimated_from_them(serve, way):
    class Native(Model):
        async def _astream_chat_model_events(self, messages, **kwargs):
            yield {"event": "message-start", "role": "ai", "id": "1"}
            block = {"type": "text", "text": ""}
            yield {"event": "content-block-start", "index": 0, "content": block}
            delta = {"type": "text-delta", "text": WORDS}
            yield {"event": "content-block-delta", "index": 0, "delta": delta}
            raise ConnectionError("The stream broke off")

    async def listen(state):
        await (await Native().astream_events(PROMPT, version="v3"))

    server = serve(graphs={"agent": graph_of(listen)})

    assert counted(ended(server, start(server, "agent", way))["usage"]) == (1004, 101, 1)
