from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar
from uuid import UUID

from django.db import models
from django.db.models import Case, Exists, F, OuterRef, Q, Subquery, Value, When
from django.db.models.functions import Coalesce, Now
from django.db.models.lookups import In
from django.utils import timezone

from agentseek.core import clock
from agentseek.core.auth.access import SERVER, Caller
from agentseek.core.auth.kept_users import KeepsUser
from agentseek.core.compat.cascades import announce, announce_and_cascade
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.bridge import atomic
from agentseek.core.db.fields import ExactJSONField
from agentseek.core.db.metadata_field import MetadataField
from agentseek.core.db.sealed_fields import SealedBinaryField
from agentseek.core.errors import NotFound
from agentseek.core.secrets import masked_options
from assistants.models import Assistant
from runs.schemas import RunOut
from runs.spec import RunSpec
from runs.usage import Usage
from runs.values import Answers, EarlierAttempt, Failure, GraphRecord, Secrets
from threads.models import BEING_DELETED, Thread, ThreadQuerySet, ThreadStatus

if TYPE_CHECKING:
    T = TypeVar("T")
    Column = models.Field[T, T]

# How long the log of a run that is not resumable outlives it, or its last reader.
BRIEF_LOG = timedelta(seconds=30)


class RunStatus(models.TextChoices):
    PENDING = "pending"
    RUNNING = "running"
    SUCCESS = "success"
    ERROR = "error"
    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"


ACTIVE = ("pending", "running")
FAILED = (RunStatus.ERROR, RunStatus.TIMEOUT)
# Pending, with no other run of its thread ahead of it. Asked for pending runs, Postgres would
# expect few, and read a whole backlog by status.
_IS_NEXT = Q(is_head=True) & ~Q(status="running")
_IS_NOT_PUT_OFF = Q(run_at=F("created_at"))
IS_AWAITED_CHILD = Q(parent_run__isnull=False, is_awaited=True)


def may_be_claimed(by_this_process: bool) -> Q:
    """Whether a run may be claimed, once it is due.

    In a rolling deploy, a run of a new graph waits for a process that has that graph.
    """
    graphs = Q(graph_id__in=list(project().graphs)) if by_this_process else Q()
    return _IS_NEXT & _may_be_tried() & graphs


def _may_be_tried() -> Q:
    return Q(cancel_requested_at=None, failures__lt=options().run_max_attempts)


def _has_a_lender(of: str) -> Exists:
    running = Run.objects.active().filter(status=RunStatus.RUNNING, **{of: OuterRef(of)})
    return Exists(running.filter(lent_to=OuterRef("pk")))


class RunQuerySet(models.QuerySet["Run"]):
    def find(self, run_id: UUID) -> "Run":
        try:
            return self.get(pk=run_id)
        except Run.DoesNotExist:
            raise NotFound(f"There is no run {run_id} here.") from None

    def kept(self) -> Self:
        """Without the failed stateless runs whose logs have expired, which only the admin shows."""
        return self.filter(Q(log_expires_at__isnull=False) | Q(thread__discard_at=None))

    def active(self) -> Self:
        # A constraint ties this to the status. Asked by status, Postgres would expect few such
        # rows, and search all pending runs for those of one thread.
        return self.filter(ended_at=None)

    def undeleted(self) -> Self:
        """Without the runs of a large thread whose deletion has begun."""
        return self.exclude(thread__discard_at=BEING_DELETED)

    def due(self) -> Self:
        """Running or about to, unlike a run that has been put off, or waits out a pause."""
        is_held = Q(waits_out_pauses=True, is_head=False)
        return self.active().filter(Q(run_at__lte=clock.now()) | _IS_NOT_PUT_OFF).exclude(is_held)

    def from_the_future(self) -> Self:
        """Heads that were not put off, and that were created before the clock was set back."""
        # The CASE keeps Postgres on the index of `created_at`, where there is usually no such row.
        is_waiting = Case(When(_IS_NOT_PUT_OFF, is_head=True, then=True), default=False)
        return self.filter(is_waiting, created_at__gt=Now())

    def claimable(self, now: datetime | Now | None = None, by_this_process: bool = False) -> Self:
        due = self.filter(run_at__lte=now or clock.now()).order_by("run_at")
        return due.filter(may_be_claimed(by_this_process))

    def waiting_suspects(self) -> Self:
        return self.filter(_may_be_tried(), status="pending", attempt__gt=0, group_size__gt=0)

    def in_slots(self, of: Literal["tenant", "worker"]) -> Self:
        """The running runs, without those that use a waiting run's slot of the same `of`."""
        return self.filter(~_has_a_lender(of), status=RunStatus.RUNNING)

    def with_a_lent_place(self) -> Self:
        """Those that may start although their tenant is at its cap."""
        return self.filter(_has_a_lender("tenant"))

    def orphaned(self) -> Self:
        """Started, held by no worker, and not to be tried again: cancelled, or out of attempts."""
        return self.filter(~_may_be_tried(), status="pending", is_head=True, attempt__gt=0)

    def light(self) -> Self:
        return self.defer("kwargs", "secrets")


