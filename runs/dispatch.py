"""Waking an executor for a run that is due. Executors also poll, so this may fail."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Protocol
from uuid import UUID

from agentseek.core.options import options

logger = logging.getLogger("agentseek.dispatch")

_BACKLOG = 10_000


class Dispatcher(Protocol):
    def send(self, run_id: UUID) -> None:
        """Return at once. Any operating-system thread may call it."""


class DirectDispatcher:
    # Set by this process's executor. A process without one leaves the run to another's poll.
    offer: Callable[[UUID], object] | None = None

    def send(self, run_id: UUID) -> None:
        if self.offer:
            self.offer(run_id)


class CeleryDispatcher:
    """Publishes from an operating-system thread of its own, so a dead Redis delays no request."""

    def __init__(self) -> None:
        self._queue: queue.Queue[UUID] = queue.Queue(_BACKLOG)
        threading.Thread(target=self._publish, name="agentseek-dispatch", daemon=True).start()

    def send(self, run_id: UUID) -> None:
        with suppress(queue.Full):
            self._queue.put_nowait(run_id)

    def _publish(self) -> None:
        from runs.celery import celery_app, send_task

        app = celery_app()
        while True:
            try:
                with app.connection_for_write() as connection:
                    connection.ensure_connection(max_retries=0)
                    # Redis has nothing to declare: a queue is a list that appears when pushed to.
                    producer = app.amqp.Producer(connection, routing_key=options().celery_queue)
                    while run_id := self._queue.get():
                        send_task(producer, run_id)
            except Exception as error:
                logger.warning("Redis is unavailable, so workers poll for runs: %s", error)
                time.sleep(2)
                while not self._queue.empty():
                    self._queue.get()


@cache
def dispatcher() -> Dispatcher:
    return DirectDispatcher() if options().embedded else CeleryDispatcher()
