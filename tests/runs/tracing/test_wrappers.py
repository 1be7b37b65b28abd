"""Models that call other models. A call of the inner one spends 100 tokens in and 20 out."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import ConfigurableField

from tests.runs.tracing.support import Model, graph_of, tokens
from tests.runs.tracing.ways import STREAMED_WAYS, WAYS, ended, start


class Inner(Model):
    """Like some gateways, it gives every reply the same id."""

    # After how many chunks it breaks off.
    lasts: int | None = None

    def _generate(self, messages, **kwargs):
        if self.lasts is not None:
            raise ConnectionError("The provider is down")
        return reply_of(AIMessage("a reply", id="the same", usage_metadata=self.usage))

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        usages = (tokens(100, 5), tokens(0, 15)) if self.usage else (None, None)
        for text, used in list(zip(("a ", "reply"), usages, strict=True))[: self.lasts]:
            yield chunk_of(text, used, id="the same")
        if self.lasts is not None:
            raise ConnectionError("The provider is down")


class Wrapper(Model):
    model: str = "wrapper"
    answer: Callable

    def _generate(self, messages, **kwargs):
        return reply_of(self.answer(messages))

    async def _agenerate(self, messages, **kwargs):
        return reply_of(await asyncio.to_thread(self.answer, messages))


class Relay(Model):
    """It says a word of its own, and then streams the inner model's chunks under a new id."""

    model: str = "relay"
    inner: Model = Inner()
    reports: bool = True

    def _generate(self, messages, **kwargs):
        return reply_of(self.inner.invoke(messages))

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        yield chunk_of("Well, ", None)
        for chunk in self.inner.stream(messages):
            yield chunk_of(chunk.content, chunk.usage_metadata if self.reports else None)


def reply_of(message):
    return ChatResult(generations=[ChatGeneration(message=message)])


def chunk_of(text, used, **more):
    return ChatGenerationChunk(message=AIMessageChunk(text, usage_metadata=used, **more))


def saying(used, *inner):
    def answer(messages):
        replies = [model.invoke(messages) for model in inner]
        return AIMessage(replies[-1].content, usage_metadata=used)

    return Wrapper(answer=answer)


def every_way(model):
    """Four calls, of which any may fail."""

    def plain(state):
        with suppress(ConnectionError):
            model.invoke("hi")
        with suppress(ConnectionError):
            list(model.stream("hi"))

    async def awaited(state):
        with suppress(ConnectionError):
            await model.ainvoke("hi")
        with suppress(ConnectionError):
            [_ async for _ in model.astream("hi")]

    return graph_of(plain, awaited)


def spent_by(server, graph_id, way):
    run = ended(server, start(server, graph_id, way))
    assert run["error"] is None
    return tuple(run["usage"][x] for x in ("input_tokens", "output_tokens", "estimated_calls"))


@pytest.mark.parametrize("way", WAYS)
def test_a_wrapper_counts_exactly_what_was_spent(serve, way):
    once, twice, silent = (400, 80, 0), (800, 160, 0), Inner(usage=None)
    choice = Inner(lasts=0).configurable_alternatives(ConfigurableField("model"), other=Inner())
    cases = {
        "passes the reply on": (Wrapper(answer=Inner().invoke), once),
        "makes a new reply": (saying(tokens(100, 20), Inner()), once),
        "reports nothing": (saying(None, Inner()), once),
        "reports the sum": (saying(tokens(200, 40), Inner(), Inner()), twice),
        "reports the last": (saying(tokens(100, 20), Inner(), Inner()), twice),
        "has tokens of its own": (saying(tokens(100, 7), Inner()), (800, 108, 0)),
        "wraps a wrapper": (saying(tokens(100, 20), saying(tokens(100, 20), Relay())), once),
        "wraps a silent one": (saying(None, silent), (20, 12, 4)),
        "counts for a silent one": (saying(tokens(6, 2), silent), (20, 12, 4)),
        "streams": (Relay(), once),
        "streams and reports nothing": (Relay(reports=False), once),
        "falls back": (Inner(lasts=0).with_fallbacks([Inner()]), once),
        "is configured": (choice.with_config(configurable={"model": "other"}), once),
    }
    server = serve(graphs={name: every_way(model) for name, (model, _) in cases.items()})

    spent = {name: spent_by(server, name, way) for name in cases}

    assert spent == {name: expected for name, (_, expected) in cases.items()}


@pytest.mark.parametrize("way", STREAMED_WAYS)
def test_a_stream_that_breaks_off_inside_a_wrapper_counts_once(serve, way):
    server = serve(graphs={"agent": every_way(Relay(inner=Inner(lasts=1)))})

    assert spent_by(server, "agent", way) == (400, 20, 0)


@pytest.mark.parametrize("way", WAYS)
def test_calls_that_only_overlap_each_count(serve, way):
    async def together(state):
        await asyncio.gather(Inner().ainvoke("hi"), Inner().ainvoke("hi"))

    async def batched(state):
        for model in (Inner(), saying(tokens(100, 20), Inner())):
            await model.agenerate([[HumanMessage("hi")], [HumanMessage("hi")]])

    def in_turns(state):
        list(zip(Inner().stream("hi"), Inner().stream("hi"), strict=True))

    def while_reading(state):
        for chunk in Inner(usage=None).stream("hi"):
            if chunk.text == "reply":
                Relay().invoke("Is it fine so far?")

    nodes = together, batched, in_turns, while_reading
    server = serve(graphs={node.__name__: graph_of(node) for node in nodes})

    assert [spent_by(server, node.__name__, way) for node in nodes] == [
        (200, 40, 0),
        (400, 80, 0),
        (200, 40, 0),
        (105, 23, 1),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_middleware_that_tries_again_counts_each_try_for_what_it_spent(serve, way):
    agents = pytest.importorskip("langchain.agents")
    middleware = pytest.importorskip("langchain.agents.middleware")
    retry = middleware.ModelRetryMiddleware(max_retries=2, initial_delay=0)
    fallback = middleware.ModelFallbackMiddleware(Inner(lasts=0), Inner())
    layers = {"retry": retry, "fallback": fallback}
    broken = Inner(lasts=1)
    server = serve(
        graphs={name: agents.create_agent(broken, middleware=[x]) for name, x in layers.items()}
    )
    # Unless it streams, a try that fails has no output.
    read, written = (0, 0) if way == "values" else (100, 5)

    assert spent_by(server, "retry", way) == (3 * read, 3 * written, 0)
    assert spent_by(server, "fallback", way) == (100 + read, 20 + written, 0)
