"""Following LangGraph into each graph, task and tool call of a run, to give each its `Scope`.

LangGraph's own ids do not name a place below the root graph for long. A retry policy starts a
subgraph under a new namespace, and a subgraph that saves nothing has new task ids every time.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.checkpoint.serde.types import INTERRUPT

from agentseek.core.compat.interrupts import SCRATCHPAD, Guard, current_guard, guarded
from agentseek.core.compat.parts import required
from agentseek.core.scopes import Scope, current_scope

_Loop = required("langgraph", "langgraph.pregel._loop:PregelLoop")
_runner = required("langgraph", "langgraph.pregel._runner:")
# The key of `configurable` under which a task finds its `_Graph`.
_GRAPH = "__agentseek_graph"


@dataclass
class _Graph:
    """One call of the root graph or of a subgraph."""

    loop: Any
    scope: Scope
    guard: Guard | None
    # Whether it starts from a step that had been interrupted.
    has_asked: bool = False
    # By their paths, the tasks that have started.
    tasks: dict[Any, "_Task"] = field(default_factory=dict)

    @property
    def is_root(self) -> bool:
        return not self.scope.path


class _Task:
    """Stands in for a task's runnable, which a retry policy calls once for each try."""

    scope: Scope

    def __init__(self, graph: _Graph, task: Any) -> None:
        self._graph, self._runnable = graph, task.proc
        self._id, self._path = task.id, task.path
        self._step = task.config["metadata"].get("langgraph_step")
        # LangGraph goes on counting a task's `@task` calls from one try to the next.
        self._calls = self._calls_of_earlier_tries = 0
        scratchpad = task.config["configurable"][SCRATCHPAD]
        self._next_call = scratchpad.call_counter
        object.__setattr__(scratchpad, "call_counter", self._count_call)
        graph.tasks[task.path] = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runnable, name)

    def invoke(self, given: Any, config: Any) -> Any:
        with self._trying(config):
            return self._runnable.invoke(given, config)

    async def ainvoke(self, given: Any, config: Any) -> Any:
        await self._get_ready()
        with self._trying(config):
            return await self._runnable.ainvoke(given, config)

    async def astream(self, given: Any, config: Any) -> AsyncIterator[Any]:
        await self._get_ready()
        with self._trying(config):
            async for chunk in self._runnable.astream(given, config):
                yield chunk

    async def _get_ready(self) -> None:
        if not self._graph.is_root:
            return
        # A task can wait for its checkpoint's commit only if the saver has been given that.
        saving = getattr(self._graph.loop, "_put_checkpoint_fut", None)
        if saving is not None and not saving.done():
            await asyncio.wait([saving])
        if self._graph.guard and self._graph.has_asked:
            await self._graph.guard.load()

    @contextmanager
    def _trying(self, config: Any) -> Iterator[None]:
        self.scope, self._calls_of_earlier_tries = self._new_scope(), self._calls
        guard, path = self._graph.guard, self.scope.path
        asking = guarded(guard, path, self._runnable, config) if guard else nullcontext()
        with self.scope.entered(), asking:
            yield

    def _new_scope(self) -> Scope:
        graph, path = self._graph, self._path
        if path[-1] is True and (caller := graph.tasks.get(path[1])):
            return caller.scope.below(f"task {path[2] - caller._calls_of_earlier_tries}")
        if graph.is_root:
            return Scope((self._id,), graph.loop.checkpoint["id"])
        # Its path is the node's name, or the number of a `Send`.
        return graph.scope.below(f"step {self._step}", *map(str, path[1:]))

    def _count_call(self) -> int:
        self._calls += 1
        return self._next_call()


@cache
def follow_tasks() -> None:
    """Outside a run, where there is no scope, LangGraph and LangChain work as ever."""
    _Loop.__init__ = _following_graphs(_Loop.__init__)
    _Loop._first = _following_starts(
        required("langgraph", "langgraph.pregel._loop:PregelLoop._first")
    )
    for name in ("run_with_retry", "arun_with_retry"):
        run = required("langgraph", f"langgraph.pregel._runner:{name}")
        setattr(_runner, name, _following_tasks(run))
    run, arun = BaseTool.run, BaseTool.arun

    @wraps(run)
    def run_tool(*args: Any, **kwargs: Any) -> Any:
        with _tool_call(kwargs.get("tool_call_id")):
            return run(*args, **kwargs)

    @wraps(arun)
    async def arun_tool(*args: Any, **kwargs: Any) -> Any:
        with _tool_call(kwargs.get("tool_call_id")):
            return await arun(*args, **kwargs)

    BaseTool.run, BaseTool.arun = run_tool, arun_tool  # type: ignore[method-assign]


def _following_graphs(init: Callable[..., None]) -> Callable[..., None]:
    @wraps(init)
    def following(loop: Any, *args: Any, **kwargs: Any) -> None:
        init(loop, *args, **kwargs)
        if (scope := current_scope.get()) is None:
            return
        if scope.is_in_transaction:
            # On SQLite its first save would wait for ever for the transaction around it.
            raise RuntimeError("A graph cannot be called inside a `once` function.")
        graph = _Graph(loop, scope.next("graph") if scope.path else scope, current_guard.get())
        loop.config = {**loop.config, "configurable": loop.config["configurable"] | {_GRAPH: graph}}

    return following


def _following_starts(start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(start)
    def following(loop: Any, *args: Any, **kwargs: Any) -> Any:
        graph = loop.config["configurable"].get(_GRAPH)
        if not isinstance(graph, _Graph):
            return start(loop, *args, **kwargs)
        graph.has_asked = any(write[1] == INTERRUPT for write in loop.checkpoint_pending_writes)
        started = start(loop, *args, **kwargs)
        # A resume passes a breakpoint by marking the graph's channels as seen. One that a deploy
        # has removed would count as news, and stop the thread there every time.
        versions, seen = loop.checkpoint["channel_versions"], loop.checkpoint["versions_seen"]
        if INTERRUPT in seen:
            seen[INTERRUPT] |= {
                key: versions[key] for key in versions.keys() - loop.channels.keys()
            }
        return started

    return following


def _following_tasks(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def following(task: Any, *args: Any, **kwargs: Any) -> Any:
        graph = task.config["configurable"].get(_GRAPH)
        if isinstance(graph, _Graph) and not isinstance(task.proc, _Task):
            object.__setattr__(task, "proc", _Task(graph, task))
        return run(task, *args, **kwargs)

    return following


def _tool_call(call_id: str | None) -> AbstractContextManager[None]:
    if call_id is None or (scope := current_scope.get()) is None:
        return nullcontext()
    # Numbered too, since some models use an id again.
    kind = f"tool {call_id}"
    return scope.calling(scope.next(kind), kind)
