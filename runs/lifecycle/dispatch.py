"""Waking an executor for a run that is due. Executors also poll, so this may fail."""

import logging
import queue
import threading
import time
from contextlib import suppress
from functools import partial
from uuid import UUID

from agentseek.core.config.options import options
from agentseek.core.db.bridge import on_commit
from agentseek.core.lifetime import resource
from runs.streaming.hub import Topic, hub

logger = logging.getLogger("agentseek.dispatch")

_BACKLOG = 10_000


def dispatch_on_commit(run_id: UUID) -> None:
    if options().embedded:
        # A process without an executor leaves the run to the poll of one that has.
        on_commit(partial(hub().emit, Topic.RUNS_READY, [run_id]))
    else:
        on_commit(partial(celery_dispatcher().send, run_id))


class CeleryDispatcher:
    """Publishes from an operating-system thread of its own, so a dead Redis delays no request."""

    def __init__(self) -> None:
        self._queue: queue.Queue[UUID | None] = queue.Queue(_BACKLOG)
        self._is_closed = False
        threading.Thread(target=self._publish, name="agentseek-dispatch", daemon=True).start()

    def send(self, run_id: UUID | None) -> None:
        with suppress(queue.Full):
            self._queue.put_nowait(run_id)

    def close(self) -> None:
        self._is_closed = True
        self.send(None)

    def _publish(self) -> None:
        from runs.celery import celery_app, send_task

        app = celery_app()
        while not self._is_closed:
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


@resource
def celery_dispatcher() -> CeleryDispatcher:
    return CeleryDispatcher()
