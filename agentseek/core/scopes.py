"""Naming the places of a run, so that a replay finds each under the name that it had before."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count


@dataclass
class Scope:
    """One pass through a task, a tool call or a `once` function. A replay gets a new one."""

    # Empty for the run itself. Below that, it starts with the id of a task of the root graph.
    path: tuple[str, ...] = ()
    # The root graph's checkpoint, which that id depends on.
    checkpoint_id: str = ""
    is_in_transaction: bool = False
    _counters: dict[str, Iterator[int]] = field(default_factory=dict)
    _failed: dict[Hashable, str] = field(default_factory=dict)

    def below(self, *names: str) -> "Scope":
        return Scope((*self.path, *names), self.checkpoint_id, self.is_in_transaction)

    def next(self, kind: str, what: Hashable = None) -> "Scope":
        """For the next call of this kind. If `what` has failed here, this is that call again."""
        name = self._failed.pop((kind, what), None)
        return self.below(name or f"{kind} {next(self._counters.setdefault(kind, count()))}")

    @contextmanager
    def calling(self, inner: "Scope", kind: str, what: Hashable = None) -> Iterator[None]:
        """Enter what `next` gave. Code that tries again then numbers its calls as a replay will."""
        try:
            with inner.entered():
                yield
        except Exception:
            self._failed[kind, what] = inner.path[-1]
            raise

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = current_scope.set(self)
        try:
            yield
        finally:
            # An abandoned generator is closed in another context.
            with suppress(ValueError):
                current_scope.reset(token)


# None outside a run.
current_scope: ContextVar[Scope | None] = ContextVar("current_scope", default=None)
