"""Sleeps and waits for events: the list, waking a thread, and sending it the event."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, QueryDict

from agentseek.console.approvals.questions import typed_json, typed_text
from agentseek.console.runs.reruns import check_unchanged
from agentseek.console.shared.actions import Action, Done
from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.lists import id_search
from agentseek.console.shared.markup import clip, clock, code, short, when
from agentseek.console.shared.waits import problem_of, shown_waits, status_of, subject_of
from agentseek.core.db.bridge import atomic
from agentseek.core.encoding import column_text
from agentseek.core.errors import Conflict
from agentseek.core.http.schemas import validated
from runs.models import Run
from runs.waits import events, waking
from runs.waits.models import Outcome, Wait, WaitKind
from threads.models import Thread

_OVER = "The wait is over."
_KINDS = (WaitKind.SLEEP, WaitKind.EVENT)


def wake(wait: Wait, form: QueryDict) -> Done:
    with _still_open(wait, form):
        run = waking.wake(wait.thread_id, early=wait)
        if not (run and Wait.objects.filter(pk=wait.pk, woken_by=run.pk).exists()):
            raise Conflict(_OVER)
    return Done(f"Woke the thread, as run {short(run.pk)}.")


def send(wait: Wait, form: QueryDict) -> Done:
    """The event is kept only if it wakes the thread now, so no later wait takes a stray one."""
    if wait.kind != WaitKind.EVENT:
        raise Conflict("A sleep takes no event.")
    data = typed_json(typed_text(form, "data"), "The event's data")
    event = validated(events.EventIn, {"name": wait.name, "data": data})
    with _still_open(wait, form):
        event_id = events.keep(wait.thread_id, event, None)
        run = waking.wake(wait.thread_id)
        if not (run and Wait.objects.filter(thread=wait.thread_id, event_id=event_id).exists()):
            raise Conflict("Its deadline has passed, or its event has come. Wake it instead.")
    return Done(f"Sent the event {wait.name}, which started run {short(run.pk)}.")


@contextmanager
def _still_open(wait: Wait, form: QueryDict) -> Iterator[None]:
    """A transaction with the thread locked. The second request of a double click is refused."""
    with atomic():
        thread = waking.lock_for_a_wake_up(wait.thread_id)
        if (current := shown_waits().filter(pk=wait.pk, closed_at=None).first()) is None:
            raise Conflict(_OVER)
        if current.waking:
            raise Conflict("The thread is being woken already.")
        # A list's form, which is for many threads, has no revision.
        if "revision" in form:
            check_unchanged(thread, form.get("revision"))
        yield


class StatusFilter(admin.SimpleListFilter):
    title = parameter_name = "status"
    conditions = {
        "open": Q(closed_at=None),
        "stuck": Q(closed_at=None) & (~Q(problem="") | Q(woken_by__isnull=False, waking=None)),
        "closed": Q(closed_at__isnull=False),
        "given_up": Q(closed_at__isnull=False, outcome=Outcome.GIVEN_UP),
    }

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name.replace("_", " ").capitalize()) for name in self.conditions]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(self.conditions.get(self.value() or "", Q()))


class KindFilter(admin.SimpleListFilter):
    title = parameter_name = "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(kind.value, kind.label) for kind in _KINDS]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(kind=self.value()) if self.value() in _KINDS else queryset


class WaitAdmin(ConsoleAdmin):
    list_display = ("subject", "state", "in_thread", "deadline", "trouble", "opened")
    deadline = column("Deadline", "due_at", when, is_sortable=True)
    opened = column("Opened", "opened_at", when)
    list_filter = (StatusFilter, KindFilter)
    lookups = ("status", "kind", "thread")
    ordering = ("-pk",)
    search_help_text = "A thread's id or its start, or the start of an event's name."
    when_empty = "One appears here when a graph calls agentseek.sleep or agentseek.wait_for_event."
    body = "wait"
    offers = {
        "wake": Action("Wake now", "wake_wait", wake, in_bulk=True),
        "send": Action("Send the event", "wake_wait", send),
    }

    @admin.display(description="Wait")
    def subject(self, wait: Wait) -> str:
        return subject_of(wait)

    @admin.display(description="Status")
    def state(self, wait: Wait) -> str:
        return status_of(wait)

    @admin.display(description="Thread")
    def in_thread(self, wait: Wait) -> str:
        return self.link(Thread, wait.thread_id)

    @admin.display(description="Problem")
    def trouble(self, wait: Wait) -> str:
        return clip(problem_of(wait))

    def get_queryset(self, request: HttpRequest) -> QuerySet[Wait]:
        return shown_waits().exclude(kind=WaitKind.QUESTION)

    def matching(self, term: str) -> Q:
        return id_search(term, "thread__pk") | Q(name__startswith=column_text(term))

    def heading(self, row: Wait) -> str:
        return f"Wait for {row.name}" if row.name else "Sleep"

    def buttons(self, row: Wait) -> list[str]:
        return []

    def version(self, row: Any) -> str:
        return f"{_revision(row)} {row.closed_at} {row.waking} {row.check_at}"

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        facts = {
            "Thread": self.in_thread(row),
            "Node": row.node and code(row.node),
            "Opened": when(row.opened_at),
            "Deadline": clock(row.due_at) if row.due_at else "None",
            "Next try": row.problem and row.check_at and when(row.check_at),
            "Wake-up": row.woken_by and self.link(Run, row.woken_by),
            "Closed": row.closed_at and when(row.closed_at),
        }
        return {
            "status": status_of(row),
            "problem": problem_of(row),
            "facts": facts,
            "is_waiting": not (row.closed_at or row.waking),
            "revision": _revision(row),
        }


def _revision(wait: Wait) -> int | None:
    return Thread.objects.filter(pk=wait.thread_id).values_list("revision", flat=True).first()
