"""The thread protocol's events of a model's reply, with no change to what the graph is given.

When LangGraph streams content blocks, `model.invoke` returns its `content` as a list of blocks,
and code that reads a string there breaks. So in a run, a model streams its chunks as it does for
any other client, and LangGraph's handler makes the events from those.
"""

import types
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any
from uuid import UUID

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGenerationChunk

from agentseek.core.compat.parts import required
from agentseek.core.scopes import current_scope


class _Reply:
    """Gives chunks, as they come, to LangChain's converter, which expects to pull them."""

    def __init__(self, emit: Callable[[Any], None]) -> None:
        self._emit = emit
        self._converter = self._convert()
        self._converter.send(None)

    def add(self, chunk: ChatGenerationChunk) -> None:
        self._converter.send(chunk)

    def end(self, is_whole: bool) -> None:
        if not is_whole:
            self._emit = lambda _: None
        with suppress(StopIteration):
            self._converter.send(None)

    async def _convert(self) -> None:
        async for event in _converter()(self._chunks()):
            self._emit(event)

    async def _chunks(self) -> AsyncIterator[ChatGenerationChunk]:
        while (chunk := await _sent()) is not None:
            yield chunk


@types.coroutine
def _sent() -> Generator[None, Any, Any]:
    return (yield)


@cache
def _converter() -> Callable[..., AsyncIterator[Any]]:
    name = "langchain_core.language_models._compat_bridge:achunks_to_events"
    return required("langchain-core", name)


@cache
def make_events_from_chunks() -> None:
    """Outside a run, where there is no scope, LangChain and LangGraph work as ever."""
    handler = required("langgraph", "langgraph.pregel._messages:StreamMessagesHandlerV2")
    handler.on_llm_new_token = _on_chunk
    handler.on_llm_end = _ending(handler.on_llm_end, is_whole=True)
    handler.on_llm_error = _ending(handler.on_llm_error, is_whole=False)
    name = "langchain_core.language_models:BaseChatModel._should_use_protocol_streaming"
    wants_blocks = required("langchain-core", name)

    @wraps(wants_blocks)
    def only_outside_runs(model: BaseChatModel, **kwargs: Any) -> bool:
        return current_scope.get() is None and wants_blocks(model, **kwargs)

    setattr(BaseChatModel, wants_blocks.__name__, only_outside_runs)


def _replies_of(handler: Any) -> dict[UUID, _Reply]:
    return vars(handler).setdefault("_agentseek_replies", {})


def _on_chunk(handler: Any, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
    is_shown = run_id in handler.metadata and current_scope.get() is not None
    if is_shown and isinstance(chunk, ChatGenerationChunk):
        replies = _replies_of(handler)
        if run_id not in replies:
            replies[run_id] = _Reply(partial(handler.on_stream_event, run_id=run_id))
        replies[run_id].add(chunk)


def _ending(on_end: Callable[..., Any], is_whole: bool) -> Callable[..., Any]:
    @wraps(on_end)
    def ending(handler: Any, result: Any, *, run_id: UUID, **kwargs: Any) -> Any:
        if reply := _replies_of(handler).pop(run_id, None):
            reply.end(is_whole)
        return on_end(handler, result, run_id=run_id, **kwargs)

    return ending
