import json
import os
import re
from functools import lru_cache
from typing import Any, Self
from uuid import UUID, uuid5

from django.db import models
from django.utils import timezone

from agentseek.core import clock
from agentseek.core.auth.makers import Made
from agentseek.core.config.project import project
from agentseek.core.db.bridge import atomic
from agentseek.core.db.fields import ExactJSONField
from agentseek.core.db.metadata_field import MetadataField
from agentseek.core.db.sealed_fields import customer_of_row, update_row
from agentseek.core.encryption.sealing import NO_SECRET
from agentseek.core.encryption.waiting import for_customer
from agentseek.core.errors import ConfigError, Conflict, Invalid, NotFound
from assistants.rollouts import Rollout

_GRAPH_NAMESPACE = UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")
_VERSIONED = ("graph_id", "name", "description", "config", "context", "metadata")


@lru_cache(maxsize=1024)
def default_assistant_id(graph_id: str) -> UUID:
    return uuid5(_GRAPH_NAMESPACE, graph_id)


def graph_of_default(assistant_id: UUID) -> str | None:
    """The graph whose default assistant this is, if any."""
    return next((x for x in project().graphs if default_assistant_id(x) == assistant_id), None)


class Definition(models.Model):
    """What each version of an assistant records."""

    graph_id = models.CharField(max_length=255)
    name = models.TextField()
    description = models.TextField(null=True, blank=True)  # noqa: DJ001 (the API tells null from "")
    config = ExactJSONField(default=dict)
    context = ExactJSONField(default=dict)
    metadata = MetadataField(default=dict, blank=True)
    version = models.PositiveIntegerField(default=1)
    created_at = models.DateTimeField(default=timezone.now)

    # False for a row whose caller sees it only because it is a graph's default assistant.
    shows_settings = True

    class Meta:
        abstract = True

    def shown_definition(self) -> dict[str, Any]:
        return self.definition() | ({} if self.shows_settings else {"config": {}, "context": {}})

    def definition(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _VERSIONED}


