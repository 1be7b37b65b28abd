"""Plain statements for a run's path. Unlike the ORM's, they can wait in a `pipeline`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from functools import cache
from itertools import chain
from typing import Any, TypeVar
from uuid import UUID

from django.db import connections
from django.db.models import Model, Q, QuerySet
from django.db.models.sql import Query

from agentseek.core.db.pipeline import OnRows, Rows, can_pipeline, current_pipeline, pipeline_of
from agentseek.core.db.sealed_fields import SealedField, customer_of_row
from agentseek.core.lifetime import per_runtime

M = TypeVar("M", bound=Model)
Names = tuple[str, ...] | None

# Below SQLite's smallest limit on variables, and Postgres's when it binds them itself.
_MAX_PARAMETERS = 30_000


def execute(alias: str, sql: str, parameters: Sequence[Any] = ()) -> Rows:
    """Run one statement and return its rows, if it has any."""
    connection = connections[alias]
    if pipeline := current_pipeline(connection):
        rows: Rows = []
        if sql.startswith(("INSERT", "UPDATE")) and "RETURNING" not in sql:
            pipeline.add(sql, parameters)
        else:
            pipeline.add(sql, parameters, rows.extend)
            pipeline.send()
        return rows
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        # On Postgres `description` builds an object for each column, and `rownumber` nothing.
        has_rows = connection.vendor == "sqlite" or cursor.rownumber is not None
        return cursor.fetchall() if has_rows else []


def read(alias: str, sql: str, parameters: Sequence[Any]) -> Rows:
    """As `execute`, for a query so frequent that Postgres should keep its plan."""
    connection = connections[alias]
    if can_pipeline(connection) and not connection.in_atomic_block:
        return pipeline_of(connection).read(sql, parameters)
    return execute(alias, sql, parameters)


def defer(alias: str, sql: str, parameters: Sequence[Any], then: OnRows | None = None) -> None:
    """As `execute`, but the statement may travel with the next query or with the commit.

    So `then`, which gets its rows, must neither query nor refuse anything.
    """
    if pipeline := current_pipeline(connections[alias]):
        pipeline.add(sql, parameters, then)
        return
    rows = execute(alias, sql, parameters)
    if then:
        then(rows)


def flush(alias: str) -> None:
    """Send what has been deferred, unless a query has taken it along."""
    if pipeline := current_pipeline(connections[alias]):
        pipeline.send()


def as_object(alias: str, model: type[M], row: Sequence[Any], only: Names = None) -> M:
    connection, values = connections[alias], list(row)
    names, converters = _reading(model, only, alias)
    for index, convert, column in converters:
        values[index] = convert(values[index], column, connection)
    return model.from_db(alias, names, values)


def insert(
    alias: str,
    table: str,
    columns: Sequence[str],
    rows: Sequence[Sequence[Any]],
    replace_by: Sequence[str] = (),
    reset: Sequence[str] = (),
) -> None:
    """Insert rows whose values are already in the form that the driver takes.

    A row that exists is left alone. With `replace_by`, the columns of its key, it is replaced, and
    the columns in `reset` get their defaults again.
    """
    names = ", ".join(f'"{column}"' for column in columns)
    changed = [name for name in (*columns, *reset) if name not in replace_by]
    changes = ", ".join(f'"{name}" = excluded."{name}"' for name in changed)
    action = f"({', '.join(replace_by)}) DO UPDATE SET {changes}" if replace_by else "DO NOTHING"
    _with_values(alias, f"INSERT INTO {table} ({names}) VALUES", rows, f"ON CONFLICT {action}")


def insert_objects(alias: str, objects: Sequence[Model], skip_existing: bool = False) -> None:
    """As `bulk_create`, for objects of one model that have their primary keys."""
    _insert_objects(alias, objects, "ON CONFLICT DO NOTHING" if skip_existing else "")


def insert_if_new(alias: str, one: Model) -> bool:
    """Whether the object was inserted, which `bulk_create` cannot say."""
    return bool(_insert_objects(alias, [one], "ON CONFLICT DO NOTHING RETURNING 1"))


def copy_rows(rows: QuerySet[Any], **changes: Any) -> None:
    """Insert copies of the rows, in their order, without fetching them. The ORM cannot."""
    meta = rows.model._meta
    names = [field.column for field in meta.concrete_fields if field is not meta.auto_field]
    values = rows.values_list(*(changes.get(name, name) for name in names))
    select, parameters = values.query.get_compiler(rows.db).as_sql()
    into = ", ".join(f'"{name}"' for name in names)
    statement = f"INSERT INTO {meta.db_table} ({into}) {select} ON CONFLICT DO NOTHING"
    execute(rows.db, statement, parameters)


def update(
    alias: str,
    model: type[Model],
    changes: Mapping[Any, Mapping[str, Any]],
    sealed_like: Mapping[Any, Model] | None = None,
    **formulas: str,
) -> None:
    """Give each row, named by its primary key, its own new values: a statement for each shape.

    A secret value needs `sealed_like`, which has for each key a row with the same customer.
    A formula is SQL for a field's new value, in which `{}` stands for the one in `changes`.
    """
    connection, key = connections[alias], model._meta.pk
    by_shape: defaultdict[tuple[str, ...], list[list[Any]]] = defaultdict(list)
    for pk, values in changes.items():
        row = [pk, *values.values()]
        for place, field in enumerate(map(model._meta.get_field, values), 1):
            if sealed_like and isinstance(field, SealedField):
                row[place] = field.seal(row[place], str(pk), customer_of_row(sealed_like[pk]))
        by_shape[tuple(values)].append(row)
    for names, rows in by_shape.items():
        fields = [key, *map(model._meta.get_field, names)]
        head, tail = _updating(model, names, alias, **formulas)
        prepared = [
            [_prepared(*pair, connection) for pair in zip(fields, row, strict=True)] for row in rows
        ]
        _with_values(alias, head, prepared, tail)


@cache
def columns(model: type[Model], only: Names = None) -> str:
    return ", ".join(f'"{field.column}"' for field in _fields(model, only))


def condition(alias: str, model: type[Model], rule: Q) -> str:
    """The rule as SQL, with its values in the text, where a prepared plan can see them."""
    query, connection = Query(model, alias_cols=False), connections[alias]
    text, values = query.build_where(rule).as_sql(query.get_compiler(alias), connection)
    quoted = map(connection.schema_editor().quote_value, values)
    return (text % tuple(quoted)).replace("%", "%%")


def locking(alias: str, clause: str) -> str:
    """A `FOR UPDATE` clause where there are row locks. SQLite has one writer at a time."""
    return clause if connections[alias].features.has_select_for_update else ""


def lock_name(alias: str, name: str) -> None:
    """Wait until no other transaction holds this name. SQLite has one writer at a time anyway."""
    if connections[alias].vendor == "postgresql":
        defer(alias, "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])


def as_uuid(column: UUID | str) -> UUID:
    """SQLite gives a UUID as text."""
    return column if isinstance(column, UUID) else UUID(column)


def uuid_text(alias: str, column: str) -> str:
    """An expression for a UUID column as `str` writes it. SQLite keeps it without its hyphens."""
    if connections[alias].vendor == "postgresql":
        return f"{column}::text"
    groups = ((1, 8), (9, 4), (13, 4), (17, 4), (21, 12))
    return " || '-' || ".join(f"substr({column}, {start}, {size})" for start, size in groups)


def marks(values: Sized) -> str:
    return ", ".join(["%s"] * len(values))


def among(alias: str, subquery: str) -> str:
    """`IN`, as index probes. Postgres would make it a join, quadratic before its first ANALYZE."""
    is_postgres = connections[alias].vendor == "postgresql"
    return f"= ANY(ARRAY({subquery}))" if is_postgres else f"IN ({subquery})"


def _insert_objects(alias: str, objects: Sequence[Model], suffix: str) -> Rows:
    connection, model = connections[alias], type(objects[0])
    fields = _fields(model, None)
    rows = [[_prepared(f, f.pre_save(x, True), connection) for f in fields] for x in objects]
    for one in objects:
        one._state.adding, one._state.db = False, alias
    head = f"INSERT INTO {model._meta.db_table} ({columns(model)}) VALUES"
    return _with_values(alias, head, rows, suffix)


def _with_values(alias: str, head: str, rows: Sequence[Sequence[Any]], tail: str) -> Rows:
    returned = []
    size = _MAX_PARAMETERS // len(rows[0]) if rows else 1
    for start in range(0, len(rows), size):
        some = rows[start : start + size]
        values = ", ".join([f"({marks(some[0])})"] * len(some))
        returned += execute(alias, f"{head} {values} {tail}", [*chain.from_iterable(some)])
    return returned


@per_runtime
def _updating(
    model: type[Model], names: tuple[str, ...], alias: str, **formulas: str
) -> tuple[str, str]:
    connection, meta = connections[alias], model._meta
    fields: list[Any] = [meta.pk, *map(meta.get_field, names)]
    # Both databases call the columns of VALUES column1, column2 and so on.
    sources = [f"v.column{number}" for number in range(1, len(fields) + 1)]
    if connection.vendor == "postgresql":
        pairs = zip(sources, fields, strict=True)
        sources = [f"{source}::{field.db_type(connection)}" for source, field in pairs]
    sets = ", ".join(
        f'"{field.column}" = {formulas.get(field.name, "{}").format(source)}'
        for field, source in zip(fields[1:], sources[1:], strict=True)
    )
    where = f'{meta.db_table}."{meta.pk.column}" = {sources[0]}'
    return f"UPDATE {meta.db_table} SET {sets} FROM (VALUES", f") AS v WHERE {where}"


def _prepared(field: Any, value: Any, connection: Any) -> Any:
    return None if value is None else field.get_db_prep_save(value, connection)


@cache
def _fields(model: type[Model], only: Names) -> list[Any]:
    return [field for field in model._meta.concrete_fields if only is None or field.name in only]


@per_runtime
def _reading(
    model: type[Model], only: Names, alias: str
) -> tuple[list[str], list[tuple[int, Any, Any]]]:
    connection, fields = connections[alias], _fields(model, only)
    converters = [
        (index, convert, column)
        for index, column in enumerate(field.get_col(model._meta.db_table) for field in fields)
        for convert in connection.ops.get_db_converters(column)
        + column.get_db_converters(connection)
    ]
    return [field.attname for field in fields], converters
