"""Our own Celery app, on its own queue, so that a host project's app is left alone."""

from functools import cache

from celery import Celery

from agentseek.core.options import options

TASK = "agentseek.execute_run"


@cache
def celery_app() -> Celery:
    # No Django fix-up: the task touches no database, so closing connections around it is waste.
    app = Celery("agentseek", set_as_current=False, fixups=[])
    app.conf.update(
        # These two win over a CELERY_BROKER_URL that is meant for another app.
        broker_read_url=options().redis_url,
        broker_write_url=options().redis_url,
        broker_url=options().redis_url,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_connect_timeout": 2, "interval_max": 2},
        task_default_queue=options().celery_queue,
        task_ignore_result=True,
        task_publish_retry=False,
        # With these a full worker reserves no task that an idle one could take.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app
