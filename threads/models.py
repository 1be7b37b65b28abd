import json
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, Self
from uuid import UUID

import orjson
from django.db import models
from django.dispatch import Signal
from django.utils import timezone

from agentseek.core import clock
from agentseek.core.auth.access import SERVER, Caller
from agentseek.core.auth.kept_users import KeepsUser
from agentseek.core.auth.makers import Made
from agentseek.core.config.project import project
from agentseek.core.db import sql
from agentseek.core.db.bridge import atomic
from agentseek.core.db.fields import ExactJSONField, SearchableJSONField, holds
from agentseek.core.db.indexes import ContainmentIndex
from agentseek.core.db.metadata_field import MetadataField
from agentseek.core.db.packing import unpack
from agentseek.core.db.sealed_fields import ReadableCopy, SealedTextField, refuse_search_if_sealed
from agentseek.core.errors import NotFound
from agentseek.core.secrets import masked_settings
from threads.schemas import ThreadOut
from threads.state_copies import ValuesField

# The metadata that each new run writes to its thread.
_GRAPH_KEYS = ("graph_id", "assistant_id")
# Sent with `original` and `copy`, inside the transaction that makes the copy.
thread_copied = Signal()
# The `discard_at` of a thread whose deletion has begun. See `runs.lifecycle.large_threads`.
BEING_DELETED = datetime(1970, 1, 1, tzinfo=UTC)


class ThreadStatus(models.TextChoices):
    IDLE = "idle"
    BUSY = "busy"
    INTERRUPTED = "interrupted"
    ERROR = "error"


class TtlStrategy(models.TextChoices):
    DELETE = "delete"
    KEEP_LATEST = "keep_latest"


class SearchableValuesField(ReadableCopy, SearchableJSONField):
    def deconstruct(self) -> Any:
        name, _, args, kwargs = super().deconstruct()
        return name, "agentseek.core.db.fields.SearchableJSONField", args, kwargs


class ThreadQuerySet(models.QuerySet["Thread"]):
    def kept(self) -> Self:
        """Without the threads of stateless runs that have ended."""
        return self.filter(discard_at=None)

    def find(self, thread_id: UUID) -> "Thread":
        try:
            return self.get(pk=thread_id)
        except Thread.DoesNotExist:
            raise missing_thread(thread_id) from None

    def light(self) -> Self:
        """Without the copies of the state, which may be large."""
        return self.defer("packed_values", "searchable_values")

    def for_json(self, select: Iterable[str] | None, also: Iterable[str] = ()) -> Self:
        """With only the columns that `as_json` reads for these fields, and the times."""
        names = {*(select or ThreadOut.model_fields), *also, "created_at", "updated_at"}
        return self.only(*(column for name in names for column in _COLUMNS.get(name, [name])))

    def last_run_by(self, assistant_id: UUID) -> Self:
        return self.filter(metadata__holds={"assistant_id": str(assistant_id)})

    def lock(self) -> list[UUID]:
        """Lock these threads, as everyone does, in the order of their ids, and before any run."""
        return list(self.select_for_update(no_key=True).order_by("pk").values_list("pk", flat=True))

    def holding_values(self, wanted: dict[str, Any]) -> Self:
        """Synchronous: a state too large for a searchable copy is compared here."""
        refuse_search_if_sealed("a thread's `values`")
        large = self.filter(searchable_values__isnull=True, packed_values__isnull=False)
        rows = large.values_list("pk", "packed_values").iterator(chunk_size=50)
        found = [pk for pk, packed in rows if holds(json.loads(unpack(packed)), wanted)]
        return self.filter(models.Q(searchable_values__holds=wanted) | models.Q(pk__in=found))

    def add(self, thread: "Thread") -> bool:
        """Insert the thread, unless its id is taken. Returns whether it was inserted."""
        with atomic():
            return sql.insert_if_new(self.db, thread)

    def patch(
        self, thread_id: UUID, metadata: dict[str, Any], ttl: tuple[float | None, str] | None = None
    ) -> "Thread":
        with atomic():
            thread = self.select_for_update(no_key=True).find(thread_id)
            earlier_ids = thread.graph_ids
            thread.metadata |= metadata
            if ttl is not None:
                thread.ttl_minutes, thread.ttl_strategy = ttl
            fields = ["metadata", "baseline", "ttl_minutes", "ttl_strategy", *thread.touch()]
            if thread.graph_ids != earlier_ids:
                thread.set_baseline()
            thread.save(update_fields=fields)
        return thread


