"""What Django knows of signals and transactions, and offers no public way to ask."""

from collections.abc import Callable
from typing import Any

from django.dispatch import Signal

from agentseek.core.compat.parts import required

Receiver = Callable[..., Any]

_live_receivers = required("django", "django.dispatch:Signal._live_receivers")


def receivers_of(signal: Signal, sender: object) -> list[Receiver]:
    """The signal's receivers one by one, in the order in which `send` calls them."""
    synchronous, asynchronous = _live_receivers(signal, sender)
    return [*synchronous, *asynchronous]


def is_in_transaction(connection: Any) -> bool:
    """The transactions that Django's `TestCase` wraps a test in do not count."""
    return any(not block._from_testcase for block in connection.atomic_blocks)
