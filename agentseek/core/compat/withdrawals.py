"""Telling a run's stream that some of the messages in it will never reach the state.

The news goes through LangGraph's own queue, as a part of the mode `messages`, so that it comes
after the tokens that it takes back and before those of the next try.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

from langgraph.errors import GraphBubbleUp

from agentseek.core.compat.parts import required

_Handler = required("langgraph", "langgraph.pregel._messages:StreamMessagesHandler")


@dataclass(frozen=True)
class Withdrawal:
    """In the place of a message. `covers` is given a streamed message's metadata."""

    covers: Callable[[dict[str, Any]], bool]


def is_withdrawal(mode: str, data: Any) -> bool:
    return mode == "messages" and isinstance(data[0], Withdrawal)


_send: ContextVar[Callable[[Withdrawal], None] | None] = ContextVar("withdraw", default=None)


def withdraw_into(stream: Any) -> None:
    """On the event loop, with the root graph's stream."""
    loop = asyncio.get_running_loop()

    def send(withdrawal: Withdrawal) -> None:
        # A sync node may outlive its loop.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(stream, ((), "messages", (withdrawal, {})))

    _send.set(send if stream and "messages" in stream.modes else None)


def withdraw_try(namespace: str) -> None:
    """All that the task with this namespace has said so far, also in its subgraphs."""
    if send := _send.get():
        send(
            Withdrawal(lambda about: about.get("langgraph_checkpoint_ns", "").startswith(namespace))
        )


def follow_broken_replies() -> None:
    """A model's stream that breaks off is withdrawn at once. Middleware may then try again."""
    on_error = _Handler.on_llm_error

    @wraps(on_error)
    def following(handler: Any, error: BaseException, *, run_id: Any, **kwargs: Any) -> Any:
        _, own = handler.metadata.get(run_id, (None, None))
        is_failure = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
        result = on_error(handler, error, run_id=run_id, **kwargs)
        if own and is_failure and (send := _send.get()):
            # Tokens come with the call's very metadata. The thread protocol's name the call.
            send(Withdrawal(lambda about: about is own or about.get("run_id") == str(run_id)))
        return result

    _Handler.on_llm_error = following
