"""Setting a context variable for the length of a block."""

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
