"""A thread's waits, as every page shows them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from uuid import UUID
from zlib import crc32

from django.db.models import QuerySet
from django.utils.html import format_html

from agentseek.console.shared.markup import badge, code, when
from agentseek.console.shared.money import shown_error
from runs.waits.models import Outcome, Wait, WaitKind
from threads.models import Thread
from threads.summary import interrupts_by_id, is_for_the_server

# By their threads and the ids of their interrupts.
OpenWaits = dict[tuple[UUID, str], Wait]


def shown_waits() -> QuerySet[Any]:
    return Wait.objects.with_wake_ups()


def open_waits(threads: Iterable[Thread]) -> OpenWaits:
    waits = shown_waits().filter(thread__in=[x.pk for x in threads if x.has_waits], closed_at=None)
    return {(wait.thread_id, wait.interrupt_id): wait for wait in waits}


def waits_version(thread: Thread) -> int:
    """A wait can get a problem while its thread's row stays as it is."""
    return crc32(repr(sorted(map(problem_of, open_waits([thread]).values()))).encode())


def subject_of(wait: Wait) -> str:
    if wait.kind == WaitKind.EVENT:
        return format_html("Event {}", code(wait.name))
    return wait.get_kind_display()


def problem_of(wait: Any) -> str:
    return shown_error(wait.shown_problem)


def status_of(wait: Any) -> str:
    if wait.closed_at:
        tone = "idle" if wait.outcome == Outcome.GIVEN_UP else "success"
        return badge(tone, wait.get_outcome_display())
    if wait.waking:
        return badge("running", "Waking")
    return badge("error", "Stuck") if problem_of(wait) else badge("interrupted", "Waiting")


@dataclass(frozen=True)
class Pause:
    """An interrupt that is a sleep or a wait for an event."""

    id: str
    value: dict[str, Any]
    # None if the run that raised the interrupt was stopped before it could pause.
    wait: Wait | None

    @property
    def title(self) -> str:
        name = self.value.get("name")
        return format_html("Waiting for the event {}", code(name)) if name else "Asleep"

    @property
    def text(self) -> str:
        if self.wait is None:
            return "The server has no timer for it, so the thread will not go on by itself."
        if problem := problem_of(self.wait):
            return problem
        if self.wait.due_at is None:
            return "It has no deadline."
        text = "It goes on {} at the latest." if self.wait.name else "It goes on {}."
        return format_html(text, when(self.wait.due_at))


def pauses_of(thread: Thread) -> list[Pause]:
    """Empty while a run goes on, which will end them or raise them again."""
    asked = interrupts_by_id(thread.interrupts)
    own = {key: one["value"] for key, one in asked.items() if is_for_the_server(one["value"])}
    if not own or thread.runs.due().exists():
        return []
    waits = open_waits([thread])
    return [Pause(key, value, waits.get((thread.pk, key))) for key, value in own.items()]