def has_an_active_parent() -> Q:
    """A retry of the parent may yet read such a run, so the run's log and its thread must stay."""
    # Not EXISTS, for which Postgres might hash every active run.
    parent = Run.objects.filter(pk=OuterRef("parent_run")).values("status")
    return Q(In(Coalesce(Subquery(parent), Value("")), ACTIVE))


def paused_threads() -> ThreadQuerySet:
    """The threads at an interrupt or a breakpoint. A run that is put off keeps no answer out."""
    return Thread.objects.kept().filter(
        ~Exists(Run.objects.due().filter(thread=OuterRef("pk"))),
        status__in=(ThreadStatus.INTERRUPTED, ThreadStatus.BUSY),
        resting_status=ThreadStatus.INTERRUPTED,
    )


class Run(KeepsUser):
    run_id = models.UUIDField(primary_key=True)
    # `runs.lifecycle.leftovers` hears these announcements.
    thread = models.ForeignKey(Thread, announce_and_cascade, "runs", db_index=False)
    # A run that has ended outlives its assistant.
    assistant = models.ForeignKey(Assistant, announce, "runs", db_constraint=False, db_index=False)
    # Null in a run of a release that did not record it, and in one that outlived an erasure.
    assistant_version = models.IntegerField(null=True, blank=True)
    # The number of the assistant's rollout, if one chose between two versions for this run.
    rollout = models.IntegerField(null=True, blank=True)
    graph_id = models.CharField(max_length=255)
    # Whose share and budget the run counts against. Empty without `auth`.
    tenant = models.TextField(blank=True, default="", db_default="")
    # The thread's priority, from -5 (first) to 5.
    priority = models.SmallIntegerField(default=0, db_default=0)
    status = models.CharField(max_length=16, choices=RunStatus, default=RunStatus.PENDING)
    metadata = MetadataField(default=dict, blank=True)
    kwargs = ExactJSONField(default=dict)
    multitask_strategy = models.CharField(max_length=16, default="enqueue")
    # The caller and any credentials. Only the graph sees them, and only until the run ends.
    secrets: "Column[Secrets | None]" = ExactJSONField(null=True, kind=Secrets)
    answers: "Column[Answers | None]" = ExactJSONField(null=True, kind=Answers, is_secret=False)
    # Whether the creator waits for the result, which is then sent along with the news of its end.
    is_awaited = models.BooleanField(default=False)

    # The run that started this one. Either row may be deleted first.
    parent_run = models.ForeignKey(
        "self",
        models.DO_NOTHING,
        "children",
        null=True,
        blank=True,
        db_constraint=False,
        db_index=False,
    )
    # The ids of the runs above this one that were going when it was created. The parent is last.
    ancestors = models.JSONField(null=True, blank=True)
    # While this run waits, the run that it lends to. See `runs.lifecycle.children`.
    lent_to = models.UUIDField(null=True, blank=True)
    # As `usage`, for the runs that have this one among their `ancestors`.
    children_usage = models.JSONField(null=True, blank=True)

    run_at = models.DateTimeField(default=timezone.now)
    # The one run of its thread that is running or may be claimed. The others wait behind it.
    is_head = models.BooleanField(default=False)
    # For a delayed run or a cron's that would replace what a paused thread waits for.
    waits_out_pauses = models.BooleanField(null=True, blank=True)
    # The fencing token. Each claim raises it.
    attempt = models.PositiveIntegerField(default=0)
    # How many lost attempts were put down to the run itself.
    failures = models.PositiveIntegerField(default=0)
    # Above 0 for a suspect, a run that may be what kills its workers: how many suspects may share
    # a process with it, itself included. See `runs.lifecycle.retry_policy`.
    group_size = models.IntegerField(db_default=0, default=0)
    worker = models.CharField(max_length=255, blank=True)
    earlier_attempts: "Column[list[EarlierAttempt] | None]" = ExactJSONField(
        null=True, kind=EarlierAttempt, is_secret=False
    )
    cancel_requested_at = models.DateTimeField(null=True, blank=True)
    cancel_reason = models.CharField(max_length=64, blank=True)

    # The run's event `n` is its thread's event `seq_base + n + 1`.
    seq_base = models.PositiveBigIntegerField(default=0)
    # As of the end of the last attempt.
    event_count = models.PositiveBigIntegerField(default=0)
    log_expires_at = models.DateTimeField(null=True, blank=True)

    failure: "Column[Failure | None]" = ExactJSONField(null=True, kind=Failure)
    # For a stateless run: its retry, whose own row may be deleted first.
    retried_as = models.UUIDField(null=True, blank=True)
    # Whether the run succeeded only as far as an interrupt or a breakpoint.
    has_paused = models.BooleanField(default=False)
    # How many of the approvals that the run asked for were rejected. Null if none was.
    rejections = models.IntegerField(null=True, blank=True)
    # The thread's newest checkpoint when the run ended.
    checkpoint_id = models.CharField(max_length=64, blank=True)
    # A hash of the graph that the last attempt ran.
    graph_version = models.CharField(max_length=16, blank=True, default="", db_default="")
    # Null unless the run left its thread with work to do.
    left_by: "Column[GraphRecord | None]" = ExactJSONField(null=True, kind=GraphRecord)
    # The fields of `Usage`, over all its attempts so far. Null until it has called a model.
    usage = models.JSONField(null=True, blank=True)

    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    objects = RunQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["thread"], condition=Q(is_head=True), name="agentseek_run_one_head"
            ),
            models.CheckConstraint(
                condition=Q(status__in=ACTIVE, ended_at__isnull=True)
                | (~Q(status__in=ACTIVE) & Q(ended_at__isnull=False)),
                name="agentseek_run_active_until_ended",
            ),
            models.CheckConstraint(
                condition=Q(is_head=True) | ~Q(status="running"), name="agentseek_run_head_runs"
            ),
        ]
        indexes = [
            models.Index(fields=["thread", "created_at"], name="agentseek_run_of_thread"),
            models.Index(fields=["created_at"], name="agentseek_run_created"),
            models.Index(
                fields=["kept_at"], condition=Q(kept_at__isnull=False), name="agentseek_run_kept"
            ),
            models.Index(fields=["status", "created_at"], name="agentseek_run_status"),
            models.Index(
                fields=["thread", "run_at"],
                condition=Q(ended_at__isnull=True),
                name="agentseek_run_active",
            ),
            models.Index(
                fields=["priority", "tenant", "run_at"],
                condition=_IS_NEXT,
                name="agentseek_run_next",
            ),
            models.Index(
                fields=["tenant", "status"],
                # The second half always holds. It keeps a query that names no tenant off the index.
                condition=Q(ended_at__isnull=True, tenant__isnull=False),
                name="agentseek_run_of_tenant",
            ),
            models.Index(
                fields=["attempt"],
                condition=Q(status="pending", attempt__gt=0),
                name="agentseek_run_requeued",
            ),
            models.Index(
                fields=["attempt"], condition=Q(attempt__gt=1), name="agentseek_run_retried"
            ),
            models.Index(
                fields=["log_expires_at"],
                condition=Q(log_expires_at__isnull=False),
                name="agentseek_run_log_expires",
            ),
            models.Index(
                fields=["parent_run", "created_at"],
                condition=Q(parent_run__isnull=False),
                name="agentseek_run_children",
            ),
            models.Index(
                fields=["priority", "tenant", "run_at"],
                condition=_IS_NEXT & IS_AWAITED_CHILD,
                name="agentseek_run_next_child",
            ),
        ]
        permissions = [
            ("cancel_run", "Can cancel a run"),
            ("retry_run", "Can retry a run"),
            ("export_run", "Can export runs"),
        ]

    def __str__(self) -> str:
        return str(self.pk)

    @cached_property
    def spec(self) -> RunSpec:
        return RunSpec.from_kwargs(self.kwargs)

    @property
    def caller(self) -> Caller:
        """Whoever started the run. Once it has ended, that is forgotten."""
        return self.secrets.caller if self.secrets else SERVER

    @property
    def credentials(self) -> dict[str, Any]:
        return self.secrets.credentials if self.secrets else {}

    @property
    def started_by(self) -> str | None:
        """The user's identity. In a run that has no user, a client may set `user_id` itself."""
        return None if "user_id" in self.spec.context else self.spec.configurable.get("user_id")

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    @property
    def is_held(self) -> bool:
        """Whether the run waits out a pause, or is behind a run that may yet pause."""
        return self.is_active and bool(self.waits_out_pauses) and not self.is_head

    @property
    def error(self) -> dict[str, str] | None:
        return self.failure.shown if self.failure else None

    @property
    def spent(self) -> Usage:
        return Usage.of(self.usage)

    @property
    def spent_with_children(self) -> Usage:
        return self.spent + Usage.of(self.children_usage)

    @property
    def ancestor_ids(self) -> list[UUID]:
        return list(map(UUID, self.ancestors or ()))

    @property
    def total_usage(self) -> dict[str, Any] | None:
        return self.spent_with_children.as_json() if self.children_usage else self.shown_usage

    @property
    def shown_usage(self) -> dict[str, Any] | None:
        """None if nothing was counted because tracing is off."""
        return self.spent.as_json() if self.usage or project().agentseek.tracing else None

    @property
    def log_lifetime(self) -> timedelta:
        if_resumable = timedelta(seconds=options().run_events_ttl_seconds)
        return if_resumable if self.spec.resumable else BRIEF_LOG

    def count_outcomes(self, outcome: str) -> int:
        return sum(past.outcome == outcome for past in self.earlier_attempts or ())

    def as_json(self) -> dict[str, Any]:
        shown = {
            "kwargs": masked_options(self.kwargs),
            "langsmith_session_name": (self.spec.langsmith_tracer or {}).get("project_name"),
            "cancel_reason": self.cancel_reason or None,
            "usage": self.shown_usage,
        }
        return {x: shown[x] if x in shown else getattr(self, x) for x in RunOut.model_fields}


