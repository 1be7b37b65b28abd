"""What a process makes once for its project, and keeps until its `Runtime` closes.

Each thing is made at its first use, since commands and a host's views have no `Runtime`.
"""

from collections.abc import Callable, Hashable
from contextlib import ExitStack, closing
from functools import _lru_cache_wrapper, cache, wraps
from typing import Any, TypeVar, cast

T = TypeVar("T")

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


def resource(make: Callable[[], T]) -> Callable[[], T]:
    """As `per_runtime`, for something with a `close` method."""

    @wraps(make)
    def opened() -> Any:
        return _made.enter_context(closing(cast(Any, make())))

    return per_runtime(opened)


def close_all() -> None:
    """Close and forget everything, the newest first."""
    _made.close()
