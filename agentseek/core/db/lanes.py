"""Keeping some of a bridge's operating-system threads free for quick reads.

All work starts in the first lane. Work that turns out to be slow, or to be one write too many, is
started again in a lane for its kind, where it queues without a thread. That happens only before
its first write, so there is nothing to undo.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeVar

T = TypeVar("T")


class Lane(IntEnum):
    """Work moves only to a later lane."""

    FIRST = 0
    SEARCHES = 1
    WRITES = 2
    DELETIONS = 3


# The operating-system threads of each later lane.
WIDTHS = {Lane.SEARCHES: 2, Lane.WRITES: 2, Lane.DELETIONS: 2}
# How many threads of the first lane never write, and so never wait for a lock.
_KEPT_FOR_READS = 2


class Moved(BaseException):
    """No `Exception`, so that the work cannot mistake it for an error of its own."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane


class _ThisThread(threading.local):
    # Set for as long as the work in hand can be started again.
    lanes: "Lanes | None" = None
    lane = Lane.FIRST
    has_place = False


_this_thread = _ThisThread()


class Lanes:
    """The places for writes in one bridge's first lane."""

    def __init__(self, width: int) -> None:
        self._places = threading.Semaphore(width - _KEPT_FOR_READS)
        self._in_line: set[Future[Any]] = set()

    def run(self, lane: Lane, work: Callable[[], T]) -> T:
        _this_thread.lanes, _this_thread.lane, _this_thread.has_place = self, lane, False
        try:
            return work()
        finally:
            _this_thread.lanes = None
            if _this_thread.has_place:
                self._places.release()

    def line_up(self, write: Future[Any]) -> None:
        """Note a write that is in its lane. While any queues there, later ones go behind it."""
        self._in_line.add(write)
        write.add_done_callback(self._in_line.discard)

    def take_place(self) -> bool:
        has_queue = len(self._in_line) > WIDTHS[Lane.WRITES]
        return not has_queue and self._places.acquire(blocking=False)


def move_to(lane: Lane) -> None:
    """Start the work in hand again in this lane. If it cannot be repeated, it goes on here."""
    if _this_thread.lanes and _this_thread.lane < lane:
        raise Moved(lane)


def before_writing() -> None:
    """Once this has returned, the work in hand stays on its operating-system thread."""
    if not (lanes := _this_thread.lanes):
        return
    _this_thread.has_place = _this_thread.lane is Lane.FIRST and lanes.take_place()
    if not _this_thread.has_place:
        move_to(Lane.WRITES)
    _this_thread.lanes = None


@contextmanager
def staying() -> Iterator[None]:
    """For writes that wait for nothing, and do no harm if they are repeated."""
    lanes, _this_thread.lanes = _this_thread.lanes, None
    try:
        yield
    finally:
        _this_thread.lanes = lanes
