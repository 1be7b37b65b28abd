"""A graph's sleeps, events and deadlines, for the protocols that have no word for them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self
from uuid import UUID

from django.db.models import F, Subquery

from agentseek.core.db.bridge import db
from runs.models import Run, RunQuerySet
from runs.submission import acting_runs
from runs.wait_values import QUESTION
from runs.waits.models import Wait, WaitQuerySet
from threads.summary import is_for_the_server

# An interrupt as JSON: its `id`, its `value`, and perhaps a `response_schema`.
Question = dict[str, Any]


@dataclass(frozen=True)
class Pause:
    """The interrupts of a run that has paused. At a breakpoint there are none."""

    # Those that ask a person. One with a deadline also has `until`.
    questions: list[Question]
    # The values of the sleeps, and of the waits for events.
    waits: list[dict[str, Any]]

    @classmethod
    def of(cls, interrupts: list[Question]) -> Self:
        waits = [one["value"] for one in interrupts if is_for_the_server(one["value"])]
        return cls([one for one in interrupts if not is_for_the_server(one["value"])], waits)

    async def with_deadlines(self, thread_id: UUID) -> Self:
        """A question's value does not tell its deadline."""
        ids = [one["id"] for one in self.questions]
        found = Wait.objects.filter(thread=thread_id, kind=QUESTION, interrupt_id__in=ids)
        rows = found.exclude(due_at=None).order_by("pk").values_list("interrupt_id", "due_at")
        ends = {key: {"until": at.isoformat()} for key, at in await db(lambda: list(rows)) if at}
        return type(self)([one | ends.get(one["id"], {}) for one in self.questions], self.waits)

    @property
    def goes_on(self) -> bool:
        """Whether the server will wake the thread, with no answer from anybody."""
        return bool(self.waits) or self.until is not None

    @property
    def until(self) -> datetime | None:
        times = (one.get("until") for one in (*self.questions, *self.waits))
        return min(map(datetime.fromisoformat, filter(None, times)), default=None)

    def describe(self, stateless_thread: UUID | None = None) -> str:
        """For a pause that goes on. A stateless call's client has not heard of its thread."""
        events = dict.fromkeys(f'for "{one["name"]}"' for one in self.waits if one.get("name"))
        ends = [*events, *([f"until {self.until:%Y-%m-%d %H:%M:%S} UTC"] if self.until else [])]
        text = f"The agent has not finished. It waits {', or '.join(ends)}, and then goes on"
        if stateless_thread is None:
            return f"{text}."
        return f"{text} by itself on thread {stateless_thread}. This call will hear no more of it."


def noting_waits(runs: RunQuerySet) -> RunQuerySet:
    """For `has_waited`, so that a thread that never waits costs no further query."""
    return runs.annotate(thread_has_waits=F("thread__has_waits"))


def has_waited(run: Run) -> bool:
    """Whether the thread of a run from `noting_waits` has ever had a wait."""
    return vars(run)["thread_has_waits"] is not None


async def pause_of_run(run: Run, interrupts: list[Question]) -> Pause:
    pause = Pause.of(interrupts)
    return await pause.with_deadlines(run.thread_id) if has_waited(run) else pause


def ended_unseen(thread_id: UUID) -> WaitQuerySet:
    """The waits that the server has ended since a client's last run, so in no reply to a client."""
    waits = Wait.objects.filter(thread=thread_id, woken_by__isnull=False)
    by_clients = acting_runs(thread_id).exclude(pk__in=waits.values("woken_by"))
    since = Subquery(by_clients.values("started_at")[:1])
    later = Run.objects.filter(thread=thread_id, started_at__gt=since)
    return waits.filter(woken_by__in=later.values("pk"))
