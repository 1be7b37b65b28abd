"""Moving the server's clock, so that a test need not wait for a deadline."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.db.models import DateTimeField, F, Min

from agentseek.core import clock
from agentseek.testing.queue import run_queued
from runs.models import Run
from runs.waits.models import KeptEvent, Wait
from threads.models import Thread


class Clock:
    def now(self) -> datetime:
        return clock.now()

    def advance(self, length: timedelta) -> list[Run]:
        """Let this much time pass, and execute what comes due, each thing at its own time.

        Returns the runs, as `run_queued` does.
        """
        if length < timedelta(0):
            raise ValueError("The clock moves only forwards.")
        # Only the jumps count, so that two waits of a day end in two days, however slow the runs.
        executed, left = run_queued(), length
        while (due := _next_due()) and (jump := max(due - clock.now(), timedelta(0))) <= left:
            clock.move_by(jump)
            executed, left = executed + run_queued(), left - jump
        clock.move_by(left)
        return executed + run_queued()


@contextmanager
def moving_clock() -> Iterator[Clock]:
    """After the block the server has the true time again. The project's own clocks never move."""
    try:
        yield Clock()
    finally:
        ahead = clock.put_back()
    # What the block has done then lies in the past, and a wait has as much time left as it had.
    for model in (Thread, Run, Wait, KeptEvent):
        times = [x.name for x in model._meta.fields if isinstance(x, DateTimeField)]
        model._default_manager.update(**{name: F(name) - ahead for name in times})


def _next_due() -> datetime | None:
    now = clock.now()
    waits = Wait.objects.aggregate(first=Min("check_at"))
    runs = Run.objects.active().filter(run_at__gt=now).aggregate(first=Min("run_at"))
    return min(filter(None, (waits["first"], runs["first"])), default=None)
