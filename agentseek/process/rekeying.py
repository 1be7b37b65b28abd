"""Sealing every stored value with the newest key, beside servers that are at work.

No note of the progress is kept. Each value says which key it has, so a second run skips the rest.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.apps import apps
from django.db.models import BinaryField, Case, QuerySet, Value, When
from django.db.models.functions import Coalesce, Length
from django.db.models.lookups import Exact

from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.bridge import atomic
from agentseek.core.db.metadata_field import MetadataField
from agentseek.core.db.sealed_fields import (
    ReadableCopy,
    SealedField,
    Unopened,
    own_customer,
    update_row,
)
from agentseek.core.encryption.errors import CannotOpen, ContextNeeded
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.sealing import key_id_of, name_of
from agentseek.core.encryption.waiting import for_customer
from agentseek.host.router import is_ours
from agentseek.store.cache import keyed_entry
from agentseek.store.models import CacheEntry
from assistants.models import Assistant, default_assistant_id
from checkpoints.resealing import resealed, sealed_columns
from runs.idempotency.keys import keyed_use
from runs.idempotency.models import UsedKey
from runs.once.digests import keyed_result, keyed_task
from runs.once.models import FinishedTask, SavedResult
from threads.state_copies import Reference, ValuesField

_ROWS, _BYTES = 200, 8 * 1024 * 1024
# The models that hold digests, each with the function that gives a row's digests keyed.
_DIGESTS: dict[Any, Callable[[Any], dict[str, Any]]] = {
    CacheEntry: keyed_entry,
    FinishedTask: keyed_task,
    SavedResult: keyed_result,
    UsedKey: keyed_use,
}


@dataclass
class Findings:
    """What one pass over the database has found."""

    rewritten: int = 0
    # By table: the rows with a value that cannot be opened.
    unreadable: Counter[str] = field(default_factory=Counter)
    # By table: the rows that have no encryption context, when there is no key for those.
    keyless: Counter[str] = field(default_factory=Counter)
    # How many values have each key now. None counts those that are not sealed.
    values: Counter[bytes | None] = field(default_factory=Counter)


class Table:
    """A model with sealed fields or with digests."""

    def __init__(self, rows: QuerySet[Any]) -> None:
        self.rows, self.meta = rows.order_by("pk"), rows.model._meta
        self.fields = [x for x in self.meta.concrete_fields if isinstance(x, SealedField)]

    def key_ids(self, row: Any) -> list[bytes | None]:
        stored = [(one, row.__dict__[one.attname]) for one in self.fields]
        sealed = [key_id_of(x.ciphertext) for _, x in stored if isinstance(x, Unopened)]
        return sealed + [None for one, x in stored if one.needs_sealing(x)]

    def review(self, row: Any) -> None:
        """Ask the project's JSON handler, if it has one, what is secret in the row's metadata."""
        for one in (x for x in self.fields if isinstance(x, MetadataField)):
            metadata = one.open(row.__dict__[one.attname], one.owner_of(row))
            with for_customer(own_customer(row)):
                project_keyring().review_metadata_now(self.meta.model_name, metadata)

    def changes(self, row: Any) -> dict[str, Any]:
        wanted = {x.name: x.when_sealed for x in self.meta.fields if isinstance(x, ReadableCopy)}
        if self.meta.model in _DIGESTS:
            wanted |= _DIGESTS[self.meta.model](row)
        changes = {name: value for name, value in wanted.items() if getattr(row, name) != value}
        for one in self.fields:
            stored, owner = row.__dict__[one.attname], one.owner_of(row)
            # A value is bound to its row's key, which may be a digest.
            new_owner = str(changes.get(self.meta.pk.name, owner))
            if new_owner != owner or not one.is_up_to_date(stored, owner):
                changes[one.name] = one.seal(one.open(stored, owner), new_owner, own_customer(row))
        return changes

    def pages(self) -> Iterator[list[Any]]:
        """Few enough rows at a time that they fit in memory, however large each is."""
        binary = [x.name for x in self.meta.concrete_fields if isinstance(x, BinaryField)]
        binary += [x.name for x in self.fields if x.get_internal_type() == "BinaryField"]
        sizes: list[Any] = [Coalesce(Length(name), 0) for name in set(binary)]
        # A reference is short, but reading it brings a large state.
        sizes += [
            Case(When(Exact(Length(x.name), Reference.LENGTH), then=_BYTES // 4), default=0)
            for x in self.fields
            if isinstance(x, ValuesField)
        ]
        rest = listed = self.rows.annotate(stored_bytes=sum(sizes, Value(0)))
        while found := list(rest.values_list("pk", "stored_bytes")[:_ROWS]):
            keys, total = [], 0
            for key, size in found:
                keys.append(key)
                if (total := total + size) > _BYTES:
                    break
            yield list(self.rows.filter(pk__gte=keys[0], pk__lte=keys[-1]))
            rest = listed.filter(pk__gt=keys[-1])


class SaverTable(Table):
    """The saver seals its columns itself."""

    def __init__(self, rows: QuerySet[Any], columns: tuple[str, ...]) -> None:
        super().__init__(rows)
        self._columns = columns

    def key_ids(self, row: Any) -> list[bytes | None]:
        return [key_id_of(value) for name in self._columns if (value := getattr(row, name))]

    def changes(self, row: Any) -> dict[str, Any]:
        if all(map(project_keyring().is_newest, self.key_ids(row))):
            return {}
        return resealed(self.rows.db, row, self._columns, row.thread_id)


def tables() -> list[Table]:
    """Found from the models, so that a new sealed field needs no line here."""
    alias = options().database
    ours = (x for x in apps.get_models() if is_ours(x._meta.app_label))
    sealed = [x for x in ours if any(isinstance(one, SealedField) for one in x._meta.fields)]
    return [
        *(Table(QuerySet(model, using=alias)) for model in dict.fromkeys([*sealed, *_DIGESTS])),
        *(SaverTable(rows, columns) for rows, columns in sealed_columns(alias)),
    ]


def count_rows() -> int:
    return sum(table.rows.count() for table in tables())


def rekey(progress: Callable[[int], object]) -> Findings:
    """One pass. `progress` gets the size of each batch of rows."""
    findings = Findings()
    for table in tables():
        for page in table.pages():
            # Outside the transaction, since it may have to wait for the project's handlers.
            stale = [row.pk for row in page if _is_stale(table, row, findings)]
            done = _rewrite(table, stale, findings) if stale else []
            for row in [x for x in page if x.pk not in stale] + done:
                findings.values.update(table.key_ids(row))
            progress(len(page))
    return findings


def reset_default_assistants(lost: str) -> int:
    """Empty what the key of this name sealed, since no graph runs without its default assistant."""
    table = Table(Assistant.objects.filter(pk__in=map(default_assistant_id, project().graphs)))
    count = 0
    with atomic():
        for row in table.rows.select_for_update():
            emptied = {
                one.name: one.get_default()
                for one in table.fields
                if isinstance(stored := row.__dict__[one.attname], Unopened)
                and name_of(key_id_of(stored.ciphertext) or b"") == lost
            }
            if "metadata" in emptied:
                emptied["metadata"] = {"created_by": "system"}
            if emptied:
                count += update_row(Assistant(pk=row.pk), **emptied)
    return count


def _is_stale(table: Table, row: Any, findings: Findings) -> bool:
    try:
        table.review(row)
        return bool(table.changes(row))
    except CannotOpen:
        findings.unreadable[str(table.meta.verbose_name_plural)] += 1
    except ContextNeeded:
        findings.keyless[str(table.meta.verbose_name_plural)] += 1
    return False


def _rewrite(table: Table, keys: list[Any], findings: Findings) -> list[Any]:
    """Returns the rows as they are now."""
    started = time.monotonic()
    done = _rewrite_locked(table, keys, findings, waits=False)
    # A busy thread's row is locked most of the time. To wait while holding no other is no deadlock.
    for key in set(keys) - done:
        _rewrite_locked(table, [key], findings, waits=True)
    # SQLite has one writer and no queue, so a server beside us needs gaps to get its turn.
    time.sleep(time.monotonic() - started)
    return list(table.rows.filter(pk__in=keys))


def _rewrite_locked(table: Table, keys: list[Any], findings: Findings, waits: bool) -> set[Any]:
    """Returns the keys of the rows that could be locked."""
    with atomic():
        chosen = table.rows.filter(pk__in=keys)
        locked = list(chosen.select_for_update(no_key=True, skip_locked=not waits))
        for row in locked:
            # A server may have changed the row since it was looked at.
            with suppress(CannotOpen, ContextNeeded):
                if changes := table.changes(row):
                    findings.rewritten += table.rows.filter(pk=row.pk).update(**changes)
    return {row.pk for row in locked}