class Thread(Made, KeepsUser):
    thread_id = models.UUIDField(primary_key=True)
    status = models.CharField(max_length=16, choices=ThreadStatus, default=ThreadStatus.IDLE)
    # The status that the state gives, which shows whenever no run is pending or running.
    resting_status = models.CharField(max_length=16, default=ThreadStatus.IDLE)
    metadata = MetadataField(default=dict, blank=True)
    # The last run's config. A factory needs it to build the graph that reads the state.
    # Sealed even if empty, since its key is the one that the thread keeps.
    config = ExactJSONField(default=dict, seals_empty=True)
    # The graph and config that the thread was last given by other means than a run, and when.
    baseline = ExactJSONField(null=True)
    # No foreign key: the original may be deleted.
    copied_from = models.UUIDField(null=True, blank=True)
    # If a run made the thread: the id by which a replay of that call knows it for its own.
    made_by_call = models.UUIDField(null=True, blank=True, serialize=False)
    # The run that `kept_secrets` came from. No other run's answer or retry gets them.
    kept_for = models.UUIDField(null=True, blank=True, serialize=False)

    # What the project's priority handler gave the thread. Null until that has been asked.
    run_priority = models.SmallIntegerField(null=True, blank=True)
    fairness_group = models.TextField(null=True, blank=True)  # noqa: DJ001

    # A summary of the newest checkpoint, so that listing threads loads no graph.
    packed_values = ValuesField(null=True)
    searchable_values = SearchableValuesField(null=True, blank=True)
    interrupts = ExactJSONField(default=dict)
    # True if each interrupt, which may be encrypted, is a sleep or a wait for an event. Else null.
    asks_nobody = models.BooleanField(null=True, blank=True)
    error = ExactJSONField(null=True)
    preview = SealedTextField(blank=True)
    # Whether a run with an input would replace an interrupt, a breakpoint or a failed wake-up.
    # Work that is left only because of a cancel or an edit is no pause.
    has_paused = models.BooleanField(null=True, blank=True)
    # Whether `runs.waits` may have open rows for the thread. Null if it never had any.
    has_waits = models.BooleanField(null=True, blank=True)

    # Raised by whoever changes the state, so that a slower writer can tell that it lost.
    revision = models.PositiveBigIntegerField(default=0)
    # How many events the thread's runs have logged, as of the last run that ended.
    event_seq = models.PositiveBigIntegerField(default=0)

    ttl_minutes = models.FloatField(null=True, blank=True)
    ttl_strategy = models.CharField(max_length=16, choices=TtlStrategy, default=TtlStrategy.DELETE)
    # When the sweeper should look at the thread, which has expired if `expiry` has passed too.
    expires_at = models.DateTimeField(null=True, blank=True)
    # Set when a stateless run ends. The thread stays, unseen, for as long as the run's log.
    discard_at = models.DateTimeField(null=True, blank=True)

    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)
    state_updated_at = models.DateTimeField(default=timezone.now)

    objects = ThreadQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["created_at"], name="agentseek_thread_created"),
            models.Index(fields=["updated_at"], name="agentseek_thread_updated"),
            models.Index(fields=["state_updated_at"], name="agentseek_thread_state_updated"),
            models.Index(fields=["status", "created_at"], name="agentseek_thread_status"),
            models.Index(fields=["made_by", "created_at"], name="agentseek_thread_maker"),
            # The first two columns make SQLite prefer this index to that of the status.
            models.Index(
                fields=["resting_status", "asks_nobody", "state_updated_at"],
                condition=models.Q(asks_nobody=None, resting_status="interrupted"),
                name="agentseek_thread_asking",
            ),
            ContainmentIndex(fields=["metadata"], name="agentseek_thread_metadata"),
            models.Index(
                fields=["kept_at"],
                condition=models.Q(kept_at__isnull=False),
                name="agentseek_thread_kept",
            ),
            models.Index(
                fields=["expires_at"],
                condition=models.Q(expires_at__isnull=False),
                name="agentseek_thread_expires",
            ),
            models.Index(
                fields=["discard_at"],
                condition=models.Q(discard_at__isnull=False),
                name="agentseek_thread_discard",
            ),
        ]
        permissions = [
            ("answer_thread", "Can answer a thread's interrupts"),
            ("fork_thread", "Can fork a thread from a checkpoint"),
            ("copy_thread", "Can copy a thread"),
            ("prune_thread", "Can prune a thread's checkpoints"),
            ("export_thread", "Can export a thread"),
            ("use_playground", "Can talk to assistants in the playground"),
        ]

    def __str__(self) -> str:
        return str(self.pk)

    @classmethod
    def new(
        cls,
        thread_id: UUID,
        metadata: dict[str, Any],
        maker: Caller = SERVER,
        ttl: tuple[float, str] | None = None,
    ) -> Self:
        """An unsaved thread. Without a `ttl` it gets the project's."""
        thread = cls(thread_id=thread_id, metadata=metadata, **maker.as_maker)
        thread.ttl_minutes, thread.ttl_strategy = ttl or default_ttl()
        thread.created_at = thread.updated_at = thread.state_updated_at = clock.now()
        thread.expires_at = thread.expiry
        if thread.graph_id is not None:
            thread.set_baseline()
        return thread

    @property
    def graph_id(self) -> str | None:
        graph_id = self.metadata.get("graph_id")
        return graph_id if isinstance(graph_id, str) else None

    @property
    def graph_ids(self) -> dict[str, Any]:
        return {name: self.metadata[name] for name in _GRAPH_KEYS if name in self.metadata}

    @property
    def values(self) -> Any:
        return None if self.packed_values is None else json.loads(unpack(self.packed_values))

    @property
    def expiry(self) -> datetime | None:
        """A thread's time to live counts from its last change."""
        if self.ttl_minutes is None:
            return None
        return self.updated_at + timedelta(minutes=self.ttl_minutes)

    def touch(self) -> list[str]:
        """Mark the thread as changed now. Returns the fields to save."""
        # Always forwards, so that its runs keep their order if the clock is set back.
        self.updated_at = max(clock.now(), self.updated_at + timedelta(microseconds=1))
        self.expires_at = self.expiry
        return ["updated_at", "expires_at"]

    def set_baseline(self) -> None:
        """Without saving. The thread goes back to this if all later runs are withdrawn."""
        since = self.updated_at.isoformat()
        self.baseline = {"ids": self.graph_ids, "config": self.config, "since": since}

    def switch_graph(self, ids: dict[str, Any], config: dict[str, Any]) -> None:
        """With the row locked."""
        others = {name: x for name, x in self.metadata.items() if name not in _GRAPH_KEYS}
        if (ids, config) != (self.graph_ids, self.config):
            self.metadata, self.config = others | ids, config
            self.save(update_fields=["metadata", "config"])

    def as_json(self, select: Iterable[str] | None = None) -> dict[str, Any]:
        return {name: self._json_field(name) for name in select or ThreadOut.model_fields}

    def _json_field(self, name: str) -> Any:
        if name == "values":
            packed = self.packed_values
            return None if packed is None else orjson.Fragment(unpack(packed))
        if name == "context":
            return masked_settings(self.config.get("configurable", {}))
        if name == "config":
            return masked_settings(self.config)
        if name == "ttl":
            ttl = {"strategy": self.ttl_strategy, "ttl_minutes": self.ttl_minutes}
            return None if self.ttl_minutes is None else ttl | {"expires_at": self.expiry}
        return getattr(self, name)


# For each field of the JSON that is not the column of its name.
_COLUMNS = {
    "values": ["packed_values"],
    "context": ["config"],
    "ttl": ["ttl_minutes", "ttl_strategy"],
}


def default_ttl() -> tuple[float | None, str]:
    default = project().checkpointer.ttl
    return default.default_ttl, default.strategy


def missing_thread(thread_id: UUID) -> NotFound:
    return NotFound(f"There is no thread {thread_id}.")
