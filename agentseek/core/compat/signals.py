"""A signal's receivers one by one. Django's public methods only call all of them together."""

from collections.abc import Callable
from typing import Any

from django.dispatch import Signal

from agentseek.core.compat.parts import required

Receiver = Callable[..., Any]

_live_receivers = required("django", "django.dispatch:Signal._live_receivers")


def receivers_of(signal: Signal, sender: object) -> list[Receiver]:
    """The signal's receivers, in the order in which `send` calls them."""
    synchronous, asynchronous = _live_receivers(signal, sender)
    return [*synchronous, *asynchronous]
