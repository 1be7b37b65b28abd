"""The time that all processes agree on: the database's.

Whatever one process stores and another compares with the present, such as a run's `run_at`, takes
its time from here. SQLite has no clock but that of the machine, which its processes share.
"""

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db import connections
from django.db.backends.utils import CursorWrapper
from django.utils import timezone

from agentseek.core.config.options import options
from agentseek.core.lifetime import per_runtime


@dataclass
class _Reading:
    # Postgres's time less `time.monotonic()`, which does not jump when the machine's clock is set.
    offset: float | None = None
    taken_at: float = -math.inf
    # How far `agentseek.testing` has moved the clock.
    ahead: timedelta = timedelta(0)


@per_runtime
def _reading() -> _Reading:
    return _Reading()


def now() -> datetime:
    """It makes no query. Until `synchronize` has been called, it is the machine's time."""
    return _true_now() + _reading().ahead


def move_by(length: timedelta) -> None:
    """For a project's tests."""
    _reading().ahead += length


def put_back() -> timedelta:
    """Returns how far the clock had been moved."""
    ahead, _reading().ahead = _reading().ahead, timedelta(0)
    return ahead


def _true_now() -> datetime:
    offset = _reading().offset
    if offset is None:
        return timezone.now()
    return datetime.fromtimestamp(time.monotonic() + offset, UTC)


def synchronize() -> None:
    """Read Postgres's clock, unless that was done in the last five ticks. Synchronous."""
    reading, connection = _reading(), connections[options().database]
    is_recent = time.monotonic() - reading.taken_at < options().tick_seconds * 5
    if connection.vendor != "postgresql" or is_recent:
        return
    with connection.cursor() as cursor:
        # A corrected offset may be off by the whole round trip. Each quicker one narrows that.
        if _correct(reading, cursor):
            for _ in range(4):
                _correct(reading, cursor)


def _correct(reading: _Reading, cursor: CursorWrapper) -> bool:
    """Ask Postgres once. Returns whether this process's time was wrong."""
    asked_at = time.monotonic()
    cursor.execute("SELECT clock_timestamp()")
    told = cursor.fetchone()[0].timestamp()
    answered_at = time.monotonic()
    believed = reading.offset
    if believed is None:
        believed = timezone.now().timestamp() - time.monotonic()
    # Postgres looked at some moment of the round trip. The offset moves only as far as it must to
    # fit that, so a slow answer spoils no better reading.
    offset = min(max(believed, told - answered_at), told - asked_at)
    reading.offset, reading.taken_at = offset, answered_at
    return offset != believed
