"""Plain statements for the paths that run at every step, where compiling a QuerySet dominates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from functools import cache
from itertools import chain
from typing import Any, TypeVar
from uuid import UUID

from django.db import connections
from django.db.models import Model

M = TypeVar("M", bound=Model)

# Below SQLite's smallest limit on variables, and Postgres's when it binds them itself.
_MAX_PARAMETERS = 30_000


def execute(alias: str, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    """Run one statement and return its rows, if it has any."""
    with connections[alias].cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else []


def fetch(alias: str, model: type[M], sql: str, parameters: Sequence[Any]) -> list[M]:
    """The objects from a statement that selects or returns `columns(model)`."""
    connection = connections[alias]
    names, converters = _reading(model, alias)
    rows = [list(row) for row in execute(alias, sql, parameters)]
    for row in rows:
        for index, convert, column in converters:
            row[index] = convert(row[index], column, connection)
    return [model.from_db(alias, names, row) for row in rows]


@cache
def columns(model: type[Model]) -> str:
    return ", ".join(f'"{field.column}"' for field in model._meta.concrete_fields)


@cache
def _reading(model: type[Model], alias: str) -> tuple[list[str], list[tuple[int, Any, Any]]]:
    connection, fields = connections[alias], model._meta.concrete_fields
    converters = [
        (index, convert, column)
        for index, column in enumerate(field.get_col(model._meta.db_table) for field in fields)
        for convert in connection.ops.get_db_converters(column)
        + column.get_db_converters(connection)
    ]
    return [field.attname for field in fields], converters


def insert(
    alias: str,
    table: str,
    columns: Sequence[str],
    rows: Sequence[Sequence[Any]],
    on_conflict: str = "DO NOTHING",
) -> None:
    """Insert rows whose values are already in the form that the driver takes."""
    names = ", ".join(f'"{column}"' for column in columns)
    size = _MAX_PARAMETERS // len(columns)
    for start in range(0, len(rows), size):
        some = rows[start : start + size]
        values = ", ".join([f"({marks(columns)})"] * len(some))
        sql = f"INSERT INTO {table} ({names}) VALUES {values} ON CONFLICT {on_conflict}"
        execute(alias, sql, list(chain.from_iterable(some)))


def insert_objects(alias: str, objects: Sequence[Model], suffix: str = "") -> None:
    """As `bulk_create`, for a few objects of one model that have their primary keys."""
    connection, model = connections[alias], type(objects[0])
    fields = model._meta.concrete_fields
    values = [
        f.get_db_prep_save(getattr(x, f.attname), connection) for x in objects for f in fields
    ]
    rows = ", ".join([f"({marks(fields)})"] * len(objects))
    table = model._meta.db_table
    execute(alias, f"INSERT INTO {table} ({columns(model)}) VALUES {rows} {suffix}", values)
    for one in objects:
        one._state.adding, one._state.db = False, alias


def update(alias: str, model: type[Model], changes: Mapping[Any, Mapping[str, Any]]) -> None:
    """Give each row, named by its primary key, its own new values, in one round trip."""
    connection, meta = connections[alias], model._meta
    by_shape: defaultdict[tuple[str, ...], list[list[Any]]] = defaultdict(list)
    for key, values in changes.items():
        row = [_field(model, name).get_db_prep_save(x, connection) for name, x in values.items()]
        by_shape[tuple(values)].append([*row, meta.pk.get_db_prep_value(key, connection)])
    with connection.cursor() as cursor:
        for names, rows in by_shape.items():
            pairs = ", ".join(f'"{_field(model, name).column}" = %s' for name in names)
            sql = f'UPDATE {meta.db_table} SET {pairs} WHERE "{meta.pk.column}" = %s'
            if len(rows) == 1:
                cursor.execute(sql, rows[0])
            else:
                cursor.executemany(sql, rows)


def locking(alias: str, clause: str) -> str:
    """A `FOR UPDATE` clause where there are row locks. SQLite has one writer at a time."""
    return clause if connections[alias].features.has_select_for_update else ""


def as_uuid(column: UUID | str) -> UUID:
    """SQLite gives a UUID as text."""
    return column if isinstance(column, UUID) else UUID(column)


def _field(model: type[Model], name: str) -> Any:
    return model._meta.get_field(name)


def marks(values: Sized) -> str:
    return ", ".join(["%s"] * len(values))
