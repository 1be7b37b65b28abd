"""Following LangGraph into each graph and task of a run, to give each its `Scope`, and to halt it.

LangGraph's own ids do not name a place below the root graph for long. A retry policy starts a
subgraph under a new namespace, and a subgraph that saves nothing has new task ids every time.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.pregel import Pregel

from agentseek.core.compat import tool_calls
from agentseek.core.compat.branches import current_branch, follow_branches
from agentseek.core.compat.call_numbers import CallNumbers
from agentseek.core.compat.interrupts import SCRATCHPAD, Guard, current_guard, guarded
from agentseek.core.compat.parts import installer, patch, required
from agentseek.core.compat.pregel import GraphDrained, allow_subgraphs_without_checkpoints
from agentseek.core.compat.untracked import restore_counts
from agentseek.core.compat.withdrawals import withdraw_into, withdraw_try
from agentseek.core.contexts import setting
from agentseek.core.db.writer import FenceLost
from agentseek.core.fingerprints import likeness
from agentseek.core.halting import Halt, Reach, halt_here
from agentseek.core.scopes import RootTask, Scope, current_scope

_Loop = required("langgraph", "langgraph.pregel._loop:PregelLoop")
_runner = required("langgraph", "langgraph.pregel._runner:")
# The key of `configurable` under which a task finds its `_Graph`.
_GRAPH = "__agentseek_graph"
# How long a tool's question or error waits for the results of the calls beside it.
_QUICK_TOOL_SECONDS = 1

# The place of a checkpoint, a task's id, and that task's writes.
Writes = tuple[dict[str, str], str, list[tuple[str, Any]]]


class Tasks:
    """The tasks of one attempt at a run."""

    def __init__(self, halt: Halt, save: Callable[[Writes], None]) -> None:
        """`save` must queue the writes, and not wait."""
        self.halt, self.save = halt, save
        # By namespace, the tasks that have started and not succeeded.
        self.unfinished: dict[str, _Task] = {}

    def follow(self) -> None:
        """Call this in the asyncio task that is about to run the graph."""
        _follow_langgraph()
        follow_branches()
        current_scope.set(Scope())
        _tasks.set(self)

    def unsaved(self) -> Iterator[Writes]:
        """What the unfinished tasks had got done, and LangGraph has not saved."""
        for task in list(self.unfinished.values()):
            yield from task.unsaved()


_tasks: ContextVar[Tasks] = ContextVar("tasks")


@dataclass
class _Graph:
    """One call of the root graph or of a subgraph."""

    loop: Any
    scope: Scope
    guard: Guard | None
    all_tasks: Tasks
    # The halt that stops the graph between two steps. None if the graph could not go on from there.
    halted_by: Reach | None
    # Whether the graph starts from a step that had been interrupted.
    has_asked: bool = False
    # The checkpoint that the graph found at its start.
    loaded_id: str = ""
    # By their paths, the tasks that have started.
    tasks: dict[Any, "_Task"] = field(default_factory=dict)

    @property
    def is_root(self) -> bool:
        return not self.scope.path

    def on_exit(self, _: Any, error: BaseException | None, __: Any) -> None:
        self.scope.close(error)
        is_drained = isinstance(error, GraphDrained) and self.all_tasks.halt.reaches(Reach.NODES)
        if is_drained or isinstance(error, FenceLost):
            halt_here()


class _Task:
    """Stands in for a task's runnable, which a retry policy calls once for each try."""

    def __init__(self, graph: _Graph, task: Any) -> None:
        self._graph, self._runnable = graph, task.proc
        self._id, self._path, self._writes = task.id, task.path, task.writes
        node = None if self.is_called else graph.loop.nodes.get(task.name)
        self._call = task.name, task.input
        self._node = node and node.bound
        self._step = task.config["metadata"].get("langgraph_step")
        self._namespace = task.config["configurable"]["checkpoint_ns"]
        self._checkpoint_id = graph.loop.checkpoint["id"]
        self._scope: Scope | None = None
        self._tool_calls = tool_calls.ToolCalls()
        self._unsaved_answers: list[tuple[str, Any]] = []
        self._answers = task.config["configurable"][SCRATCHPAD].resume
        self._counters = {
            name: CallNumbers(f"{task.id} {name}", graph.loop.checkpoint_pending_writes, self._save)
            for name in ("call_counter", "subgraph_counter")
        }
        for name, counter in self._counters.items():
            object.__setattr__(task.config["configurable"][SCRATCHPAD], name, counter)
        graph.tasks[task.path] = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runnable, name)

    def invoke(self, given: Any, config: Any) -> Any:
        with self._trying(config):
            return self._runnable.invoke(given, config)

    async def ainvoke(self, given: Any, config: Any) -> Any:
        await self._get_ready()
        with self._trying(config):
            try:
                return await self._runnable.ainvoke(given, config)
            finally:
                await self._let_tools_finish()

    async def astream(self, given: Any, config: Any) -> AsyncIterator[Any]:
        await self._get_ready()
        with self._trying(config):
            try:
                async for chunk in self._runnable.astream(given, config):
                    yield chunk
            finally:
                await self._let_tools_finish()

    @property
    def is_called(self) -> bool:
        """Whether this is a `@task`, whose result another task's code is waiting for."""
        return self._path[-1] is True

    def halt_of_subgraph(self) -> Reach:
        return (isinstance(self._node, Pregel) and self._graph.halted_by) or Reach.CALLED_NODES

    def unsaved(self) -> Iterator[Writes]:
        if place := self._place():
            if (guard := self._graph.guard) and any(map(guard.is_wake_up, self._answers)):
                # A sync task may still be running. Its event, unlike an answer, comes only once.
                yield place, self._id, [(RESUME, list(self._answers))]
            elif self._unsaved_answers:
                yield place, self._id, self._unsaved_answers
            for task_id, writes in self._tool_calls.as_writes():
                yield place, task_id, writes

    def _place(self) -> dict[str, str] | None:
        """The place of the task's checkpoint, if the task's graph saves any."""
        if self._graph.loop.checkpointer is None:
            return None
        settings = self._graph.loop.config["configurable"]
        place = {"thread_id": settings["thread_id"], "checkpoint_id": self._checkpoint_id}
        return place | {"checkpoint_ns": settings.get("checkpoint_ns", "")}

    def _save(self, task_id: str, writes: list[tuple[str, Any]]) -> None:
        if place := self._place():
            self._graph.all_tasks.save((place, task_id, writes))

    async def _get_ready(self) -> None:
        if not self._graph.is_root:
            return
        # A task can wait for its checkpoint's commit only if the saver has been given that.
        if not (saving := self._graph.loop._put_checkpoint_fut).done():
            await asyncio.wait([saving])
        if self._graph.guard and self._graph.has_asked:
            await self._graph.guard.load()

    async def _let_tools_finish(self) -> None:
        """A `ToolNode` leaves its other calls running when one raises, and they are paid for."""
        if self._scope is None or ((task := asyncio.current_task()) and task.cancelling()):
            return
        if self._scope.is_halted:
            await self._tool_calls.finish()
        elif self._scope.is_tool_node:
            await self._tool_calls.finish(_QUICK_TOOL_SECONDS)

    @contextmanager
    def _trying(self, config: Any) -> Iterator[None]:
        graph, guard, scope = self._graph, self._graph.guard, self._begin_a_try()
        asking = guarded(guard, scope, self._runnable, config) if guard else nullcontext()
        try:
            with scope.entered(), setting(tool_calls.current_calls, self._tool_calls), asking:
                if graph.halted_by:
                    place = Reach.CALLED_NODES if self.is_called else graph.halted_by
                    graph.all_tasks.halt.check(place)
                yield
        except (asyncio.CancelledError, GeneratorExit):
            self._keep_answers()
            raise
        except BaseException:
            if not scope.is_halted:
                raise
        if scope.is_halted:
            self._keep_answers()
            self._writes.clear()
            if self.is_called:
                halt_here()
            # To LangGraph this is no failure, and it lets the step's other tasks finish.
            raise GraphDrained
        graph.all_tasks.unfinished.pop(self._namespace, None)
        if scope.on_success:
            scope.on_success()

    def _begin_a_try(self) -> Scope:
        graph, earlier = self._graph, self._scope
        self._scope = scope = self._new_scope(earlier)
        scope.namespace, scope.step_tasks = self._namespace, graph.loop.tasks
        scope.is_tool_node = tool_calls.is_tool_node(self._node)
        scope.is_unsaved = graph.loop.checkpointer is None
        scope.root.tasks[self._namespace] = scope
        graph.all_tasks.unfinished[self._namespace] = self
        if earlier:
            for counter in self._counters.values():
                counter.begin_a_try()
            earlier.replace()
            withdraw_try(self._namespace)
        return scope

    def _new_scope(self, earlier: Scope | None) -> Scope:
        graph, path = self._graph, self._path
        if self.is_called and (caller := graph.tasks.get(path[1])) and caller._scope:
            numbers = caller._counters["call_counter"]
            scope = caller._scope.below(f"task {numbers.within_its_try(path[2])}")
            if place := numbers.places.get(path[2]):
                scope.lasting_path = (*caller._scope.lasting_path, "task", *place)
            return scope.retries_an_equal_call(lambda: self._call)
        if graph.is_root:
            root = RootTask(self._checkpoint_id, self._checkpoint_id == graph.loaded_id)
            root.place = self._step, *path
            scope = Scope(root=earlier.root if earlier else root).below(self._id)
            scope.parent = None
            return scope
        # A task's path is the node's name, or the number of a `Send`.
        return graph.scope.below(f"step {self._step}", *map(str, path[1:]))

    def _keep_answers(self) -> None:
        """Without the answers, a run that goes on from here would ask the questions again."""
        self._unsaved_answers = [write for write in self._writes if write[0] == RESUME][-1:]


