"""Hearing the chunks of a model whose caller asks for events, with `stream_events(version="v3")`.

Callbacks then get only the events, which hold the usage back until the reply's end, and then have
the cached and reasoning tokens of the last chunk alone.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any
from uuid import UUID

from langchain_core.language_models import chat_models

Listener = Callable[[Any], None]

# Each finder is given the id of a model call, and may return a listener for that call's chunks.
listener_finders: list[Callable[[UUID], Listener | None]] = []
follow_chunks = listener_finders.append


def _following(convert: Callable[..., Any], passing_on: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(convert)
    def following(chunks: Any, *args: Any, **kwargs: Any) -> Any:
        with suppress(ValueError):
            # LangChain's id for a reply ends with the id of its call.
            call_id = UUID(str(kwargs.get("message_id"))[-36:])
            for listener in filter(None, [find(call_id) for find in listener_finders]):
                chunks = passing_on(chunks, listener)
        return convert(chunks, *args, **kwargs)

    return following


def _pass_on(chunks: Iterator[Any], listener: Listener) -> Iterator[Any]:
    for chunk in chunks:
        listener(chunk)
        yield chunk


async def _apass_on(chunks: AsyncIterator[Any], listener: Listener) -> AsyncIterator[Any]:
    async for chunk in chunks:
        listener(chunk)
        yield chunk


for _name, _passing_on in (("chunks_to_events", _pass_on), ("achunks_to_events", _apass_on)):
    if _convert := getattr(chat_models, _name, None):
        setattr(chat_models, _name, _following(_convert, _passing_on))
