"""Which customer's key is in use, and waiting for a key without holding up anyone else.

A data key comes from the project's handlers, which may be slow. A database thread, the writer and
an event loop are shared, so there a key that is not at hand raises `KeyNotLoaded`. Whoever asked
for the work then waits for the key, and asks again.
"""

import asyncio
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TypeVar

from agentseek.core.contexts import is_async, setting
from agentseek.core.encryption.errors import HandlerFailed

T = TypeVar("T")

# The data key of this request or run. None stands for the project's own key.
current_customer: ContextVar[bytes | None] = ContextVar("current_customer", default=None)


class _ThisThread(threading.local):
    is_shared = False
    loads: set[Future[None]] | None = None


_this_thread = _ThisThread()


class KeyNotLoaded(HandlerFailed):
    """`loading` ends when the handlers have answered or failed, and never raises."""

    def __init__(self, loading: Future[None]) -> None:
        super().__init__("An encryption key is still being fetched. Try again.")
        self.loading = loading


class KeyNeeds:
    """Takes the customer to a database thread, and brings back the keys that its rows will need."""

    def __init__(self) -> None:
        self._customer = current_customer.get()
        self.loads: set[Future[None]] = set()

    def run(self, work: Callable[[], T]) -> T:
        token, _this_thread.loads = current_customer.set(self._customer), self.loads
        try:
            return work()
        finally:
            _this_thread.loads = None
            current_customer.reset(token)


def for_customer(key_id: bytes | None) -> AbstractContextManager[None]:
    return setting(current_customer, key_id)


def mark_shared_thread() -> None:
    _this_thread.is_shared = True


def may_block() -> bool:
    return not (is_async() or _this_thread.is_shared)


def will_need(loading: Future[None]) -> None:
    if _this_thread.loads is not None:
        _this_thread.loads.add(loading)


async def loaded(loads: Collection[Future[None]]) -> None:
    """If the wait is cancelled the loads go on, since others may be waiting for them too."""
    await asyncio.wait([asyncio.wrap_future(loading) for loading in loads])


async def with_keys(work: Callable[[], T]) -> T:
    """On an event loop: call something that opens sealed values, once their keys are at hand."""
    while True:
        try:
            return work()
        except KeyNotLoaded as missing:
            await loaded([missing.loading])
