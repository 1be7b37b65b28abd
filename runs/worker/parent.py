"""An attempt as a parent: it marks the requests that its graph sends, and hears what it waits for.

This happens in the SDK's client, so it is the same with a URL as without. Another server ignores
the mark, and none of its runs are found here to lend to.
"""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from uuid import UUID

import httpx

from agentseek.core.auth.run_calls import HEADER, RunCall
from agentseek.core.db.bridge import db
from agentseek.core.halting import Halt, Reach
from agentseek.core.http.watching import AfterClose, current_watcher
from runs.lifecycle.cancel import cancel
from runs.lifecycle.children import cancel_awaited_children
from runs.lifecycle.fence import Lease
from runs.limits.budget import Budget, refresh
from runs.models import Run
from runs.worker.call_keys import CallKeys
from runs.worker.lending import Lender, SlotOwner

_ID = r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_THREAD, _RUN = (re.compile(f"/{name}/{_ID}", re.IGNORECASE) for name in ("threads", "runs"))
_ABOUT_RUNS = re.compile(r"/(threads|runs)(/|$)")
_MAKES = re.compile(r"/(threads|commands|runs(/wait|/stream|/batch)?)$")
_WAITS = re.compile(r"/(wait|join|stream|stream/events)$")

current_parent: ContextVar["Parent | None"] = ContextVar("current_parent", default=None)


class Parent:
    """Needs a running event loop to be made. Any operating-system thread may then call it."""

    def __init__(self, lease: Lease, halt: Halt, budget: Budget, slots: SlotOwner | None) -> None:
        self._run, self._halt, self._budget = lease.run, halt, budget
        self._keys, self._lender = CallKeys(), Lender(lease, slots)
        self._loop = asyncio.get_running_loop()
        self._has_waited = False

    def begin(self) -> None:
        """Call this in the asyncio task that is about to run the graph."""
        current_parent.set(self)
        current_watcher.set(self)

    async def read_usage(self) -> None:
        """Before the run's ending, whose hooks show its total."""
        if self._budget.has_relatives:
            rows = Run.objects.filter(pk=self._run.pk).values_list("children_usage", flat=True)
            self._run.children_usage = await db(rows.first)

    async def end(self) -> None:
        """Once the attempt's last write has been committed."""
        self._lender.close()
        if self._has_waited:
            await db(cancel_awaited_children, self._run.pk)

    def call(self, *asked: object) -> RunCall:
        """For a call that starts a run or makes a thread. `asked` is JSON."""
        self._budget.has_relatives = True
        return RunCall(self._run.pk, self._run.attempt, self._keys.next(*asked))

    def on_request(self, request: httpx.Request) -> None:
        if request.method == "POST" and _MAKES.search(path := request.url.path):
            request.headers[HEADER] = str(self.call(path, _body_of(request)))
        elif _ABOUT_RUNS.search(request.url.path):
            request.headers[HEADER] = str(RunCall(self._run.pk, self._run.attempt))

    def on_response(self, response: httpx.Response) -> AfterClose | None:
        request = response.request
        # A run that the request has just made is named only in the response.
        where = response.headers.get("Content-Location", "") + request.url.path
        if not (response.is_success and (thread := _THREAD.search(where))):
            return None
        thread_id = UUID(thread[1])
        if _WAITS.search(request.url.path):
            self._has_waited = self._budget.has_relatives = True
            self._on_our_loop(self._lender.begin_wait, thread_id)
            run = _RUN.search(where) if _cancels_on_leaving(request) else None
            return partial(self._after_waiting, thread_id, run and UUID(run[1]))
        if request.method == "GET" and thread_id != self._run.thread_id:
            self._on_our_loop(self._lender.note_read, thread_id)
        return None

    async def _after_waiting(self, thread_id: UUID, to_cancel: UUID | None) -> None:
        self._on_our_loop(self._lender.end_wait, thread_id)
        if self._halt.reaches(Reach.NODES):
            # The server is stopping the run, whose next attempt may need the child.
            return
        if to_cancel:
            child = Run.objects.filter(pk=to_cancel, parent_run=self._run.pk)
            await db(cancel, child, "interrupt", "client_disconnected")
        if self._budget.limits.tokens_per_run:
            await refresh([self._budget])

    def _on_our_loop(self, work: Callable[[UUID], None], thread_id: UUID) -> None:
        # A synchronous node may outlive the loop.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(work, thread_id)


def _body_of(request: httpx.Request) -> object:
    with suppress(ValueError, httpx.RequestNotRead):
        return json.loads(request.content)
    return None


def _cancels_on_leaving(request: httpx.Request) -> bool:
    if isinstance(body := _body_of(request), dict):
        return body.get("on_disconnect") == "cancel"
    return request.url.params.get("cancel_on_disconnect", "").lower() in ("true", "1")
