"""Columns that are encrypted when the project has a key, each value bound to its row.

A value is opened when its attribute is first read, so a row with one bad value can still be listed
and deleted. `values()` gives it unopened. `save()`, `bulk_create()`, `update_row` and
`sql.update` seal for the row. A queryset's `update()` knows no row, so it refuses such a value.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from django.db import models
from django.db.models import Q
from django.db.models.query_utils import DeferredAttribute
from django.db.models.signals import pre_save
from django.dispatch import receiver

from agentseek.core.encryption.errors import CannotOpen, SealedSearch
from agentseek.core.encryption.keyring import Keyring
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.sealing import NO_SECRET, customer_of, is_well_formed, key_id_of
from agentseek.core.encryption.waiting import KeyNotLoaded, current_customer

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
else:
    _Field = object

M = TypeVar("M", bound=models.Model)

_CUSTOMER = "_customer_key_id"
_PREFIX = "sealed:"


class Unopened:
    """A value in the form in which it is stored."""

    ciphertext: bytes


class Sealed(Unopened, bytes):
    @property
    def ciphertext(self) -> bytes:  # type: ignore[override]
        return self


class _OpeningAttribute(DeferredAttribute):
    def __get__(self, row: Any, kind: Any = None) -> Any:
        value = super().__get__(row, kind)
        if isinstance(value, Unopened):
            field: Any = self.field
            value = row.__dict__[field.attname] = field.open(value, field.owner_of(row))
        return value

    def __set__(self, row: Any, value: Any) -> None:
        row.__dict__[self.field.attname] = value
        if isinstance(value, Unopened) and (customer := customer_of(value.ciphertext)):
            row.__dict__[_CUSTOMER] = customer


class SealedField(_Field):
    """A mixin. A value is bound to its row's key, or to the field that `sealed_for` names.

    `sealed_for` is an attribute of the model.
    """

    descriptor_class = _OpeningAttribute
    # Sealing changes no column, so migrations know the field under this name.
    migrates_as: str | None = None

    def to_bytes(self, value: Any) -> bytes:
        return bytes(value)

    def from_bytes(self, data: bytes) -> Any:
        return data

    def keyring(self) -> Keyring:
        """The keys that new values are sealed with."""
        return project_keyring()

    @cached_property
    def purpose(self) -> str:
        return f"{self.model._meta.model_name}.{self.name}"

    def owner_of(self, row: models.Model) -> str:
        name = getattr(row, "sealed_for", None)
        field: Any = row._meta.get_field(name) if name else row._meta.pk
        return str(field.to_python(getattr(row, field.attname)))

    def seal(self, value: Any, owner: str, customer: bytes | None) -> Any:
        """Without a key, and for None or an expression, the value as it is."""
        if not self.needs_sealing(value) or not (keyring := self.keyring()).seals:
            return value
        return Sealed(keyring.seal(owner, self.purpose, self.to_bytes(value), customer))

    def needs_sealing(self, value: Any) -> bool:
        return not (
            value is None or isinstance(value, Unopened) or hasattr(value, "resolve_expression")
        )

    def open(self, stored: Any, owner: str) -> Any:
        if not isinstance(stored, Unopened):
            return stored
        return self.from_bytes(project_keyring().open(owner, self.purpose, stored.ciphertext))

    def is_up_to_date(self, stored: Any, owner: str) -> bool:
        """Whether `rekey` can leave the value alone."""
        if isinstance(stored, Unopened):
            return project_keyring().is_newest(key_id_of(stored.ciphertext))
        return not self.needs_sealing(stored)

    def pre_save(self, model_instance: models.Model, add: bool) -> Any:
        row = model_instance
        # A value that was never opened goes back as it came.
        is_loaded = self.attname in row.__dict__
        value = row.__dict__[self.attname] if is_loaded else getattr(row, self.attname)
        if value is None or not self.keyring().seals:
            return value
        return self.seal(value, self.owner_of(row), customer_of_row(row))

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        if self.needs_sealing(value) and self.keyring().seals:
            raise TypeError(f"{self.purpose} is encrypted for its row, so use that row's save().")
        if isinstance(value, Sealed):
            return self.as_column(value)
        return super().get_db_prep_save(value, connection)

    def as_column(self, sealed: Sealed) -> Any:
        return bytes(sealed)

    def from_db_value(self, value: Any, *_: Any) -> Any:
        if value is None:
            return None
        return found_sealed(value) if key_id_of(value) else self.from_bytes(value)

    def deconstruct(self) -> Any:
        name, path, args, kwargs = super().deconstruct()
        return name, self.migrates_as or path, args, kwargs


class SealedBinaryField(SealedField, models.BinaryField):
    """For what `pack` returns."""

    migrates_as = "django.db.models.BinaryField"


class SealedTextField(SealedField, models.TextField):
    migrates_as = "django.db.models.TextField"

    def to_bytes(self, value: Any) -> bytes:
        return value.encode()

    def from_bytes(self, data: bytes) -> Any:
        return data.decode()

    def needs_sealing(self, value: Any) -> bool:
        return value != "" and super().needs_sealing(value)

    def as_column(self, sealed: Sealed) -> Any:
        return as_text(sealed)

    def from_db_value(self, value: Any, *_: Any) -> Any:
        return from_text(value) or value


class SealedJSONField(SealedField, models.JSONField):
    """For an object in a JSON column. Sealed, it is a string there."""

    migrates_as = "django.db.models.JSONField"

    def to_bytes(self, value: Any) -> bytes:
        return json.dumps(value).encode()

    def from_bytes(self, data: bytes) -> Any:
        return json.loads(data)

    def as_column(self, sealed: Sealed) -> Any:
        return json.dumps(as_text(sealed))

    def from_db_value(self, value: Any, *rest: Any) -> Any:
        value = models.JSONField.from_db_value(self, value, *rest)
        return from_text(value) or value


class ReadableCopy(_Field):
    """A mixin for a copy of a sealed column that searches use. With a key, the copy is empty."""

    @property
    def when_sealed(self) -> Any:
        return None if self.null else {}

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        value = self.when_sealed if project_keyring().seals else value
        return super().get_db_prep_save(value, connection)


def refuse_search_if_sealed(what: str) -> None:
    """Before a search of a `ReadableCopy`, which would otherwise find nothing."""
    if project_keyring().is_on:
        raise SealedSearch(what)


def found_sealed(stored: bytes) -> Sealed:
    """A value may be opened on an event loop, so its key is fetched along with its query."""
    project_keyring().prefetch(key_id_of(stored))
    return Sealed(stored)


def as_text(sealed: bytes) -> str:
    return _PREFIX + b64encode(sealed).decode()


def from_text(text: Any) -> Sealed | None:
    """None unless the text is what `as_text` gives. Without a key, anyone may store such text."""
    if not (isinstance(text, str) and text.startswith(_PREFIX) and project_keyring().is_on):
        return None
    try:
        stored = b64decode(text.removeprefix(_PREFIX), validate=True)
    except ValueError:
        return None
    return found_sealed(stored) if is_well_formed(stored) else None


def customer_of_row(row: models.Model) -> bytes | None:
    """A row keeps the data key that it has. Otherwise it gets the current request's or run's."""
    return own_customer(row) or current_customer.get()


def own_customer(row: models.Model) -> bytes | None:
    return row.__dict__.get(_CUSTOMER)


def set_customer(row: models.Model, customer: bytes | None) -> None:
    """Without saving. The customer holds for the values that are written from now on."""
    row.__dict__[_CUSTOMER] = customer


def seal_like(row: models.Model, other: models.Model) -> None:
    """Give the row the other row's customer."""
    set_customer(row, customer_of_row(other))