@installer
def _follow_langgraph() -> None:
    """Outside a run, where there is no scope, LangGraph works as ever."""
    patch(_Loop, "__init__", _following_graphs(_Loop.__init__))
    patch(_Loop, "_first", _following_starts(_Loop._first))
    patch(_runner, "run_with_retry", _following_tasks(_runner.run_with_retry))
    patch(_runner, "arun_with_retry", _following_tasks(_runner.arun_with_retry))
    allow_subgraphs_without_checkpoints()
    tool_calls.follow_tool_calls()


def _following_graphs(init: Callable[..., None]) -> Callable[..., None]:
    @wraps(init)
    def following(loop: Any, given: Any, *args: Any, **kwargs: Any) -> None:
        init(loop, given, *args, **kwargs)
        if (scope := current_scope.get()) is None:
            return
        if scope.is_in_transaction:
            # On SQLite the graph's first save would wait for ever for the transaction around it.
            raise RuntimeError("A graph cannot be called inside a `once` function.")
        tasks, guard = _tasks.get(), current_guard.get()
        if scope.path:
            own = _subgraph_scope(scope, (list(loop.nodes), given))
            graph = _Graph(loop, own, guard, tasks, _halt_of(loop, scope, tasks))
            if graph.halted_by != Reach.NODES and getattr(loop, "control", 0) is tasks.halt.control:
                # LangGraph would raise its `GraphDrained`, an `Exception`, into the caller's code.
                loop.control = None
        else:
            graph = _Graph(loop, scope, guard, tasks, Reach.NODES)
            withdraw_into(loop.stream)
        loop.config = {**loop.config, "configurable": loop.config["configurable"] | {_GRAPH: graph}}

    return following


