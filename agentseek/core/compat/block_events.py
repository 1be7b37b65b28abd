"""The thread protocol's events of a model's reply, with no change to what the graph is given.

When LangGraph streams content blocks, `model.invoke` returns its `content` as a list of blocks,
and code that reads a string there breaks. So in a run, a model streams its chunks as it does for
any other client, and LangGraph's handler makes the events from the chunks.
"""

import types
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import suppress
from functools import partial, wraps
from typing import Any
from uuid import UUID

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGenerationChunk
from langgraph.pregel import main

from agentseek.core.compat.parts import installer, optional, patch
from agentseek.core.scopes import current_scope

# A release without the thread protocol has neither, and never comes here.
_Handler: Any = optional("langgraph.pregel._messages:StreamMessagesHandlerV2") or object
_to_events = optional("langchain_core.language_models._compat_bridge:achunks_to_events")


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
        async for event in _to_events(self._chunks()):
            self._emit(event)

    async def _chunks(self) -> AsyncIterator[ChatGenerationChunk]:
        while (chunk := await _sent()) is not None:
            yield chunk


@types.coroutine
def _sent() -> Generator[None, Any, Any]:
    return (yield)


class _ChunkHandler(_Handler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._replies: dict[UUID, _Reply] = {}

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        is_shown = run_id in self.metadata and current_scope.get() is not None
        if is_shown and isinstance(chunk, ChatGenerationChunk):
            if run_id not in self._replies:
                self._replies[run_id] = _Reply(partial(self.on_stream_event, run_id=run_id))
            self._replies[run_id].add(chunk)

    def on_llm_end(self, response: Any, *, run_id: UUID, **kwargs: Any) -> Any:
        if reply := self._replies.pop(run_id, None):
            reply.end(is_whole=True)
        return super().on_llm_end(response, run_id=run_id, **kwargs)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> Any:
        if reply := self._replies.pop(run_id, None):
            reply.end(is_whole=False)
        return super().on_llm_error(error, run_id=run_id, **kwargs)


@installer
def make_events_from_chunks() -> None:
    """Outside a run, where there is no scope, LangChain and LangGraph work as ever."""
    wants_blocks = BaseChatModel._should_use_protocol_streaming

    @wraps(wants_blocks)
    def only_outside_runs(model: BaseChatModel, **kwargs: Any) -> bool:
        return current_scope.get() is None and wants_blocks(model, **kwargs)

    patch(BaseChatModel, "_should_use_protocol_streaming", only_outside_runs)
    patch(main, "StreamMessagesHandlerV2", _ChunkHandler)
