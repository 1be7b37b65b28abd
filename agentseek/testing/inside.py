"""Doing a server's work for a test: on an event loop, and inside the test's transaction."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

from agentseek.core.compat.shared_connection import shared_connections
from agentseek.core.config.custom_app import custom_lifespan
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.bridge import db
from agentseek.core.db.thread_pools import PerRunThreads
from agentseek.core.db.writer import Operation, writer
from agentseek.core.http.loopback import Loopback
from agentseek.core.lifetime import per_runtime
from agentseek.process.startup import load_project
from agentseek.store.store import prepare_store
from agentseek.web.application import from_inside
from assistants.models import Assistant
from runs.webhooks.receivers import deliver_all_due
from runs.worker.event_loop import GraphLoop

T = TypeVar("T")


def inside_the_test(work: Callable[[], Awaitable[T]]) -> T:
    """When this function returns, nothing of ours is still using the database."""
    loop = _event_loop()
    with shared_connections(options().database):
        prepare_store()
        return asyncio.run_coroutine_threadsafe(_prepared(work), loop).result()


async def _prepared(work: Callable[[], Awaitable[T]]) -> T:
    # Each time, since the last test's rows have been rolled back.
    for graph_id in project().graphs:
        await db(Assistant.objects.add_default, graph_id)
    try:
        async with custom_lifespan():
            return await work()
    finally:
        await writer().write(Operation())
        await asyncio.wrap_future(deliver_all_due())


@per_runtime
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for all tests, since a model's client stays bound to the loop that first used it."""
    loopback = Loopback(from_inside)
    loopback.install()
    load_project()
    loopback.loop = loop = GraphLoop()
    loop.set_default_executor(PerRunThreads(thread_name_prefix="agentseek-node"))
    threading.Thread(target=loop.run_forever, name="agentseek-testing", daemon=True).start()
    return loop
