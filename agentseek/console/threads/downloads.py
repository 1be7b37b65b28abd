"""A JSON file for the operator that may be too large to hold in memory."""

from collections.abc import AsyncIterator
from tempfile import SpooledTemporaryFile
from typing import Any

from django.http import FileResponse

from agentseek.core.encoding import write_json

_IN_MEMORY_BYTES = 32 * 1024 * 1024


class _Download(FileResponse):
    block_size = 256 * 1024

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # Under ASGI, Django would read the whole file before it sent any.
        for block in self:
            yield block


def json_download(name: str, data: dict[str, Any]) -> FileResponse:
    """Iterators become lists. The file is written before it is sent, so a failure is shown."""
    file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 (the response closes it)
    write_json(file, data)
    file.seek(0)
    return _Download(file, as_attachment=True, filename=name, content_type="application/json")
