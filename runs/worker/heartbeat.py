"""Renewing a worker's lease from an operating-system thread that no graph can block."""

import asyncio
import logging
import math
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection
from uuid import UUID

from django.db import Error

from agentseek.core.config.options import options
from agentseek.core.db.bridge import Bridge
from agentseek.core.db.writer import FenceLost
from runs.lifecycle.fence import Lease
from runs.lifecycle.requeue import requeue_lost
from runs.lifecycle.retry_policy import DATABASE_FAILED
from runs.models import Run, RunStatus, Worker

logger = logging.getLogger("agentseek.worker")


class Heartbeat:
    """Each beat also compares the worker's runs with what the database says of them."""

    def __init__(
        self, name: str, leases: Callable[[], list[Lease]], held: Collection[UUID], renews: bool
    ) -> None:
        """Without `renews`, a supervisor renews the lease."""
        self._name, self._leases, self._held, self._renews = name, leases, held, renews
        # False while a frozen supervisor lets the lease lapse. A run claimed then would be lost.
        self.has_lease = True
        self._bridge = Bridge(options().database, width=1, name="lease")
        self._wake, self._is_stopped = threading.Event(), False
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._asked_loop_at: float | None = None
        self._has_warned, self._renewed_at = False, -math.inf

    async def start(self) -> None:
        await self._bridge.run(self._beat)
        threading.Thread(target=self._keep_beating, name="agentseek-heartbeat", daemon=True).start()

    def check_now(self) -> None:
        self._wake.set()

    async def stop(self) -> None:
        self._is_stopped = True
        self._wake.set()
        await self._bridge.run(lambda: Worker.objects.filter(name=self._name).delete())

    def _keep_beating(self) -> None:
        is_failing = False
        while True:
            self._wake.wait(options().tick_seconds)
            self._wake.clear()
            if self._is_stopped:
                return
            try:
                self._watch_the_loop()
                self._bridge.call(self._beat)
                is_failing = False
            except Error as error:
                if not is_failing:
                    logger.warning("The lease cannot be renewed: %s", error)
                is_failing = True
            except Exception:
                logger.exception("The heartbeat failed, and goes on")

    def _beat(self) -> None:
        if self._is_stopped:
            return
        # Taken before the query, so that each of these was claimed by the time of its answer.
        leases, now = self._leases(), time.monotonic()
        if now - self._renewed_at > options().tick_seconds * 1.5:
            self._keep_lease()
            self._renewed_at = now
        elif not leases:
            return
        mine = Run.objects.filter(status=RunStatus.RUNNING, worker=self._name)
        rows = mine.values_list("pk", "attempt", "cancel_requested_at", "cancel_reason")
        running = {(run_id, attempt): why if at else None for run_id, attempt, at, why in rows}
        for lease in leases:
            if lease.token not in running:
                lease.fail(FenceLost())
            elif (cancel_reason := running[lease.token]) is not None:
                lease.cancel(cancel_reason)
        # Ours in the database alone: a claim committed, but its connection died before saying so.
        requeue_lost([token for token in running if token[0] not in self._held], DATABASE_FAILED)

    def _keep_lease(self) -> None:
        own = Worker.objects.filter(name=self._name)
        self.has_lease = self._renews or own.live().exists()
        # A supervisor only extends a lease. The first is made here.
        if self._renews or not (self.has_lease or own.exists()):
            Worker.objects.renew(self._name)
            self.has_lease = True

    def _watch_the_loop(self) -> None:
        asked_at = self._asked_loop_at
        if asked_at is None:
            self._asked_loop_at, self._has_warned = time.monotonic(), False
            self._loop.call_soon_threadsafe(setattr, self, "_asked_loop_at", None)
        elif (seconds := time.monotonic() - asked_at) > options().lease_seconds / 5:
            frame = sys._current_frames().get(self._loop_thread)
            if frame and not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "The event loop has been blocked for %.1f s, which stalls every run in this "
                    "process. Await the slow call, or make its node synchronous. It is in:\n%s",
                    seconds,
                    "".join(traceback.format_stack(frame, limit=6)).rstrip(),
                )
