"""Runs as JSON Lines, for the list's button and for `exportruns`."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Self
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db.models import QuerySet
from django.http import StreamingHttpResponse

from agentseek.console.shared.money import without_amounts
from agentseek.console.shared.redaction import redacted
from runs.datasets.records import Records, as_line
from runs.models import Run

_RUNS_AT_ONCE, _KEY_BYTES = 50, 16
_PIECE_BYTES = 128 * 1024


class Export:
    """The runs are chosen at once, so that no query stays open while a slow client reads."""

    def __init__(self, runs: QuerySet[Run], with_costs: bool, with_comments: bool) -> None:
        self._with_costs, self._with_comments = with_costs, with_comments
        self._keys = SpooledTemporaryFile(1024 * 1024)  # noqa: SIM115 (`close` does it)
        for key in runs.values_list("pk", flat=True).iterator():
            self._keys.write(key.bytes)
        self.chosen = self._keys.tell() // _KEY_BYTES
        self.written = self.with_gaps = 0

    def __iter__(self) -> Iterator[bytes]:
        """Pieces of the file, each of whole lines."""
        piece = bytearray()
        for line in self._lines():
            piece += line
            if len(piece) >= _PIECE_BYTES:
                yield bytes(piece)
                piece.clear()
        yield bytes(piece)

    def close(self) -> None:
        self._keys.close()

    def _lines(self) -> Iterator[bytes]:
        records = Records(redacted)
        self._keys.seek(0)
        for packed in iter(partial(self._keys.read, _RUNS_AT_ONCE * _KEY_BYTES), b""):
            starts = range(0, len(packed), _KEY_BYTES)
            for record in records.of([UUID(bytes=packed[n : n + _KEY_BYTES]) for n in starts]):
                record["error"] = without_amounts(record["error"])
                if record["usage"] and not self._with_costs:
                    del record["usage"]["cost_usd"]
                for score in () if self._with_comments else record["scores"]:
                    del score["comment"], score["made_by"]
                self.written += 1
                self.with_gaps += bool(record["gaps"])
                yield as_line(record)


class Download(StreamingHttpResponse):
    @classmethod
    def of(cls, export: Export, name: str) -> Self:
        headers = {
            "Content-Disposition": f'attachment; filename="{name}"',
            "X-Accel-Buffering": "no",
        }
        return cls(export, content_type="application/jsonl; charset=utf-8", headers=headers)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # Under ASGI, Django would make the whole file before it sent any. Each piece is made on
        # the request's operating-system thread, and so holds up no graph.
        make = sync_to_async(partial(next, iter(self), None))
        try:
            while (piece := await make()) is not None:
                yield piece
        except Exception:
            # Django closes a response, and so the request's connection, only if it was sent.
            await sync_to_async(self.close)()
            raise
