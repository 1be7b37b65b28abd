"""Everything that a process does besides answering requests, started and stopped as one."""

import asyncio
from contextvars import Context

from agentseek.core.db.bridge import db
from agentseek.core.options import options
from runs.dispatch import dispatcher
from runs.execution.executor import Executor
from runs.models import Run
from runs.recovery import Reaper
from runs.sweeper import Chore, chores


class Engine:
    """Make it on the process's event loop."""

    def __init__(self, serves: bool) -> None:
        self._serves = serves
        self.executor = Executor() if options().embedded or not serves else None
        self._tasks: list[asyncio.Task[None]] = []
        self._relay = None
        if url := options().redis_url:
            from runs.streaming.relay import Relay

            self._relay = Relay(url)

    async def start(self) -> None:
        # Connects now, since a process's first dispatch would otherwise be slow.
        dispatcher()
        todo = chores(*self._polling())
        if self._relay:
            self._relay.start(self._serves)
        if self.executor:
            await self.executor.start()
            # Before the first poll, which then takes over the runs of a killed predecessor.
            await db(Reaper().reap)
        loop = asyncio.get_running_loop()
        self._tasks = [loop.create_task(chore.repeat(), context=Context()) for chore in todo]

    async def stop(self) -> None:
        if self.executor:
            await self.executor.drain(options().drain_seconds)
        for task in self._tasks:
            task.cancel()
        if self._relay:
            await self._relay.stop()

    def hurry(self) -> None:
        """While stopping: do not wait for step boundaries."""
        if self.executor:
            self.executor.stop_graphs()

    def _polling(self) -> list[Chore]:
        if self.executor is None:
            return []
        tick = options().tick_seconds
        return [Chore("Taking runs", tick, self.executor.poll, [Run.objects.claimable])]
