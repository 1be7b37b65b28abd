"""`runworker`. It turns into a supervisor, which runs the same command for each executing process.

In such a process Celery has the main operating-system thread, and the graphs' event loop another.
"""

import asyncio
import json
import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn
from uuid import UUID

import celery
from celery import signals
from django.db import connections
from django.utils.autoreload import get_child_arguments

from agentseek.core.config.options import options
from agentseek.core.config.project import is_standalone, project
from agentseek.core.errors import ConfigError
from agentseek.core.open_files import raise_file_limit
from agentseek.process.runtime import Runtime
from agentseek.process.startup import tune_interpreter
from runs.celery import celery_app, register_task
from runs.worker.event_loop import GraphLoop
from runs.worker.executor import Executor
from runs.worker.link import SupervisorLink

# A spare process that has had no run for this many ticks ends.
_IDLE_TICKS = 5


def work(migrates: bool, processes: int | None) -> None:
    raise_file_limit()
    project()
    if options().embedded:
        raise ConfigError(
            "No worker is needed: without REDIS_URL, `serve` already runs the graphs itself. To "
            "use workers, set REDIS_URL and a Postgres DATABASE_URL for `serve` and `runworker`."
        )
    processes = options().worker_processes if processes is None else processes
    supervisor = SupervisorLink.inherited()
    if supervisor is None and processes:
        _become_supervisor(processes)
    loop = GraphLoop()
    asyncio.set_event_loop(loop)
    runtime = Runtime(serves=False, supervisor=supervisor)
    runtime.open(migrates)
    threading.Thread(target=loop.run_forever, name="agentseek-graphs", daemon=True).start()
    started: Future[Executor] = Future()
    is_stopping, was_asked_to_stop = asyncio.Event(), threading.Event()

    def stop(*_: Any, **__: Any) -> None:
        was_asked_to_stop.set()
        loop.call_soon_threadsafe(is_stopping.set)

    # Until Celery takes the signals over. The executor may have claimed runs by then.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    life = asyncio.run_coroutine_threadsafe(_live(runtime, started, is_stopping), loop)
    executor = started.result()
    try:
        if supervisor and supervisor.is_spare:
            _wait_until_idle(executor, was_asked_to_stop)
        else:
            _consume_tasks(executor, loop, stop, was_asked_to_stop)
    finally:
        stop()
        life.result()
        runtime.close()


def _become_supervisor(processes: int) -> NoReturn:
    """Replace this process, which has Django loaded, with a small one."""
    # -P keeps the project's folder from going before our packages on the path.
    python = [sys.executable, "-P", "-m"]
    command = [*python, "agentseek", *sys.argv[1:]] if is_standalone() else get_child_arguments()
    if "runworker" not in command:
        raise ConfigError("A supervisor needs the `runworker` command line. Pass processes=0.")
    parameters = connections[options().database].get_connection_params().items()
    plan = {
        "command": list(map(str, command)),
        "database": {k: str(x) for k, x in parameters if isinstance(x, str | int | os.PathLike)},
        "processes": processes,
        "spare_processes": options().worker_spare_processes,
        "lease_seconds": options().lease_seconds,
        "tick_seconds": options().tick_seconds,
        "silence_seconds": options().worker_silence_seconds,
        "log_level": logging.getLogger("agentseek").getEffectiveLevel(),
    }
    # Through a pipe, since the plan holds the database's password.
    reading, writing = os.pipe()
    os.write(writing, json.dumps(plan).encode())
    os.close(writing)
    os.set_inheritable(reading, True)
    sys.stdout.flush()
    os.execv(sys.executable, [*python, "agentseek.process.supervisor", str(reading)])


def _wait_until_idle(executor: Executor, was_asked_to_stop: threading.Event) -> None:
    tick, busy_at = options().tick_seconds, time.monotonic()
    while time.monotonic() - busy_at < _IDLE_TICKS * tick and not was_asked_to_stop.wait(tick / 10):
        busy_at = busy_at if executor.is_idle else time.monotonic()


def _consume_tasks(
    executor: Executor,
    loop: asyncio.AbstractEventLoop,
    stop: Callable[..., None],
    was_asked_to_stop: threading.Event,
) -> None:
    def offer(run_id: UUID, acknowledge: Callable[[], object]) -> None:
        executor.offer(run_id).add_done_callback(lambda _: acknowledge())

    register_task(lambda *task: loop.call_soon_threadsafe(offer, *task))

    def announce(**_: Any) -> None:
        graphs, slots = ", ".join(project().graphs), options().n_workers
        print(f"Worker {executor.name} is ready for {graphs}, {slots} runs at once.", flush=True)

    signals.worker_shutting_down.connect(stop)
    signals.worker_ready.connect(announce)
    # With a receiver here, Celery leaves the logging as Django set it up.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Celery would repeat this warning at each lost connection, although we chose that setting.
    warnings.filterwarnings("ignore", r"\s*In Celery 5.1 we introduced an optional breaking")
    hosts_app = celery.current_app._get_current_object()
    worker = celery_app().Worker(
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
    if not was_asked_to_stop.is_set():
        worker.start()
    if not was_asked_to_stop.is_set():
        raise ConfigError("Celery has given up on Redis. Its log above says why.")


async def _live(runtime: Runtime, started: Future[Executor], is_stopping: asyncio.Event) -> None:
    try:
        async with runtime.running():
            assert runtime.executor is not None
            started.set_result(runtime.executor)
            await is_stopping.wait()
    except Exception as error:
        if started.done():
            raise
        started.set_exception(error)
