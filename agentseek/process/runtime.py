"""The one object that a process builds at its start. It owns all that the process keeps open."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agentseek.core import lifetime
from agentseek.core.auth.access import project_auth
from agentseek.core.background import start_loop
from agentseek.core.config.custom_app import custom_lifespan
from agentseek.core.config.options import options
from agentseek.core.db.bridge import bridge
from agentseek.core.db.thread_pools import is_at_work
from agentseek.core.db.writer import writer
from agentseek.core.http.loopback import Loopback
from agentseek.core.memory import collector
from agentseek.process.startup import prepare
from agentseek.web.application import from_inside
from runs import makers
from runs.lifecycle.dispatch import celery_dispatcher
from runs.lifecycle.enqueue import enqueue_writer
from runs.streaming.hub import hub
from runs.tracing.otel.setup import exporting
from runs.worker.executor import Executor
from runs.worker.link import SupervisorLink
from runs.worker.periodic import PeriodicTasks


class Runtime:
    """`serves` is true for a process that answers requests, and false for a worker."""

    def __init__(self, serves: bool, supervisor: SupervisorLink | None = None) -> None:
        self._serves, self._supervisor = serves, supervisor
        self.loopback = Loopback(from_inside)
        # Now, since the project's modules may call `get_client()` as they are imported.
        self.loopback.install()
        self.executor: Executor | None = None
        self.is_running = False

    def open(self, migrates: bool) -> None:
        """Synchronous. Raises ConfigError with the cause if the project cannot be served."""
        # `prepare` reads the project and its keys.
        prepare(migrates)
        # Now, or two operating-system threads might each make a resource. The last closes first.
        for resource in (hub, bridge, writer, enqueue_writer):
            resource()

    def close(self) -> None:
        """With nothing left to answer: disconnect, and forget the project and its keys."""
        # A receiver or a node that outlasts the stop keeps its keys until the process ends.
        if not is_at_work("node", "auth", "factory", "signals", "writer", "enqueue", "db"):
            lifetime.close_all()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving the block hands the runs over first, while all that they need is still there."""
        self.loopback.install()
        self.loopback.loop = asyncio.get_running_loop()
        async with custom_lifespan(), AsyncExitStack() as stack:
            stack.callback(start_loop("Collecting garbage", collector().watch).cancel)
            if options().embedded or not self._serves:
                self.executor = Executor(self._supervisor)
            tasks = PeriodicTasks(self.executor, self.loopback)
            if project_auth():
                await stack.enter_async_context(makers.settling())
            if url := options().redis_url:
                # Imported here, so that an embedded server does not load Redis's libraries.
                from runs.streaming.relay import Relay

                # The dispatcher connects now, or the first dispatch would be slow.
                celery_dispatcher()
                await stack.enter_async_context(Relay(url, not self._serves).running())
            # Entered before the executor, and filled after it, so that it is left last.
            outlasting = await stack.enter_async_context(AsyncExitStack())
            if self.executor:
                await stack.enter_async_context(exporting())
                await stack.enter_async_context(self.executor.running())
                # Before the first poll, which then takes over the runs of a killed predecessor.
                await tasks.recover()
            await outlasting.enter_async_context(tasks.running())
            self.is_running = True
            yield

    def hurry(self) -> None:
        """While stopping: do not wait for the runs to reach their next step."""
        if self.executor:
            self.executor.stop_graphs()
