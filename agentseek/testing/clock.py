"""Moving the server's clock, so that a test need not wait for a deadline."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.db.models import Min

from agentseek.core import clock
from agentseek.testing.queue import run_queued
from runs.models import Run
from runs.waits.models import Wait


class Clock:
    def now(self) -> datetime:
        return clock.now()

    def advance(self, length: timedelta) -> list[Run]:
        """Let this much time pass, and execute what comes due, each thing at its own time.

        Returns the runs, as `run_queued` does.
        """
        if length < timedelta(0):
            raise ValueError("The clock moves only forwards.")
        executed, end = run_queued(), clock.now() + length
        while (due := _next_due()) and due <= end:
            clock.move_to(due)
            executed += run_queued()
        clock.move_to(end)
        return executed + run_queued()


@contextmanager
def moving_clock() -> Iterator[Clock]:
    """After the block the server has the true time again. The project's own clocks never move."""
    try:
        yield Clock()
    finally:
        clock.move_to(None)


def _next_due() -> datetime | None:
    now = clock.now()
    waits = Wait.objects.aggregate(first=Min("check_at"))
    runs = Run.objects.active().filter(run_at__gt=now).aggregate(first=Min("run_at"))
    return min(filter(None, (waits["first"], runs["first"])), default=None)
