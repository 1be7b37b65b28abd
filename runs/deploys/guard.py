"""An answer is given only to the question that was shown.

Each run notes, for each `interrupt()`, a hash of its value and of its node's code. A replay that
differs in both is asking something else. One that differs only in the value may just hold a time.
"""

import asyncio
from dataclasses import replace
from typing import Any

from agentseek.core.compat.interrupts import Verdict, current_guard
from agentseek.core.db.bridge import db
from agentseek.core.fingerprints import fingerprint
from assistants.graphs import Graph
from runs.deploys.code import code_hash, has_changed
from runs.deploys.models import left_by
from runs.deploys.versions import version_of
from runs.ending import Ending
from runs.models import Run, RunStatus
from runs.results import failed
from runs.values import Asked, Failure, GraphRecord
from runs.wait_values import WakeUp
from threads.summary import is_for_the_server

_CHANGED = Failure(
    "QuestionChanged",
    "The graph's code has changed, and now asks another question than the one that was answered."
    " That answer was not applied. The thread waits on the new question.",
)


class AnswerGuard:
    """Watches the questions of one attempt."""

    def __init__(self, run: Run) -> None:
        self._run = run
        # By a hash of the task, then by the place among the task's questions.
        self._questions: dict[str, dict[str, Asked]] = {}
        self._loading, self._is_loaded = asyncio.Lock(), False
        self._has_dropped = False
        self._version = ""
        self._record: GraphRecord | None = None

    def begin(self, graph: Graph) -> None:
        """In the asyncio task that is about to run the graph."""
        version = version_of(graph)
        self._version, self._record = version.whole, GraphRecord(version.state, version.nodes, {})
        current_guard.set(self)

    async def load(self) -> None:
        async with self._loading:
            if not self._is_loaded:
                earlier = await db(left_by, self._run.thread_id)
                self._questions, self._is_loaded = earlier.questions if earlier else {}, True

    def review(self, task: tuple[str, ...], index: int, value: Any, node: Any) -> Verdict:
        asked = self._questions.setdefault(key := fingerprint(task)[:16], {})
        now, shown = Asked(fingerprint(value)[:16], code_hash(node), None), asked.get(str(index))
        is_another = bool(shown and now.value != shown.value and has_changed(shown.code, now.code))
        if is_another:
            for later in [place for place in asked if int(place) > index]:
                del asked[later]
        if shown and not is_another:
            own_id = shown.own_id
        else:
            needs_id = is_another or any(one.own_id for one in asked.values())
            own_id = fingerprint([self._run.pk, key, index])[:32] if needs_id else None
        asked[str(index)] = now._replace(own_id=own_id, asker=shown.asker if shown else None)
        if self._record:
            self._record.questions[key] = dict(asked)
        return Verdict(is_another, own_id)

    def answers_dropped(self) -> None:
        self._has_dropped = True

    def keep(self, task: tuple[str, ...]) -> None:
        if self._record and (asked := self._questions.get(key := fingerprint(task)[:16])):
            self._record.questions[key] = dict(asked)

    def askers(self, task: tuple[str, ...]) -> dict[int, str]:
        asked = self._questions.get(fingerprint(task)[:16], {}) if self._questions else {}
        return {int(place): one.asker for place, one in asked.items() if one.asker}

    def shown(self, task: tuple[str, ...], index: int, value: Any, asker: str) -> None:
        asked = self._questions[key := fingerprint(task)[:16]]
        one = asked.get(str(index)) or [*asked.values()][-1]
        asked[str(index)] = one._replace(value=fingerprint(value)[:16], asker=asker)
        if self._record:
            self._record.questions[key] = dict(asked)

    def is_wait(self, value: Any) -> bool:
        return is_for_the_server(value)

    def is_wake_up(self, answer: Any) -> bool:
        return WakeUp.of(answer) is not None

    def with_record(self, ending: Ending) -> Ending:
        return replace(ending, graph_version=self._version, left_by=self._record)

    def failed_if_unanswered(self, ending: Ending) -> Ending:
        """A run whose answer was not applied has not succeeded. Its thread stays paused."""
        if not (self._has_dropped and ending.status == RunStatus.SUCCESS):
            return ending
        return replace(
            ending, status=RunStatus.ERROR, failure=_CHANGED, result=failed(_CHANGED.shown)
        )