class Event(models.Model):
    """A batch of one run's events. See `runs.streaming.frames` for what `data` holds."""

    # No foreign keys: checking them would slow every commit, and the fence does their job.
    thread_id = models.UUIDField()
    run_id = models.UUIDField()
    first_id = models.PositiveBigIntegerField()
    count = models.PositiveIntegerField()
    last_seq = models.PositiveBigIntegerField()
    data = SealedBinaryField()
    # The size of the events, if some of their data is elsewhere. See `runs.streaming.copies`.
    whole_size = models.PositiveBigIntegerField(null=True, blank=True)
    # Only for the last event of a run that was rolled back. Any other goes with its run's log.
    expires_at = models.DateTimeField(null=True, blank=True)
    sealed_for = "run_id"

    class Meta:
        verbose_name = "event batch"
        verbose_name_plural = "event batches"
        constraints = [
            models.UniqueConstraint(fields=["thread_id", "last_seq"], name="agentseek_event_seq")
        ]
        indexes = [
            models.Index(
                fields=["expires_at"],
                condition=Q(expires_at__isnull=False),
                name="agentseek_event_expires",
            )
        ]


class WorkerQuerySet(models.QuerySet["Worker"]):
    def live(self) -> Self:
        # The database's clock: workers' clocks disagree.
        return self.filter(expires_at__gt=Now())

    def renew(self, name: str) -> None:
        expires_at = Now() + timedelta(seconds=options().lease_seconds)
        with atomic():
            if not self.filter(pk=name).update(expires_at=expires_at, runs_at_loss=None):
                self.create(
                    name=name,
                    slots=options().n_workers,
                    graphs=list(project().graphs),
                    run_timeout_seconds=options().run_timeout_seconds,
                    expires_at=expires_at,
                )


class Worker(models.Model):
    """A process that executes runs. Its one lease covers every run that it holds."""

    name = models.CharField(max_length=255, primary_key=True)
    slots = models.PositiveIntegerField()
    started_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    graphs = models.JSONField(default=list)
    run_timeout_seconds = models.FloatField()
    # The process is known to have ended, so its runs need not wait for the lease to run out.
    is_dead = models.BooleanField(db_default=False, default=False)
    # How many runs the worker held when it was lost, and how many of those were suspects.
    runs_at_loss = models.JSONField(null=True, blank=True)

    objects = WorkerQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name
