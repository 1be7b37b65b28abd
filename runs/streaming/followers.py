"""Which processes follow which threads, as a worker has heard it from them."""

import time
from collections.abc import Iterable

# Each process repeats all that it follows this often, so a lost message is soon made up for.
REPEAT_SECONDS = 3
_FORGOTTEN_SECONDS = 4 * REPEAT_SECONDS


class Followers:
    """Threads are given as the bytes of their ids."""

    def __init__(self) -> None:
        self._threads: dict[str, set[bytes]] = {}
        self._heard_at: dict[str, float] = {}
        # The threads about which something was sent in this period, and in the one before.
        self._lately: tuple[set[bytes], set[bytes]] = set(), set()
        self.start_listening()

    @property
    def are_known(self) -> bool:
        """Whether every process has had time to say what it follows."""
        return time.monotonic() - self._listening_since > 2 * REPEAT_SECONDS

    def start_listening(self) -> None:
        self._listening_since = time.monotonic()

    def hear(self, process: str, threads: Iterable[bytes], is_all: bool) -> set[bytes]:
        """Returns the process's new threads whose latest notifications it may have missed."""
        known, named = self._threads.setdefault(process, set()), set(threads)
        missed = {x for x in named - known if any(x in period for period in self._lately)}
        if is_all:
            known.clear()
        known |= named
        self._heard_at[process] = time.monotonic()
        return missed

    def of(self, thread: bytes) -> list[str]:
        self._lately[0].add(thread)
        return [process for process, threads in self._threads.items() if thread in threads]

    def next_period(self) -> None:
        self._lately = set(), self._lately[0]
        for process, heard_at in list(self._heard_at.items()):
            if time.monotonic() - heard_at > _FORGOTTEN_SECONDS:
                del self._threads[process], self._heard_at[process]
