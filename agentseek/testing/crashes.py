"""Losing a worker at the worst moment: a node has done its work, and its output is not saved."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler

from agentseek.core.db.bridge import bridge
from agentseek.core.db.writer import FenceLost, Operation, writer
from runs.lifecycle.fence import Lease
from runs.lifecycle.requeue import requeue_lost
from runs.lifecycle.retry_policy import WORKER_LOST

# The names of the nodes that have yet to crash.
_doomed: list[str] = []


@contextmanager
def crash_once(node: str) -> Iterator[None]:
    """The first time that a node of this name returns, its worker is lost and its run is retried.

    The block fails if that never happened, since the test would then show nothing.
    """
    _doomed.append(node)
    try:
        yield
    finally:
        has_crashed = not _take(node)
    if not has_crashed:
        raise AssertionError(f"No node named {node!r} returned inside `crash_once`.")


def crash_handlers(lease: Lease) -> list[BaseCallbackHandler]:
    return [_Crash(lease)] if _doomed else []


class _Crash(BaseCallbackHandler):
    raise_error = True

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._nodes: dict[UUID, str] = {}

    def on_chain_start(self, *_: Any, run_id: UUID, **about: Any) -> None:
        if any(tag.startswith("graph:step:") for tag in about.get("tags") or ()):
            self._nodes[run_id] = about["name"]

    def on_chain_end(self, *_: Any, run_id: UUID, **about: Any) -> None:
        if self._lease.error is None and _take(self._nodes.pop(run_id, None)):
            # So that every test crashes with the same steps saved.
            writer().write_sync(Operation().behind(self._lease))
            bridge().call(requeue_lost, [self._lease.token], WORKER_LOST)
            self._lease.fail(FenceLost())


def _take(node: Any) -> bool:
    with suppress(ValueError):
        _doomed.remove(node)
        return True
    return False
