"""What a process makes once for its project, and keeps until its `Runtime` closes.

Each thing is made at its first use, since commands and a host's views have no `Runtime`.
"""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import _lru_cache_wrapper, cache, wraps
from typing import Protocol, TypeVar


class Closeable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T")
C = TypeVar("C", bound=Closeable)

_made = ExitStack()


def per_runtime(make: Callable[..., T]) -> "_lru_cache_wrapper[T]":
    """As `functools.cache`, for a value that depends on the project or on the settings."""

    @cache
    @wraps(make)
    def get(*args: Hashable, **kwargs: Hashable) -> T:
        value = make(*args, **kwargs)
        _made.callback(get.cache_clear)
        return value

    return get


def resource(make: Callable[[], C]) -> Callable[[], C]:
    """As `per_runtime`, for something that must be closed."""

    @wraps(make)
    def opened() -> C:
        _made.callback((thing := make()).close)
        return thing

    return per_runtime(opened)


def close_all() -> None:
    """Close and forget everything, the newest first."""
    _made.close()
