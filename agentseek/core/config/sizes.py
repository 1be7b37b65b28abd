"""The limits on what is stored in one piece, and on how long a request may stall."""

from itertools import islice
from typing import Any

from agentseek.core.config.options import options
from agentseek.core.errors import TooLarge

STALL_SECONDS = 60
STALLED = f"The request has stalled for {STALL_SECONDS} seconds."

# `check_before_encoding` runs at every step, so it looks at only this many parts of a value.
_PARTS_MEASURED = 1000


class TooLargeToStore(TooLarge):
    pass


def check_size(what: str, size: int) -> None:
    if size > (limit := options().max_stored_bytes):
        raise TooLargeToStore(
            f"{what} takes {size:,} bytes, and MAX_STORED_BYTES is {limit:,}."
            " Keep large files outside the state, and put their address in it."
        )


def check_before_encoding(what: str, value: Any) -> None:
    """Refuse a value whose texts and bytes alone are too large. `check_size` must still follow.

    Encoding makes copies, and orjson and ormsgpack abort the process if memory runs out.
    """
    size, parts = 0, [value]
    for part in parts:
        if isinstance(part, (str, bytes)):
            size += len(part)
        elif isinstance(part, dict) or type(part) in (list, tuple):
            # A subclass's own methods may do anything. A chat's newest messages come last.
            inner = dict.values(part) if isinstance(part, dict) else part
            parts += islice(reversed(inner), _PARTS_MEASURED - len(parts))
    check_size(what, size)
