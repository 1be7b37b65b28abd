"""Calling a project's graph factory, which may be slow, without holding up the event loop."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from contextvars import copy_context
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from agentseek.core.compat.sdk import SERVER_RUNTIME
from agentseek.core.db.thread_pools import NodeThreads

logger = logging.getLogger("agentseek.graphs")


class Factory:
    def __init__(self, build: Callable[..., Any]) -> None:
        self.build, self._parameters = build, _parameters_of(build)
        self.takes_runtime = "runtime" in self._parameters
        inner = inspect.unwrap(build)
        # An async factory runs on the event loop. So does a synchronous one that has asked for it.
        self._needs_loop = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)

    async def call(self, config: RunnableConfig, runtime: Any, stack: AsyncExitStack) -> Any:
        """If the factory gives a context manager, the stack leaves that."""
        given = {"config": config, "runtime": runtime}
        args = [given[what] for what, name in self._parameters.items() if name is None]
        kwargs = {name: given[what] for what, name in self._parameters.items() if name}
        build = partial(self.build, *args, **kwargs)
        if self._needs_loop:
            made = build()
        else:
            try:
                made = await _build_in_thread(build, stack)
            except RuntimeError as error:
                if "event loop" not in str(error):
                    raise
                logger.warning("%r uses the event loop, so it holds up every run", self.build)
                self._needs_loop, made = True, build()
        if inspect.isawaitable(made):
            made = await made
        if isinstance(made, AbstractAsyncContextManager):
            return await stack.enter_async_context(made)
        if isinstance(made, AbstractContextManager):
            return stack.enter_context(made)
        return made


async def _build_in_thread(build: Callable[[], Any], stack: AsyncExitStack) -> Any:
    """A context manager is entered and left on one operating-system thread, and in one context."""
    pool, context = NodeThreads(1, thread_name_prefix="agentseek-factory"), copy_context()
    entered: list[AbstractContextManager[Any]] = []

    def enter() -> Any:
        made = build()
        is_async = isinstance(made, AbstractAsyncContextManager)
        if is_async or not isinstance(made, AbstractContextManager):
            return made
        graph = made.__enter__()
        entered.append(made)
        return graph

    def leave(*error: Any) -> bool:
        return any(manager.__exit__(*error) for manager in entered)

    async def close(*error: Any) -> bool:
        # If we were cancelled while the manager was being entered, it is left afterwards.
        leaving = pool.submit(context.run, leave, *error)
        pool.shutdown(wait=False)
        return bool(entered) and await asyncio.shield(asyncio.wrap_future(leaving))

    before, entering = copy_context(), pool.submit(context.run, enter)
    stack.push_async_exit(close)
    made = await asyncio.wrap_future(entering)
    # What the factory has set, such as a tracing context, is meant for the graph.
    for variable, value in context.items():
        if variable not in before or before[variable] is not value:
            variable.set(value)
    return made


def _parameters_of(build: Callable[..., Any]) -> dict[str, str | None]:
    """The names of the "config" and "runtime" parameters, or None for a positional-only one."""
    taken: dict[str, str | None] = {}
    for parameter in inspect.signature(build).parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        # The annotation is read as text, since it is often imported for type checkers alone.
        annotation = str(parameter.annotation)
        what = "runtime" if "Runtime" in annotation else "config"
        is_asked_for = what == "runtime" or "config" in f"{annotation} {parameter.name}".lower()
        is_required = parameter.default is parameter.empty
        if what in taken and is_required:
            raise TypeError("a factory may take a RunnableConfig, a ServerRuntime, or one of each")
        if what not in taken and (is_required or is_asked_for):
            taken[what] = None if parameter.kind is parameter.POSITIONAL_ONLY else parameter.name
    if "runtime" in taken:
        SERVER_RUNTIME.require()
    return taken
