from collections.abc import Collection
from datetime import datetime
from typing import Any, Self

from django.db import models
from django.db.models import Exists, OuterRef, Q, Subquery
from django.db.models.expressions import Combinable

from agentseek.core.db.fields import ExactJSONField
from agentseek.core.errors import Conflict
from runs.models import Run
from runs.wait_values import EVENT, MAX_NAME_LENGTH, QUESTION, SLEEP, OpenedWait
from threads.models import Thread

_IS_OPEN = Q(closed_at=None)
_STOPPED = "Its wake-up was cancelled or has failed, so the thread will not go on by itself."


class WaitKind(models.TextChoices):
    QUESTION = QUESTION
    SLEEP = SLEEP
    EVENT = EVENT


class Outcome(models.TextChoices):
    ANSWERED = "answered"
    EVENT = "event", "Its event came"
    DEADLINE = "deadline", "Its time came"
    WOKEN = "woken", "Woken by an operator"
    GIVEN_UP = "given_up", "Given up"


class WaitQuerySet(models.QuerySet["Wait"]):
    def open(self) -> Self:
        return self.filter(_IS_OPEN)

    def due(self, by: datetime | Combinable) -> Self:
        return self.filter(check_at__lte=by).order_by("check_at")

    def with_wake_ups(self) -> Self:
        """For showing. `waking` is the id of a wait's wake-up, while that is pending or running."""
        # Not EXISTS, for which Postgres would hash every active run.
        waking = Run.objects.active().filter(pk=OuterRef("woken_by")).values("pk")
        return self.defer("default").annotate(waking=Subquery(waking))

    def check_answer(self, interrupt_ids: Collection[str], at: datetime) -> None:
        """For a client's answer, which is to be given at that time. With no ids, it has no aim."""
        for wait in self.open().filter(interrupt_id__in=interrupt_ids or [""]).defer("default"):
            if wait.kind != QUESTION:
                raise Conflict("The thread is asleep, or waits for an event. It asks nothing.")
            # If the wake-up was refused, as for a missing key, a person may still answer.
            if wait.due_at and wait.due_at <= at and not (wait.check_at and wait.problem):
                raise Conflict(f"The answer is late. Its deadline is {wait.due_at.isoformat()}.")


class Wait(models.Model):
    """An interrupt that the server can answer. It is changed only with its thread locked."""

    thread = models.ForeignKey(Thread, models.CASCADE, "waits")
    # Empty from an edit of the state, which drops every interrupt, until the node asks again.
    interrupt_id = models.CharField(max_length=64, blank=True)
    # A hash of where the graph waits. A retry policy or a deploy may change the id, and not this.
    place = models.CharField(max_length=32, blank=True)
    # An edit starts the step afresh. False if that would lose an answer or a finished step.
    survives_edits = models.BooleanField(default=True)
    # The root graph's node.
    node = models.TextField(blank=True)
    kind = models.CharField(max_length=16, choices=WaitKind)
    name = models.CharField("event", max_length=MAX_NAME_LENGTH, blank=True)
    due_at = models.DateTimeField("deadline", null=True, blank=True)
    default = ExactJSONField(null=True)
    sealed_for = "thread"

    # When the server should next try to wake the thread. Null once it has done so.
    check_at = models.DateTimeField(null=True, blank=True)
    # Why the last try has failed.
    problem = models.TextField(blank=True)
    # The run that was to answer the wait. If that run has gone or ended, it was stopped too soon.
    woken_by = models.UUIDField(null=True, blank=True)
    # The event that this run brings. It is kept until a node has taken it.
    event_id = models.UUIDField(null=True, blank=True)
    outcome = models.CharField(max_length=16, choices=Outcome, blank=True)

    opened_at = models.DateTimeField()
    closed_at = models.DateTimeField(null=True, blank=True)

    objects = WaitQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(
                fields=["check_at"],
                condition=Q(check_at__isnull=False),
                name="agentseek_wait_check",
            ),
            models.Index(fields=["kind", "due_at"], condition=_IS_OPEN, name="agentseek_wait_open"),
        ]
        permissions = [("wake_wait", "Can wake a thread, or send it an event")]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()

    @property
    def is_edited(self) -> bool:
        return not self.interrupt_id

    @property
    def shown_problem(self) -> str:
        """For a row of `with_wake_ups`."""
        is_stopped = self.woken_by and not (vars(self)["waking"] or self.closed_at)
        return _STOPPED if is_stopped else self.problem

    def as_json(self) -> dict[str, Any]:
        return {
            "interrupt_id": self.interrupt_id or None,
            "kind": self.kind,
            "name": self.name or None,
            "until": self.due_at,
            "opened_at": self.opened_at,
            "closed_at": self.closed_at,
            "outcome": self.outcome if self.closed_at else None,
            "problem": self.shown_problem or None,
        }

    def is_like(self, other: OpenedWait) -> bool:
        return (self.kind, self.name) == (other.kind, other.name)

    def arm(self, at: datetime | None) -> None:
        """Without saving."""
        self.check_at, self.woken_by, self.event_id = at, None, None
        self.problem = self.outcome = ""

    def close(self, outcome: str, now: datetime) -> None:
        self.outcome, self.closed_at = outcome, now
        self.check_at, self.problem = None, ""
        self.save()


class KeptEvent(models.Model):
    """An event that was sent to a thread, until a wait takes it. The ids give their order."""

    thread = models.ForeignKey(Thread, models.CASCADE, "kept_events")
    event_id = models.UUIDField()
    name = models.CharField(max_length=MAX_NAME_LENGTH)
    data = ExactJSONField(null=True)
    sealed_for = "thread"
    created_at = models.DateTimeField()

    class Meta:
        default_permissions = ()


def has_timer() -> Exists:
    """For a query of threads: whether the server is still to wake the thread."""
    return Exists(Wait.objects.filter(thread=OuterRef("pk"), check_at__isnull=False))