class AssistantQuerySet(models.QuerySet["Assistant"]):
    def find(self, assistant_id: UUID) -> "Assistant":
        try:
            return self.get(pk=assistant_id)
        except Assistant.DoesNotExist:
            raise NotFound(f"There is no assistant {assistant_id}.") from None

    def seen_through(self, allowed: models.Q) -> Self:
        """The assistants that pass an auth filter, and the default ones, which anyone may run."""
        if not allowed:
            return self
        passes = models.Case(models.When(allowed, then=True), default=False)
        is_default = models.Q(pk__in=[default_assistant_id(x) for x in project().graphs])
        return self.filter(allowed | is_default).annotate(shows_settings=passes)

    def matching(self, metadata: dict[str, Any], graph_id: str | None, name: str | None) -> Self:
        found = self.filter(metadata__holds=metadata) if metadata else self
        found = found.filter(graph_id=graph_id) if graph_id else found
        return found.filter(name__regex="".join(map(_in_any_case, name))) if name else found

    def add(self, assistant_id: UUID, **definition: Any) -> tuple["Assistant", bool]:
        """The assistant with this id, and whether this call made it."""
        # By the clock of runs, which `runs.comparison` holds against it.
        clock.synchronize()
        now = clock.now()
        with atomic():
            assistant, is_new = self.get_or_create(
                pk=assistant_id, defaults={**definition, "created_at": now, "updated_at": now}
            )
            if is_new:
                assistant.versions.create(version=1, created_at=now, **assistant.definition())
        return assistant, is_new

    def revise(self, assistant_id: UUID, **changes: Any) -> "Assistant":
        """Make a new version. Metadata is merged, and any other field replaced."""
        with atomic():
            assistant = self.select_for_update().find(assistant_id)
            return assistant.become(assistant.add_version(assistant, changes))

    def save_version(
        self, assistant_id: UUID, based_on: int | None = None, **changes: Any
    ) -> "AssistantVersion":
        """As `revise`, but the latest version stays. By default the new one is based on that."""
        with atomic():
            assistant = self.select_for_update().find(assistant_id)
            version = assistant.add_version(assistant.at(based_on or assistant.version), changes)
            assistant.check_graph_of(version)
        return version

    def set_latest(self, assistant_id: UUID, version: int, stamp: dict[str, Any]) -> "Assistant":
        """The metadata does not go back with the rest, since it says who has access."""
        with atomic():
            assistant = self.select_for_update().find(assistant_id)
            chosen = assistant.saved_version(version)
            chosen.metadata = assistant.metadata | stamp
            return assistant.become(chosen)

    def roll_out(self, assistant_id: UUID, rollout: Rollout) -> "Assistant":
        """In place of any other rollout. A share of 0 ends this version's."""
        with atomic():
            assistant = self.select_for_update().find(assistant_id)
            chosen = assistant.saved_version(rollout.version)
            if not rollout.percent:
                if assistant.rollout_version not in (None, rollout.version):
                    raise Conflict(f"Version {assistant.rollout_version} is being rolled out.")
                assistant.rollout_version = assistant.rollout_percent = None
            elif chosen.version == assistant.version:
                raise Invalid(f"Version {chosen.version} is the latest, so every thread has it.")
            else:
                assistant.check_graph_of(chosen)
                if rollout != assistant.rollout and rollout.percent < 100:
                    assistant.rollouts = (assistant.rollouts or 0) + 1
                assistant.rollout_version, assistant.rollout_percent = rollout
            assistant.updated_at = clock.now()
            assistant.save()
        return assistant

    def add_default(self, graph_id: str) -> "Assistant":
        """A graph's own assistant, brought in line with `langgraph.json` and LANGGRAPH_CONFIG."""
        declared: dict[str, Any] = {}
        if description := project().graphs[graph_id].description:
            declared["description"] = description
        if config := _declared_configs().get(graph_id):
            context = config.get("configurable", {})
            declared |= {"config": mirrored(config, context), "context": context}
        identity = {"graph_id": graph_id, "name": graph_id, "metadata": {"created_by": "system"}}
        assistant, _ = self.add(default_assistant_id(graph_id), **identity, **declared)
        applied = assistant.declared or {}
        # Only what is newly declared, or each start would undo a rollback.
        wanted = {name: value for name, value in declared.items() if applied.get(name) != value}
        wanted |= {"context": declared["context"]} if "config" in wanted else {}
        if assistant.graph_id != graph_id:
            # Someone took the id before the project had this graph. Nothing of theirs may stay.
            self.filter(pk=assistant.pk).update(metadata={}, made_by="", tenant="")
            wanted = {"description": None, "config": {}, "context": {}} | identity | declared
        if any(getattr(assistant, name) != value for name, value in wanted.items()):
            assistant = self.revise(assistant.pk, **wanted)
        if applied != declared:
            with atomic():
                # A description is readable anyway, and there may be no key for a default assistant.
                customer = None if "config" in declared else NO_SECRET.id
                with for_customer(customer):
                    update_row(Assistant(pk=assistant.pk), declared=declared)
        return assistant