def _subgraph_scope(caller: Scope, what: Any) -> Scope:
    """`what` is the graph's nodes and its input."""
    scope, (path, is_sure) = caller.next("graph"), current_branch(caller).next("graph")
    if not is_sure:
        path = caller.next(f"graph of {likeness(what)}").path[-1:]
    scope.lasting_path = (*caller.lasting_path, *path)
    return scope.retries_an_equal_call(lambda: what)


def _halt_of(loop: Any, caller: Scope, tasks: Tasks) -> Reach | None:
    if not loop.is_nested or loop.checkpointer is None or loop.durability == "exit":
        return None
    task = tasks.unfinished.get(caller.namespace)
    return task.halt_of_subgraph() if task else Reach.CALLED_NODES


def _following_starts(start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(start)
    def following(loop: Any, *args: Any, **kwargs: Any) -> Any:
        graph = loop.config["configurable"].get(_GRAPH)
        if not isinstance(graph, _Graph):
            return start(loop, *args, **kwargs)
        graph.has_asked = any(write[1] == INTERRUPT for write in loop.checkpoint_pending_writes)
        graph.loaded_id = loop.checkpoint["id"]
        started = start(loop, *args, **kwargs)
        # A graph that takes an input makes a checkpoint of it.
        if is_resumed := loop.checkpoint["id"] == graph.loaded_id:
            restore_counts(loop)
        if not graph.is_root:
            graph.scope.is_resumed = is_resumed
            graph.scope.root.graphs["|".join(loop.checkpoint_ns)] = graph.scope
            graph.scope.open()
            loop.stack.push(graph.on_exit)
        # A resume passes a breakpoint by marking the graph's channels as seen. One that a deploy
        # has removed would count as news, and stop the thread there every time.
        versions, seen = loop.checkpoint["channel_versions"], loop.checkpoint["versions_seen"]
        if INTERRUPT in seen:
            seen[INTERRUPT] |= {key: x for key, x in versions.items() if key not in loop.channels}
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
