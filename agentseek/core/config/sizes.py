"""The limit on what is stored in one piece. Reading has none."""

from agentseek.core.config.options import options
from agentseek.core.errors import TooLarge


class TooLargeToStore(TooLarge):
    pass


def check_size(what: str, size: int) -> None:
    if size > (limit := options().max_stored_bytes):
        raise TooLargeToStore(
            f"{what} takes {size:,} bytes, and MAX_STORED_BYTES is {limit:,}."
            " Keep large files outside the state, and put their address in it."
        )
