"""Timers that share their moments: waking costs an idle process more than what it then does."""

import time

# The loop's clock counts milliseconds, so a timer may fire just before its beat.
_EARLY = 0.005


def until_next_tick(period: float) -> float:
    """The seconds from now to the next multiple of the period."""
    return period - (time.monotonic() + _EARLY) % period + _EARLY
