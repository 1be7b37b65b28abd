"""A JSON list that may be too large to hold in memory, sent as it is read."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from django.db.models import Model, QuerySet
from django.http import HttpResponse, HttpResponseBase

from agentseek.core.db.bridge import db
from agentseek.core.encoding import dumps
from agentseek.core.http.responses import LiveResponse, page_headers, page_of, reply_page
from agentseek.core.http.schemas import Page

M = TypeVar("M", bound=Model)
# Reads a list's next items, given how many were asked for so far and how many more are wanted.
ReadMore = Callable[[int, int], Awaitable[Sequence[Any]]]

# `_FIRST` items are read at first. After that, their size tells how many more fit.
_FIRST, _MOST, _BYTES_AT_ONCE = 20, 100, 8 * 1024 * 1024


async def reply_list(
    read: ReadMore, limit: int, headers: Mapping[str, str] | None = None, around: bytes = b"[%b]"
) -> HttpResponseBase:
    """The list ends at the limit, or when `read` gives fewer than it was asked for.

    An item that is None is left out. `around` is the JSON that holds the items.
    """

    async def next_piece(offset: int, wanted: int) -> tuple[bytes, int]:
        """The items' JSON, and how many to read next."""
        items = await read(offset, wanted)
        text = dumps([item for item in items if item is not None])[1:-1]
        fitting = min(max(_BYTES_AT_ONCE * wanted // (len(text) + 1), 1), _MOST)
        return text, min(fitting, limit - offset - wanted) if len(items) == wanted else 0

    offset = min(limit, _FIRST)
    # Before the status is sent, so that most failures still get theirs.
    first, wanted = await next_piece(0, offset)
    if not wanted:
        return HttpResponse(around % first, "application/json", headers=headers)

    async def chunks(text: bytes, offset: int, wanted: int) -> AsyncGenerator[bytes]:
        opening, closing = around.split(b"%b")
        has_items = bool(text)
        yield opening + text
        while wanted:
            offset, (text, wanted) = offset + wanted, await next_piece(offset, wanted)
            yield b"," + text if has_items and text else text
            has_items |= bool(text)
        yield closing

    return LiveResponse(chunks(first, offset, wanted), "application/json", headers)


async def reply_rows(rows: QuerySet[M], page: Page, show: Callable[[M], Any]) -> HttpResponseBase:
    """One page of the rows, with the headers that lead to the next."""
    if page.limit <= _FIRST:
        return reply_page([show(row) for row in await db(page_of, rows, page)], page)
    keys = await db(page_of, rows.values_list("pk", flat=True), page)

    async def read(offset: int, wanted: int) -> list[Any]:
        some = keys[offset : offset + wanted]
        found = await db(rows.order_by().in_bulk, some)
        # A row may have been deleted since.
        return [show(found[key]) if key in found else None for key in some]

    return await reply_list(read, min(len(keys), page.limit), page_headers(len(keys), page))