def for_the_servers_words(row: M) -> M:
    """For a text such as that a key is not to be had, which is saved even if there is no key."""
    set_customer(row, own_customer(row) or NO_SECRET.id)
    return row


def seal_for(row: models.Model, purpose: str, data: bytes) -> bytes:
    """Bytes that belong to the row, but are kept or sent elsewhere."""
    return project_keyring().seal(str(row.pk), purpose, data, customer_of_row(row))


def update_row(row: models.Model, where: Q | None = None, /, **changes: Any) -> bool:
    """Write these columns of the row, if it meets `where`. The object is left as it is."""
    for name, value in changes.items():
        if isinstance(field := row._meta.get_field(name), SealedField):
            changes[name] = field.seal(value, field.owner_of(row), customer_of_row(row))
    return bool(type(row)._base_manager.filter(where or Q(), pk=row.pk).update(**changes))


@contextmanager
def unless_unreadable() -> Iterator[None]:
    """In `db(...)`: skip the block if a value does not open. A slow key is still waited for."""
    try:
        yield
    except KeyNotLoaded:
        raise
    except CannotOpen:
        pass


@receiver(pre_save)
def _seal_a_fixture(instance: models.Model, raw: bool, **_: Any) -> None:
    """`loaddata` reads a row's attributes, and calls no field's `pre_save`."""
    for field in instance._meta.concrete_fields if raw else ():
        if isinstance(field, SealedField) and project_keyring().seals:
            stored = field.pre_save(instance, add=True)
            if isinstance(stored, Unopened):
                instance.__dict__[field.attname] = models.Value(stored, field)
