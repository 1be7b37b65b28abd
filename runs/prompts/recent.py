"""The messages that were encoded lately.

Each call of a chat is sent nearly all that the last one was. Comparing a message with a copy takes
a tenth of the time of encoding and hashing it again.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

from cachetools import FIFOCache

from checkpoints.message_lists import copy_of, plain_size

_BUDGET_BYTES = 12 * 1024 * 1024
_BYTES_A_MESSAGE = 1000


class Encoded(NamedTuple):
    data: bytes
    digest: bytes


class RecentMessages:
    """A message is found by its id and known by its fields, since a node may change it in place."""

    def __init__(self, encode: Callable[[Any], Encoded]) -> None:
        self._encode, self._lock = encode, threading.Lock()
        # Unlike an LRU cache, this is read without a lock.
        self._known = FIFOCache[str, tuple[dict[str, Any], Encoded, int]](
            _BUDGET_BYTES, itemgetter(2)
        )

    def encoded(self, message: Any) -> Encoded:
        try:
            fields, known, _ = self._known[message.id]
            if fields == message.__dict__ and not message.__pydantic_extra__:
                return known
        except Exception:
            pass
        known = self._encode(message)
        if (size := plain_size(message)) and message.id and not message.__pydantic_extra__:
            size += len(known.data) + _BYTES_A_MESSAGE
            # The cache refuses a value that is larger than its budget.
            with self._lock, suppress(ValueError):
                self._known[message.id] = copy_of(message.__dict__), known, size
        return known
