"""A JSON file for the operator that may be too large to hold in memory."""

from collections.abc import AsyncIterator, Iterable, Mapping
from tempfile import SpooledTemporaryFile
from typing import Any

from django.http import FileResponse

from agentseek.core.json_files import write_json

_IN_MEMORY_BYTES = 32 * 1024 * 1024


class _Download(FileResponse):
    block_size = 256 * 1024

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # Under ASGI, Django would read the whole file before it sent any.
        for block in self:
            yield block


def json_download(
    name: str, start: Mapping[str, Any], lists: Mapping[str, Iterable[Any]]
) -> FileResponse:
    """An object with the keys of both. It is written before it is sent, so a failure is shown."""
    file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 (the response closes it)
    write_json(file, {**start, **{key: iter(items) for key, items in lists.items()}})
    file.seek(0)
    return _Download(file, as_attachment=True, filename=name, content_type="application/json")
