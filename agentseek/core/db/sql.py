"""Plain statements for the paths that run at every step, where compiling a QuerySet dominates."""

from collections.abc import Sequence, Sized
from itertools import chain
from typing import Any

from django.db import connections

# Below SQLite's smallest limit on variables, and Postgres's when it binds them itself.
_MAX_PARAMETERS = 30_000


def execute(alias: str, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    """Run one statement and return its rows, if it has any."""
    with connections[alias].cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else []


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


def marks(values: Sized) -> str:
    return ", ".join(["%s"] * len(values))
