"""Naming the coroutines and threads that a node starts, by the order in which it starts them.

That order is the code's own. The order in which they get anywhere is not, since it depends on
how long each has to wait.
"""

import asyncio
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from functools import wraps
from itertools import count
from queue import Queue
from types import FrameType
from typing import Any, cast

from langchain_core.runnables.config import ContextThreadPoolExecutor

from agentseek.core.compat.parts import installer, optional, patch
from agentseek.core.config.imports import OUR_PACKAGES
from agentseek.core.halting import Halted
from agentseek.core.scopes import Scope, current_scope

# These packages make a task only to wait for it at once, and do so or not as their version has it.
_PLUMBING = {"langchain", "langchain_core", "langgraph", *OUR_PACKAGES}
_QUEUES = (asyncio.Queue, Queue, deque, Iterator)
_WAITS = {"wait_for", "shield", "run", "run_until_complete"}


@dataclass(eq=False, slots=True)
class Branch:
    scope: Scope
    path: tuple[str, ...] = ()
    # The branch that started this one. The origin may belong to an outer scope.
    origin: "Branch | None" = None
    # How many calls of a kind the branch is sure to make for the same work in a replay. A worker's
    # next item goes to whichever worker is free.
    sure_calls: float = math.inf
    _counters: dict[str, Iterator[int]] = field(default_factory=dict)
    # By function, the newest coroutine that this branch has started, and that coroutine's branch.
    _newest: dict[str, tuple[Any, "Branch"]] = field(default_factory=dict)

    def next(self, kind: str) -> tuple[tuple[str, ...], bool]:
        """The path of the next call of this kind, and whether a replay is sure to find it there."""
        number = next(self._counters.setdefault(kind, count()))
        return (*self.path, f"{kind} {number}"), number < self.sure_calls


_branch: ContextVar[Branch | None] = ContextVar("branch", default=None)


def current_branch(scope: Scope) -> Branch:
    branch = _branch.get()
    if branch and branch.scope is scope:
        return branch
    scope.trunk = scope.trunk or Branch(scope)
    return scope.trunk


def branches_in_task() -> Iterator[Branch]:
    """The coroutines and threads that lead from here to the current task, through its tools too."""
    scope, branch = current_scope.get(), _branch.get()
    while scope and branch and branch.scope.task is scope.task:
        yield branch
        branch = branch.origin


def follow_branches() -> None:
    """Call this on the graph's event loop. A sync node may run another loop of its own."""
    _follow_thread_pools()
    _follow_gather()
    _follow_loops(asyncio.BaseEventLoop)
    if not isinstance(loop := asyncio.get_running_loop(), asyncio.BaseEventLoop):
        _follow_loops(type(loop))


@installer
def _follow_loops(kind: Any) -> None:
    create_task = kind.create_task

    def following(loop: Any, coroutine: Any, **options: Any) -> Any:
        scope = current_scope.get()
        if scope and scope.path and (starter := _starter(sys._getframe(1))):
            options["context"] = options.get("context") or _branched(scope, coroutine, starter)
        return create_task(loop, coroutine, **options)

    patch(kind, "create_task", following)


def _starter(frame: FrameType | None) -> FrameType | None:
    """The code that runs the new task beside others, if any does."""
    while frame:
        if (package := _package_of(frame)) != "asyncio":
            return None if package in _PLUMBING else frame
        if frame.f_code.co_name in ("gather", "as_completed"):
            return frame
        if frame.f_code.co_name in _WAITS:
            return None
        frame = frame.f_back
    return None


def _package_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _branched(scope: Scope, work: Any, starter: FrameType | None = None) -> Context:
    parent, name, has_order = current_branch(scope), getattr(work, "__qualname__", ""), True
    if starter and starter.f_code is asyncio.as_completed.__code__:
        # `as_completed` starts its coroutines in the order of a set.
        given = starter.f_locals.get("fs")
        if has_order := isinstance(given, list | tuple) and work in given:
            name += f" at {cast(list[Any], given).index(work)}"
    path, is_sure = parent.next(name)
    branch = Branch(scope, path, _branch.get(), math.inf if is_sure and has_order else 0)
    if (frame := getattr(work, "cr_frame", None)) and _package_of(frame) not in _PLUMBING:
        other, sibling = parent._newest.get(name, (None, branch))
        if other and other.cr_frame and _are_workers(frame.f_locals, other.cr_frame.f_locals):
            for one in (branch, sibling):
                one.sure_calls = min(one.sure_calls, 1)
        parent._newest[name] = work, branch
    context = copy_context()
    context.run(_branch.set, branch)
    return context


def _are_workers(given: Mapping[str, Any], others: Mapping[str, Any]) -> bool:
    """Two coroutines of one function that share a queue, or that nothing tells apart."""
    shared = [value for name, value in given.items() if others.get(name) is value]
    return len(shared) == len(given) or any(isinstance(value, _QUEUES) for value in shared)


@installer
def _follow_gather() -> None:
    """With `return_exceptions`, `gather` would give the project the server's stop as a result."""
    if future := optional("asyncio.tasks:_GatheringFuture"):
        # Not that of `asyncio.Future`, which nest_asyncio replaces with another class.
        set_plainly = future.set_result

        def set_result(gathered: asyncio.Future[Any], results: list[Any]) -> None:
            if halted := next((x for x in results if isinstance(x, Halted)), None):
                gathered.set_exception(halted)
            else:
                set_plainly(gathered, results)

        patch(future, "set_result", set_result)


@installer
def _follow_thread_pools() -> None:
    """Follow LangChain's pool, which `batch` uses. Another pool does not take the run along."""
    submit: Callable[..., Any] = ContextThreadPoolExecutor.submit

    @wraps(submit)
    def following(pool: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        if (scope := current_scope.get()) and scope.path:
            return _branched(scope, func).run(submit, pool, func, *args, **kwargs)
        return submit(pool, func, *args, **kwargs)

    patch(ContextThreadPoolExecutor, "submit", following)
    # The pool's own `map` would replace the context that `submit` gives each call.
    patch(ContextThreadPoolExecutor, "map", ThreadPoolExecutor.map)