class Assistant(Definition, Made):
    assistant_id = models.UUIDField(primary_key=True)
    updated_at = models.DateTimeField(default=timezone.now)
    # For a graph's default assistant: what the project declared at the last start.
    declared = ExactJSONField(null=True)
    # While a share of the threads gets another version than the latest. See `rollout`.
    rollout_version = models.IntegerField(null=True, blank=True)
    rollout_percent = models.FloatField(null=True, blank=True)
    # The number of the last rollout that split the threads. A new share counts as another, or
    # whatever else changed meanwhile would be put down to the version that has grown.
    rollouts = models.IntegerField(null=True, blank=True)

    objects = AssistantQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["created_at"], name="agentseek_assistant_created"),
            models.Index(fields=["made_by"], name="agentseek_assistant_maker"),
        ]
        permissions = [("roll_back_assistant", "Can roll an assistant back to a version")]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        with for_customer(self.customer):
            super().save(*args, **kwargs)

    @property
    def customer(self) -> bytes | None:
        """Whose data key seals the row. Everybody runs a default assistant, so it is nobody's."""
        customer = customer_of_row(self)
        return None if customer and graph_of_default(self.pk) else customer

    @property
    def rollout(self) -> Rollout | None:
        version, percent = self.rollout_version, self.rollout_percent
        return Rollout(version, percent) if version and percent else None

    @property
    def is_split(self) -> bool:
        """Whether some threads get one version, and some another."""
        return self.rollout is not None and self.rollout.percent < 100

    def version_for(self, thread_id: UUID) -> int:
        rollout = self.rollout
        return rollout.version if rollout and rollout.reaches(self.pk, thread_id) else self.version

    def at(self, version: int) -> Definition:
        """The latest version costs no query."""
        return self if version == self.version else self.saved_version(version)

    def saved_version(self, version: int) -> "AssistantVersion":
        if (found := self.versions.filter(version=version).first()) is None:
            raise NotFound(f"Assistant {self.pk} has no version {version}.")
        return found

    def add_version(self, base: Definition, changes: dict[str, Any]) -> "AssistantVersion":
        """With the assistant's row locked."""
        definition = base.definition() | changes
        definition["metadata"] = self.metadata | changes.get("metadata", {})
        definition["config"] = mirrored(definition["config"], definition["context"])
        newest = self.versions.aggregate(newest=models.Max("version"))["newest"]
        return self.versions.create(version=newest + 1, based_on=base.version, **definition)

    def check_graph_of(self, version: Definition) -> None:
        if (own := graph_of_default(self.pk)) not in (None, version.graph_id):
            raise Conflict(f"The default assistant of {own!r} keeps its graph. Create another.")

    def become(self, version: "AssistantVersion") -> Self:
        """This ends any rollout."""
        self.check_graph_of(version)
        for name, value in version.definition().items():
            setattr(self, name, value)
        self.rollout_version = self.rollout_percent = None
        self.version, self.updated_at = version.version, clock.now()
        self.save()
        return self

    def as_json(self) -> dict[str, Any]:
        own = {"version": self.version, "rollout": self.rollout and self.rollout._asdict()}
        times = {"created_at": self.created_at, "updated_at": self.updated_at}
        return {"assistant_id": self.pk, **self.shown_definition(), **own, **times}


class AssistantVersion(Definition):
    assistant = models.ForeignKey(Assistant, models.CASCADE, "versions", db_index=False)
    # The version that was edited to make this one. After a rollback that is not the one before it.
    based_on = models.PositiveIntegerField(null=True, blank=True)
    sealed_for = "assistant"

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["assistant", "version"], name="agentseek_one_version")
        ]

    def __str__(self) -> str:
        return f"{self.name}, version {self.version}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        with for_customer(self.assistant.customer):
            super().save(*args, **kwargs)

    def as_json(self) -> dict[str, Any]:
        own = {"version": self.version, "created_at": self.created_at}
        return {"assistant_id": self.assistant_id, **self.shown_definition(), **own}


def mirrored(config: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    """The config with the context as its `configurable`. Old clients read one, new the other."""
    rest = {name: value for name, value in config.items() if name != "configurable"}
    return rest | {"configurable": context} if context else rest


def _in_any_case(character: str) -> str:
    """A pattern. SQLite, and Postgres in the C locale, ignore case in ASCII alone."""
    cases = {case for case in (character, character.lower(), character.upper()) if len(case) == 1}
    return f"[{''.join(sorted(cases))}]" if len(cases) > 1 else re.escape(character)


def _declared_configs() -> dict[str, dict[str, Any]]:
    expected = 'LANGGRAPH_CONFIG must be JSON such as {"graph": {"configurable": {}}}'
    try:
        configs = json.loads(os.environ.get("LANGGRAPH_CONFIG") or "{}")
    except ValueError as error:
        raise ConfigError(f"{expected}: {error}") from None
    if not isinstance(configs, dict) or not all(
        isinstance(x, dict) and isinstance(x.get("configurable", {}), dict)
        for x in configs.values()
    ):
        raise ConfigError(expected)
    return configs
