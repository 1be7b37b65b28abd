"""Telling a run's stream that some of the messages in it will never reach the state.

The news goes through LangGraph's own queue, as a part of the mode `messages`, so that it comes
after the tokens that it takes back and before those of the next try.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp


@dataclass(frozen=True)
class Withdrawal:
    """Streamed in the place of a message. `covers` is given a streamed message's metadata."""

    covers: Callable[[dict[str, Any]], bool]


def is_withdrawal(mode: str, data: Any) -> bool:
    return mode == "messages" and isinstance(data[0], Withdrawal)


class _Withdrawer(BaseCallbackHandler):
    """A model's stream that breaks off is withdrawn at once. Middleware may then try again."""

    run_inline = ignore_chain = True

    def __init__(self, stream: Any) -> None:
        self._stream, self._loop = stream, asyncio.get_running_loop()
        self._metadata: dict[UUID, Any] = {}

    def withdraw(self, covers: Callable[[dict[str, Any]], bool]) -> None:
        part: Any = (), "messages", (Withdrawal(covers), {})
        # A sync node may outlive its loop.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._stream, part)

    def on_chat_model_start(self, *_: Any, run_id: UUID, metadata: Any = None, **__: Any) -> None:
        self._metadata[run_id] = metadata

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        self._metadata.pop(run_id, None)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        own = self._metadata.pop(run_id, None)
        if own and isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            # Tokens come with the call's very metadata. The thread protocol's events name the call.
            self.withdraw(lambda about: about is own or about.get("run_id") == str(run_id))


_withdrawer: ContextVar[_Withdrawer | None] = ContextVar("withdrawer", default=None)
register_configure_hook(_withdrawer, inheritable=False)


def withdraw_into(stream: Any) -> None:
    """Call this on the event loop, with the root graph's stream."""
    _withdrawer.set(_Withdrawer(stream) if stream and "messages" in stream.modes else None)


def withdraw_try(namespace: str) -> None:
    """Take back all that the task with this namespace has said so far, also in its subgraphs."""
    if withdrawer := _withdrawer.get():
        withdrawer.withdraw(lambda x: x.get("langgraph_checkpoint_ns", "").startswith(namespace))
