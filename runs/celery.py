"""Our own Celery app, on its own queue, so that a host project's app is left alone."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from celery import Celery, Task

from agentseek.core.config.options import options
from agentseek.core.config.redis_url import RedisUrl
from agentseek.core.lifetime import per_runtime

logger = logging.getLogger("agentseek.worker")

TASK = "agentseek.execute_run"


@per_runtime
def celery_app() -> Celery:
    # No Django fix-up: Celery's operating-system thread touches no database.
    app = Celery("agentseek", set_as_current=False, fixups=[])
    redis = RedisUrl.parse(options().redis_url or "")
    app.conf.update(
        # These two win over a CELERY_BROKER_URL that is meant for another app.
        broker_read_url=redis.broker_url(),
        broker_write_url=redis.broker_url(),
        broker_url=redis.broker_url(),
        broker_use_ssl=redis.broker_tls(),
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        # In a failover Redis answers with errors for a while. Celery would otherwise exit.
        broker_channel_error_retry=True,
        broker_transport_options={
            "socket_connect_timeout": 2,
            "interval_max": 2,
            # The database brings a dead worker's runs back, so Redis need keep no copies.
            "ack_emulation": False,
            "priority_steps": [0],
            **redis.transport_options(),
        },
        task_default_queue=options().celery_queue,
        task_ignore_result=True,
        task_publish_retry=False,
        # A full worker must reserve no task that an idle one could take.
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


def send_task(producer: Any, run_id: UUID) -> None:
    """The least that Celery's message protocol asks for. `Celery.send_task` takes far longer."""
    headers = {"lang": "py", "task": TASK, "id": str(run_id)}
    producer.publish(([run_id.hex], {}, None), headers=headers, serializer="json")


def register_task(execute: Callable[[UUID, Callable[[], object]], object]) -> None:
    """`execute` gets a run's id, returns at once, and calls its second argument at the run's end.

    Until then the task is unacknowledged, so Celery hands a full worker no more. The usual strategy
    would block one of a pool's operating-system threads instead, at twice the cost of a short run.
    """

    def receive(message: Any, body: Any, acknowledge: Callable[..., object], *_: Any) -> None:
        # Else the worker would queue its tasks again as it stops.
        message.channel.do_restore = False
        done = partial(acknowledge, logger, ())
        try:
            (run_id,), _keywords, _canvas = message.payload
            run_id = UUID(run_id)
        except Exception as error:
            logger.warning("A task from Redis cannot be read, and is skipped: %r", error)
            done()
        else:
            execute(run_id, done)

    class ExecuteRun(Task):
        name = TASK

        def start_strategy(self, *_: Any, **__: Any) -> Callable[..., None]:
            return receive

    celery_app().register_task(ExecuteRun)
