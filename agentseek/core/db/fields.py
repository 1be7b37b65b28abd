"""Columns and lookups that mean the same on SQLite and on Postgres."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from agentseek.core.db.packing import pack, unpack
from agentseek.core.db.sealed_fields import SealedField

# django-stubs would take the values of a BinaryField for bytes.
if TYPE_CHECKING:
    _BinaryField = models.Field[Any, Any]
else:
    _BinaryField = models.BinaryField


class Stored:
    """A dataclass that an `ExactJSONField` may hold."""

    def stored(self: Any) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored)


class ExactJSONField(SealedField, _BinaryField):
    """JSON kept as bytes, so NUL, NaN, huge numbers and key order survive. Not searchable.

    With `is_secret=False` the column is never sealed, and must hold nothing that a user or a graph
    said. Nor is `{}` sealed, so that a query can ask for it, unless `seals_empty` is set.

    With a `kind`, the value is an object of that class, or a list of them.
    """

    def __init__(
        self,
        *args: Any,
        kind: type[Stored] | None = None,
        is_secret: bool = True,
        seals_empty: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.kind, self.is_secret, self.seals_empty = kind, is_secret, seals_empty

    def to_bytes(self, value: Any) -> bytes:
        return pack(self._as_json(value).encode())

    def from_bytes(self, data: bytes) -> Any:
        return self._from_json(unpack(data))

    def needs_sealing(self, value: Any) -> bool:
        is_exempt = not self.is_secret or (value == {} and not self.seals_empty)
        return not is_exempt and super().needs_sealing(value)

    def get_prep_value(self, value: Any) -> bytes | None:
        return None if value is None else self.to_bytes(value)

    def get_default(self) -> Any:
        return self.default() if self.has_default() else None

    def to_python(self, value: Any) -> Any:
        return self._from_json(value) if isinstance(value, str) else value

    def value_to_string(self, obj: models.Model) -> str:
        return self._as_json(self.value_from_object(obj))

    def _as_json(self, value: Any) -> str:
        return json.dumps(value, separators=(",", ":"), default=self.kind and self.kind.stored)

    def _from_json(self, text: str | bytes) -> Any:
        value, kind = json.loads(text), self.kind
        if kind is None or value is None:
            return value
        return list(map(kind.restore, value)) if isinstance(value, list) else kind.restore(value)


class SearchableJSONField(models.JSONField):
    """JSON to filter on with `holds` and `has_pair`. Its keys and values are never syntax."""

    def check_searchable(self, wanted: dict[str, Any]) -> None:
        """Raise if a filter on these pairs could not give a true answer."""


class _JSONLookup(models.Lookup):
    prepare_rhs = False

    def __init__(self, lhs: Any, rhs: Any) -> None:
        super().__init__(lhs, rhs)
        # `holds` is given an object, and `has_pair` a key and its value.
        self.lhs.output_field.check_searchable(rhs if isinstance(rhs, dict) else dict([rhs]))

    def as_sqlite(self, compiler: Any, connection: BaseDatabaseWrapper) -> tuple[str, list[Any]]:
        column, parameters = self.process_lhs(compiler, connection)
        return f"agentseek_{self.lookup_name}({column}, %s)", [*parameters, json.dumps(self.rhs)]


@SearchableJSONField.register_lookup
class Holds(_JSONLookup):
    """`metadata__holds={"a": 1}`: containment, as Postgres's `@>` has it."""

    lookup_name = "holds"

    def as_sql(self, compiler: Any, connection: BaseDatabaseWrapper) -> tuple[str, Any]:
        column, parameters = self.process_lhs(compiler, connection)
        return f"{column} @> %s::jsonb", [*parameters, json.dumps(self.rhs)]


@SearchableJSONField.register_lookup
class HasPair(_JSONLookup):
    """`metadata__has_pair=("a", [1])`: this key has exactly this value."""

    lookup_name = "has_pair"

    def as_sql(self, compiler: Any, connection: BaseDatabaseWrapper) -> tuple[str, Any]:
        column, parameters = self.process_lhs(compiler, connection)
        key, value = self.rhs
        return f"({column} -> %s::text) = %s::jsonb", [*parameters, key, json.dumps(value)]


def holds(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            key in whole and holds(whole[key], value) for key, value in part.items()
        )
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(holds(x, y) for x in whole) for y in part)
    return same_json(whole, part)


def same_json(one: Any, other: Any) -> bool:
    """Equality in which true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[k], other[k]) for k in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_json, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


_parse_operand = lru_cache(maxsize=8)(json.loads)


def _sqlite_holds(column: str | None, operand: str) -> bool:
    return column is not None and holds(json.loads(column), _parse_operand(operand))


def _sqlite_has_pair(column: str | None, operand: str) -> bool:
    key, value = _parse_operand(operand)
    whole = json.loads(column or "{}")
    return isinstance(whole, dict) and key in whole and same_json(whole[key], value)


# The functions of two arguments that each new SQLite connection gets, by their names in SQL.
sqlite_functions: dict[str, Callable[[Any, Any], Any]] = {
    "agentseek_holds": _sqlite_holds,
    "agentseek_has_pair": _sqlite_has_pair,
}


@receiver(connection_created)
def _register_functions(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.vendor == "sqlite":
        for name, function in sqlite_functions.items():
            connection.connection.create_function(name, 2, function, deterministic=True)
