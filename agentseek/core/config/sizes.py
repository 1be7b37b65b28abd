"""The limits on what is stored in one piece, and on how long a request may stall."""

from agentseek.core.config.options import options
from agentseek.core.errors import TooLarge

STALL_SECONDS = 60
STALLED = f"The request has stalled for {STALL_SECONDS} seconds."


class TooLargeToStore(TooLarge):
    pass


def check_size(what: str, size: int) -> None:
    if size > (limit := options().max_stored_bytes):
        raise TooLargeToStore(
            f"{what} takes {size:,} bytes, and MAX_STORED_BYTES is {limit:,}."
            " Keep large files outside the state, and put their address in it."
        )
