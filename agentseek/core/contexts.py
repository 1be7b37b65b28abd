"""The context that code runs in: its context variables, and whether it is on an event loop."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        # An abandoned generator is closed in another context.
        with suppress(ValueError):
            variable.reset(token)


def is_async() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
