"""Writing JSON that may be too large to hold in memory."""

from collections.abc import Iterator
from typing import IO, Any

from agentseek.core.encoding import dumps


def write_json(file: IO[bytes], value: Any) -> None:
    """An iterator becomes a list, which is written an item at a time."""
    if isinstance(value, Iterator):
        file.write(b"[")
        for position, item in enumerate(value):
            file.write(b"," * bool(position))
            write_json(file, item)
        file.write(b"]")
    elif isinstance(value, dict) and any(isinstance(x, Iterator) for x in value.values()):
        for position, (key, item) in enumerate(value.items()):
            file.write(b"%b%b:" % (b"," if position else b"{", dumps(key)))
            write_json(file, item)
        file.write(b"}")
    else:
        file.write(dumps(value))
