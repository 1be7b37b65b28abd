"""The places of a run: each try of a task, and the graphs, tools and `once` functions below it."""

from collections.abc import Callable, Container, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from langgraph.errors import GraphBubbleUp

from agentseek.core.contexts import setting
from agentseek.core.fingerprints import likeness


@dataclass(eq=False)
class RootTask:
    """What the scopes of one task of the root graph share, over all its tries in an attempt."""

    # The root graph's checkpoint, which the task's id depends on.
    checkpoint_id: str = ""
    # Whether the attempt began at that checkpoint, so that the task may have run before.
    is_replay: bool = False
    # The task's step and its path there. Unlike its id, these last without a saved checkpoint.
    place: tuple[Any, ...] = ()
    # By LangGraph's namespace: the newest try of each task, and the newest call of each subgraph.
    tasks: dict[str, "Scope"] = field(default_factory=dict)
    graphs: dict[str, "Scope"] = field(default_factory=dict)
    open_scopes: set["Scope"] = field(default_factory=set)
    has_retries: bool = False
    # `runs.once` keeps its count of calls here, once there has been one.
    calls: Any = None


@dataclass(eq=False)
class Scope:
    """One pass through a task, a subgraph, a tool call or a `once` function."""

    # The run's own path is empty. Any other starts with the id of a task of the root graph.
    # A replay finds each place under the same path, unless a model has made its tool calls anew.
    path: tuple[str, ...] = ()
    root: RootTask = field(default_factory=RootTask)
    parent: "Scope | None" = None
    is_in_transaction: bool = False
    # The place below the nearest scope that has `describe`, or else below the run. This path does
    # not depend on which of two coroutines is the quicker.
    lasting_path: tuple[str, ...] = ()
    # The first `Branch`: the code that runs in no coroutine or thread that the scope has started.
    trunk: Any = None

    # A task's namespace, and while the task runs the ids of its step's tasks, with its `@task`s.
    namespace: str = ""
    step_tasks: Container[str] = ()
    # What to do once a task has succeeded, before its writes are saved.
    on_success: Callable[[], None] | None = None
    # Whether a task's node is a `ToolNode`, whose calls are all different calls.
    is_tool_node: bool = False
    # Whether a task's graph has `checkpointer=False`, and so new ids at each replay.
    is_unsaved: bool = False
    # Whether a subgraph goes on from a checkpoint.
    is_resumed: bool = False
    # The function and the arguments of a call, which last even where the call's path does not.
    describe: Callable[[], tuple[str, Any]] | None = None

    # The tool, in the scope of a tool call.
    tool: Any = None
    # Whether a tool has returned its error as a result.
    has_failed: bool = False
    # Whether this try has failed, and the next try has begun.
    is_replaced: bool = False
    # The server has stopped something inside the scope, so what the scope returns is no result.
    is_halted: bool = False

    # The scope's `once` calls that have been made, and have no id yet.
    pending_calls: list["Scope"] = field(default_factory=list)

    _counters: dict[str, Iterator[int]] = field(default_factory=dict)
    # The scope's failed calls, by each key under which a later call is their next try.
    _failed: dict[Hashable, list["Scope"]] = field(default_factory=dict)
    _what: Callable[[], Any] | None = None

    @property
    def is_open(self) -> bool:
        return self in self.root.open_scopes

    @property
    def task(self) -> "Scope":
        """The nearest task around this scope, or else this scope."""
        return next((around for around in self.outwards() if around.namespace), self)

    @property
    def has_saved_calls(self) -> bool:
        """Whether a checkpoint of the root graph holds the task's tool calls, whose ids last."""
        return self.is_tool_node and len(self.path) == 1

    @property
    def is_undone(self) -> bool:
        """Whether this scope belongs to a try that has been replaced."""
        return any(around.is_replaced for around in self.outwards())

    @property
    def is_in_an_unsaved_graph(self) -> bool:
        return any(around.is_unsaved for around in self.outwards())

    def outwards(self) -> Iterator["Scope"]:
        """This scope, and then each scope around it."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def below(self, *names: str) -> "Scope":
        """With no name, the new scope numbers its calls along with this one's."""
        inner = Scope((*self.path, *names), self.root, self, self.is_in_transaction)
        inner.lasting_path = (*self.lasting_path, *names)
        if not names:
            inner._counters, inner._failed = self._counters, self._failed
        return inner

    def next(self, kind: str, what: Hashable = None) -> "Scope":
        """The scope of the next call of this kind, or of the next try if `what` has failed here."""
        if earlier := self._replace_failed((kind, what)):
            return self.below(earlier.path[-1])
        return self.below(f"{kind} {next(self._counters.setdefault(kind, count()))}")

    def known_by(self, describe: Callable[[], tuple[str, Any]]) -> "Scope":
        self.describe, self.lasting_path = describe, ()
        return self

    def retries_an_equal_call(self, what: Callable[[], Any]) -> "Scope":
        """If a call of `what` by the same caller has failed, this scope is that call's next try."""
        self._what, caller = what, self.parent
        if caller and caller._failed and (earlier := caller._replace_failed(likeness(what()))):
            self.lasting_path = earlier.lasting_path
        return self

    def replace(self) -> None:
        self.is_replaced = self.root.has_retries = True

    def _replace_failed(self, key: Hashable) -> "Scope | None":
        if earlier := next((x for x in self._failed.get(key, ()) if not x.is_replaced), None):
            earlier.replace()
        return earlier

    def open(self) -> None:
        self.root.open_scopes.add(self)

    def close(self, error: BaseException | None, key: Hashable = None) -> None:
        """If this scope has failed, its parent's `next` finds it under the key."""
        self.root.open_scopes.discard(self)
        self.step_tasks = ()
        has_raised = error is not None and not isinstance(error, GraphBubbleUp)
        if self.parent and (has_raised or self.has_failed):
            # The likeness is taken now, since the caller may change the input for its next call.
            for one in filter(None, (key, self._what and likeness(self._what()))):
                self.parent._failed.setdefault(one, []).append(self)
        self._what = None

    @contextmanager
    def entered(self, key: Hashable = None) -> Iterator[None]:
        with setting(current_scope, self):
            self.open()
            try:
                yield
            except BaseException as error:
                self.close(error, key)
                raise
            self.close(None, key)


# None outside a run.
current_scope: ContextVar[Scope | None] = ContextVar("current_scope", default=None)
