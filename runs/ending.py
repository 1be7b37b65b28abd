"""How a run ended. `runs.lifecycle.finish` saves it, and hands it to the features that ask."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentseek.core.config.webhook import EndingKind
from agentseek.core.encoding import dumps, jsonable
from checkpoints.operations import Save
from runs.models import FAILED, Run, RunStatus
from runs.streaming.frames import END, Batch, encode, now_in_milliseconds, stored_result
from runs.streaming.hub import Notification
from runs.values import Failure, GraphRecord
from runs.wait_values import QUESTION, OpenedWait, SeenWaits
from threads.models import ThreadStatus
from threads.summary import Summary, is_for_the_server


@dataclass(frozen=True)
class Ending:
    run: Run
    status: str
    # None leaves the thread's summary as it was.
    summary: Summary | None = None
    failure: Failure | None = None
    # The JSON that `wait` answers with, if it is at hand.
    result: bytes | None = None
    # The run failed, and has no summary because its graph cannot even read the state.
    is_unreadable: bool = False
    # The run's own row cannot be decrypted, so nothing that is sealed may be read.
    lacks_key: bool = False
    # The outputs that no checkpoint holds. They are kept in the log's last event, and go with it.
    unsaved: dict[str, Any] | None = None
    # A last checkpoint with its writes, which is saved only if the run does end so.
    saves: Sequence[Save] = ()
    # The graph that the last attempt ran, if it got as far as that.
    graph_version: str = ""
    left_by: GraphRecord | None = None
    waits: SeenWaits = field(default_factory=SeenWaits)

    @property
    def error(self) -> dict[str, str] | None:
        return self.failure.shown if self.failure else None

    @property
    def has_paused(self) -> bool:
        """A run fails and yet pauses if a deploy has changed the question that it answered."""
        is_waiting = self.summary is not None and self.summary.status == ThreadStatus.INTERRUPTED
        return is_waiting and self.status in (RunStatus.SUCCESS, RunStatus.ERROR)

    @property
    def is_unanswered(self) -> bool:
        return self.has_paused and self.status == RunStatus.ERROR

    @property
    def opened_waits(self) -> dict[str, OpenedWait]:
        """By the ids of their interrupts, the waits that the run has paused at."""
        asked = self.summary.asked if self.summary and self.has_paused else {}
        opened: dict[str, OpenedWait] = {}
        # The tools of one node raise under one id, and only one of their interrupts comes through.
        for wait in (x for x in self.waits.opened if x.interrupt.id in asked):
            key, value = wait.interrupt.id, asked[wait.interrupt.id]["value"]
            may_be_it = wait.kind == QUESTION and key not in opened and not is_for_the_server(value)
            if may_be_it or jsonable(wait.interrupt.value) == value:
                opened[key] = wait
        return opened

    @property
    def discards_thread(self) -> bool:
        """A stateless run's thread is kept while it waits, and for the retry of its wake-up."""
        return self.run.spec.temporary and not (self.opened_waits or self._has_failed_to_go_on)

    @property
    def leaves_a_pause(self) -> bool:
        """See `Thread.has_paused`."""
        is_asking = bool(self.summary and self.summary.interrupts)
        return self.has_paused or is_asking or self._has_failed_to_go_on

    @property
    def _has_failed_to_go_on(self) -> bool:
        """From a wait, whose event only a retry can now bring to its use."""
        return self.waits.had_waits and self.status in FAILED and not self.run.spec.has_input

    @property
    def kind(self) -> EndingKind:
        if self.has_paused:
            return "paused"
        return "failed" if self.status in FAILED else "ended"

    def last_events(self) -> list[bytes]:
        end = {"run_id": self.run.pk, "graph_id": self.run.graph_id, "status": self.status}
        end |= {"has_paused": self.has_paused, "error": self.error}
        end |= {"timestamp": now_in_milliseconds()}
        end |= {"unsaved": self.unsaved} if self.unsaved else {}
        error = [encode("error", dumps(self.error))] if self.error else []
        return [*error, encode(END, dumps(end))]

    def last_batch(self, first_id: int) -> Batch:
        return Batch.of(self.run, first_id, self.last_events())

    def notification(self, batch: Batch | None) -> Notification:
        run = self.run
        result = stored_result(run, self.result) if self.result and run.is_awaited else None
        return Notification(run.thread_id, run.pk, batch, has_ended=True, result=result)
