"""The `runworker` process: Celery on the main operating-system thread, the graphs on another."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any
from uuid import UUID

import celery
from celery import signals

from agentseek.core.errors import ConfigError
from agentseek.core.options import options
from agentseek.core.project import project
from agentseek.lifetime import running
from agentseek.startup import prepare, tune_interpreter
from runs.celery import celery_app, register_task
from runs.execution.executor import Executor
from runs.execution.surroundings import GraphLoop


def work(migrates: bool) -> None:
    project()
    if options().embedded:
        raise ConfigError(
            "No worker is needed: without REDIS_URL, `serve` already runs the graphs itself. To "
            "use workers, set REDIS_URL and a Postgres DATABASE_URL for `serve` and `runworker`."
        )
    loop = GraphLoop()
    asyncio.set_event_loop(loop)
    prepare(migrates)
    threading.Thread(target=loop.run_forever, name="agentseek-graphs", daemon=True).start()
    started: Future[Executor] = Future()
    is_stopping = asyncio.Event()
    life = asyncio.run_coroutine_threadsafe(_live(started, is_stopping), loop)
    executor, app = started.result(), celery_app()

    def offer(run_id: UUID, acknowledge: Callable[[], object]) -> None:
        executor.offer(run_id).add_done_callback(lambda _: acknowledge())

    register_task(partial(loop.call_soon_threadsafe, offer))

    def drain(**_: Any) -> None:
        loop.call_soon_threadsafe(is_stopping.set)

    def announce(**_: Any) -> None:
        graphs, slots = ", ".join(project().graphs), options().n_workers
        print(f"Worker {executor.name} is ready for {graphs}, {slots} runs at once.", flush=True)

    signals.worker_shutting_down.connect(drain)
    signals.worker_ready.connect(announce)
    # With a receiver here, Celery leaves the logging as Django set it up.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    hosts_app = celery.current_app._get_current_object()
    worker = app.Worker(
        hostname=executor.name,
        pool_cls="threads",
        concurrency=options().n_workers,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    # A worker makes its app the default one, which would send a node's own tasks to our queue.
    hosts_app.set_current()
    hosts_app.set_default()
    tune_interpreter()
    try:
        worker.start()
    finally:
        drain()
        life.result()


async def _live(started: Future[Executor], is_stopping: asyncio.Event) -> None:
    try:
        async with running(serves=False) as engine:
            assert engine.executor is not None
            started.set_result(engine.executor)
            await is_stopping.wait()
    except Exception as error:
        if started.done():
            raise
        started.set_exception(error)
