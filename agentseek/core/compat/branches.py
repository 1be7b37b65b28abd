"""Naming the coroutines and threads that a node starts, by the order in which it starts them.

That order is the code's own. The order in which they get anywhere is not, since it depends on
how long each has to wait.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache, wraps
from itertools import count
from types import FrameType
from typing import Any

from langchain_core.runnables.config import ContextThreadPoolExecutor

from agentseek.core.imports import OUR_PACKAGES
from agentseek.core.scopes import Scope, current_scope

# These make a task only to wait for it at once, and do so or not as their version has it.
_PLUMBING = {"langchain", "langchain_core", "langgraph", *OUR_PACKAGES}
_WAITS = {"wait_for", "shield", "run", "run_until_complete"}


@dataclass(eq=False, slots=True)
class Branch:
    scope: Scope
    path: tuple[str, ...] = ()
    # The branch that started it, which may be of a scope around its own.
    origin: "Branch | None" = None
    _counters: dict[str, Iterator[int]] = field(default_factory=dict)

    def next(self, kind: str) -> tuple[str, ...]:
        return (*self.path, f"{kind} {next(self._counters.setdefault(kind, count()))}")


_branch: ContextVar[Branch | None] = ContextVar("branch", default=None)


def current_branch(scope: Scope) -> Branch:
    branch = _branch.get()
    if branch and branch.scope is scope:
        return branch
    scope.trunk = scope.trunk or Branch(scope)
    return scope.trunk


def branches_in_task() -> tuple[str, ...]:
    """The coroutines and threads that lead from the current task to here, through its tools too."""
    scope, branch = current_scope.get(), _branch.get()
    names: tuple[str, ...] = ()
    task = scope and scope.task
    while branch and branch.scope.task is task:
        names, branch = (branch.path[-1], *names), branch.origin
    return names


def follow_branches() -> None:
    """On the event loop on which the graph runs. A sync node may run another of its own."""
    _follow_thread_pools()
    _follow_loops(asyncio.BaseEventLoop)
    if not isinstance(loop := asyncio.get_running_loop(), asyncio.BaseEventLoop):
        _follow_loops(type(loop))  # type: ignore[arg-type]


@cache
def _follow_loops(kind: Any) -> None:
    create_task = kind.create_task

    def following(loop: Any, coroutine: Any, **options: Any) -> Any:
        if (scope := current_scope.get()) and scope.path and _is_branching(sys._getframe(1)):
            options["context"] = options.get("context") or _branched(scope, coroutine)
        return create_task(loop, coroutine, **options)

    kind.create_task = following


def _is_branching(frame: FrameType | None) -> bool:
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package != "asyncio":
            return package not in _PLUMBING
        if frame.f_code.co_name == "gather" or frame.f_code.co_name in _WAITS:
            return frame.f_code.co_name == "gather"
        frame = frame.f_back
    return False


def _branched(scope: Scope, work: Any) -> Context:
    context = copy_context()
    path = current_branch(scope).next(getattr(work, "__qualname__", ""))
    context.run(_branch.set, Branch(scope, path, _branch.get()))
    return context


@cache
def _follow_thread_pools() -> None:
    """LangChain's, which `batch` uses. Another pool does not take the run along at all."""
    submit: Callable[..., Any] = ContextThreadPoolExecutor.submit

    @wraps(submit)
    def following(pool: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        if (scope := current_scope.get()) and scope.path:
            return _branched(scope, func).run(submit, pool, func, *args, **kwargs)
        return submit(pool, func, *args, **kwargs)

    ContextThreadPoolExecutor.submit = following  # type: ignore[assignment, method-assign]
    # Its own `map` would replace the context that `submit` gives each call by an equal one.
    ContextThreadPoolExecutor.map = ThreadPoolExecutor.map  # type: ignore[assignment, method-assign]
