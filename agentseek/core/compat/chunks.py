"""Hearing the chunks of a model whose caller asks for events, with `stream_events(version="v3")`.

Callbacks then get only the events. Those hold the usage back until the reply's end, and then have
the cached and reasoning tokens of the last chunk alone.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import wraps
from typing import Any
from uuid import UUID

from langchain_core.language_models import chat_models

Listener = Callable[[Any], None]


def follow_chunks(listener_of: Callable[[UUID], Listener | None]) -> None:
    """Call it once. `listener_of` gets a model call's id. With no listener, it works as ever."""
    for name, passing_on in (("chunks_to_events", _pass_on), ("achunks_to_events", _apass_on)):
        if convert := getattr(chat_models, name, None):
            setattr(chat_models, name, _following(convert, passing_on, listener_of))


def _following(
    convert: Callable[..., Any],
    passing_on: Callable[[Any, Listener], Any],
    listener_of: Callable[[UUID], Listener | None],
) -> Callable[..., Any]:
    @wraps(convert)
    def following(chunks: Any, *args: Any, **kwargs: Any) -> Any:
        call_id = _call_id(kwargs.get("message_id"))
        listener = listener_of(call_id) if call_id else None
        return convert(passing_on(chunks, listener) if listener else chunks, *args, **kwargs)

    return following


def _call_id(message_id: object) -> UUID | None:
    """LangChain's id for a reply ends with the id of its call."""
    try:
        return UUID(str(message_id)[-36:])
    except ValueError:
        return None


def _pass_on(chunks: Iterator[Any], listener: Listener) -> Iterator[Any]:
    for chunk in chunks:
        listener(chunk)
        yield chunk


async def _apass_on(chunks: AsyncIterator[Any], listener: Listener) -> AsyncIterator[Any]:
    async for chunk in chunks:
        listener(chunk)
        yield chunk
