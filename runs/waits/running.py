"""The waits of one attempt at a run: those that it finds open, answers, and opens."""

import threading
from dataclasses import replace
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.types import Command

from agentseek.core import clock
from agentseek.core.compat.interrupts import answers_of_task, save_answers_of_task
from agentseek.core.db.bridge import db
from agentseek.core.fingerprints import fingerprint
from agentseek.core.scopes import Scope, current_scope
from runs.ending import Ending
from runs.models import Run
from runs.wait_values import QUESTION, OpenedWait, SeenWaits, WakeUp
from runs.waits.models import Wait
from runs.waits.public import current_waits


class RunningWaits:
    def __init__(self, run: Run, has_waits: bool | None) -> None:
        """`has_waits` is the thread's, which is None if it has never waited."""
        # A run that takes a Stop back reopens the waits which that had given up.
        had_waits = bool(has_waits or (has_waits is not None and run.spec.goes_on))
        self._run, self._seen = run, SeenWaits(had_waits=had_waits)
        self._found: list[Wait] = []
        # For each try of a task, the numbers among its answers of the wake-ups that it has taken.
        self._taken: WeakKeyDictionary[Scope, set[int]] = WeakKeyDictionary()
        self._lock = threading.Lock()
        self._has_ended = False

    async def begin(self) -> None:
        """In the asyncio task that is about to run the graph."""
        current_waits.set(self)
        if self._seen.had_waits:
            found = Wait.objects.open().filter(thread=self._run.thread_id).defer("default")
            self._found = await db(lambda: list(found.order_by("pk")))

    def marked(self, given: Any) -> Any:
        """The graph's input, in which the server's own answers can be told from a client's."""
        own = [x for x in self._found if x.woken_by == self._run.pk and x.kind != QUESTION]
        if not (own and isinstance(given, Command) and isinstance(given.resume, dict)):
            return given
        answers = {
            key: WakeUp(key, x.kind, x.name, given.resume[key]).stored()
            for x in own
            if (key := x.interrupt_id) in given.resume
        }
        return replace(given, resume=given.resume | answers)

    def now(self) -> datetime:
        return clock.now()

    def open(self, wait: OpenedWait) -> datetime | None:
        """Returns the deadline, which is the one that the wait had if it is open already."""
        if _scope().is_in_an_unsaved_graph:
            raise RuntimeError("A graph that is compiled with checkpointer=False cannot wait.")
        answered = len(answers_of_task())
        place = fingerprint([_scope().path, answered])[:32]
        wait = replace(wait, place=place, survives_edits=not (answered or _scope().task.parent))
        with self._lock:
            if (earlier := self._earlier(wait)) and earlier.due_at:
                wait = replace(wait, due_at=earlier.due_at)
            self._seen.opened.append(wait)
        return wait.due_at

    def take(self, kind: str, name: str) -> WakeUp | None:
        """The task's next wake-up for such a wait.

        Not by its place, since the tools of one node share their answers and come in any order.
        """
        with self._lock:
            taken = self._taken.setdefault(_scope().task, set())
            for number, found in enumerate(map(WakeUp.of, answers_of_task())):
                if found and (found.kind, found.name) == (kind, name) and number not in taken:
                    taken.add(number)
                    if not self._has_ended:
                        self._seen.taken.add(found.interrupt_id)
                    save_answers_of_task()
                    return found
        return None

    def end(self) -> None:
        """A sync node outlives a Stop, but what it takes from now on is not saved."""
        with self._lock:
            self._has_ended = True

    def with_waits(self, ending: Ending) -> Ending:
        return replace(ending, waits=self._seen)

    def _earlier(self, wait: OpenedWait) -> Wait | None:
        alike = [x for x in self._found if x.is_like(wait)]
        if same := next((x for x in alike if x.place == wait.place), None):
            return same
        if self._run.spec.has_input or self._run.spec.checkpoint_id:
            return None
        if edited := next((x for x in alike if x.is_edited), None):
            edited.interrupt_id, edited.place = wait.interrupt.id, wait.place
        return edited


def _scope() -> Scope:
    scope = current_scope.get()
    assert scope is not None
    return scope
