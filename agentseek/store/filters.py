"""A search's filter is flattened into conditions, which each database checks in the same way."""

import json
import math
import operator
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

from agentseek.core.db.fields import sqlite_functions
from agentseek.core.db.sealed_fields import ReadableCopy
from agentseek.core.encoding import MAX_DEPTH
from agentseek.store.errors import Refused

MAX_CONDITIONS = 500

_ORDERS = {
    "$gt": (">", operator.gt),
    "$gte": (">=", operator.ge),
    "$lt": ("<", operator.lt),
    "$lte": ("<=", operator.le),
}
# Python and Postgres read this pattern alike. Its bounds keep the cast to numeric from failing.
_NUMERAL = r"\A[-+]?([0-9]{1,200}(\.[0-9]{0,200})?|\.[0-9]{1,200})([eE][-+]?[0-9]{1,3})?\Z"
# jsonb refuses NUL and surrogates. These pairs keep strings distinct and in their order.
_ESCAPES = {0: "\1\1", 1: "\1\2"} | {c: f"\ud7ff{chr(c - 0xD7FE)}" for c in range(0xD7FF, 0xE000)}
_NEEDS_ESCAPE = re.compile("[\0\1\ud7ff-\udfff]")
# No escaped string is this key, so no filter equals it.
_NOT_FINITE = {"\1": None}


class Condition(NamedTuple):
    path: tuple[str | int, ...]
    # An operator, "object", or "length" for a list of that length.
    test: str
    operand: Any = None


def comparable(value: Any, is_filter: bool = False, depth: int = 0) -> Any:
    """A copy of JSON that jsonb accepts, and on which its equality is Python's: true is 1."""
    if depth > MAX_DEPTH:
        raise Refused(f"The store takes nothing that is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, str):
        return value.translate(_ESCAPES) if _NEEDS_ESCAPE.search(value) else value
    if isinstance(value, dict):
        return {comparable(k): comparable(v, is_filter, depth + 1) for k, v in value.items()}
    if isinstance(value, list):
        return [comparable(item, is_filter, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        if is_filter:
            raise Refused(f"filter: {value} is not a finite number.")
        return _NOT_FINITE
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole else value


def conditions_of(filter: dict[str, Any]) -> list[Condition]:
    fields = comparable(filter, is_filter=True)
    found = [each for key, wanted in fields.items() for each in _flatten((key,), wanted)]
    if len(found) > MAX_CONDITIONS:
        raise Refused(f"filter: it has more than {MAX_CONDITIONS} conditions.")
    return found


def _flatten(path: tuple[str | int, ...], wanted: Any) -> Iterator[Condition]:
    if isinstance(wanted, dict) and any(key.startswith("$") for key in wanted):
        for name, operand in wanted.items():
            if name not in ("$eq", "$ne", *_ORDERS):
                known = "$eq, $ne, $gt, $gte, $lt and $lte"
                raise Refused(f"filter: {name!r} is not an operator. There are {known}.")
            if name in _ORDERS and not isinstance(operand, str | int | float):
                raise Refused(f"filter: {name} takes a number or a string.")
            yield Condition(path, name, operand)
    elif isinstance(wanted, dict):
        yield Condition(path, "object")
        for key, inner in wanted.items():
            yield from _flatten((*path, key), inner)
    elif isinstance(wanted, list) and any(isinstance(item, dict | list) for item in wanted):
        yield Condition(path, "length", len(wanted))
        for position, inner in enumerate(wanted):
            yield from _flatten((*path, position), inner)
    else:
        yield Condition(path, "$eq", wanted)


def _number(value: Any) -> Decimal | None:
    is_numeral = isinstance(value, str) and re.match(_NUMERAL, value)
    return Decimal(str(value)) if is_numeral or isinstance(value, int | float) else None


class ComparableField(ReadableCopy, models.JSONField):
    """Holds the result of `comparable`, to filter on with `meets`."""


@ComparableField.register_lookup
class Meets(models.Lookup):
    """`comparable__meets=conditions`: all the conditions hold."""

    lookup_name = "meets"
    prepare_rhs = False

    def as_sqlite(self, compiler: Any, connection: BaseDatabaseWrapper) -> tuple[str, Any]:
        column, _ = self.process_lhs(compiler, connection)
        native = [_sqlite_clause(column, Condition(*condition)) for condition in self.rhs]
        rest = [x for x, clause in zip(self.rhs, native, strict=True) if clause is None]
        in_python = (f"agentseek_meets({column}, %s)", [json.dumps(rest)]) if rest else None
        return _all_of(list(filter(None, [*native, in_python])))

    def as_sql(self, compiler: Any, connection: BaseDatabaseWrapper) -> tuple[str, Any]:
        column, _ = self.process_lhs(compiler, connection)
        return _all_of([_postgres_clause(column, Condition(*condition)) for condition in self.rhs])


def _all_of(clauses: list[tuple[str, list[Any]]]) -> tuple[str, list[Any]]:
    sql = " AND ".join(clause for clause, _ in clauses)
    return f"({sql})", [parameter for _, parameters in clauses for parameter in parameters]


def _sqlite_clause(column: str, condition: Condition) -> tuple[str, list[Any]] | None:
    """For the commonest conditions, which SQLite checks far sooner than Python does."""
    (key, *deeper), test, operand = condition
    if deeper or not re.fullmatch("[A-Za-z0-9_]+", str(key)):
        return None
    found, kind = (f"json_{part}({column}, '$.{key}')" for part in ("extract", "type"))
    if test == "$eq" and isinstance(operand, str):
        return f"{found} = %s AND {kind} = 'text'", [operand]
    if (test == "$eq" or test in _ORDERS) and isinstance(operand, int) and abs(operand) < 2**53:
        native = f"{found} {_ORDERS[test][0] if test in _ORDERS else '='} %s"
        sql = f"CASE {kind} WHEN 'integer' THEN {native} ELSE agentseek_meets({column}, %s) END"
        return sql, [operand, json.dumps([condition])]
    return None


def _postgres_clause(column: str, condition: Condition) -> tuple[str, list[Any]]:
    # `#>` takes "0" for a key or a position alike, but another condition fixes each parent's type.
    path, test, operand = [str(step) for step in condition.path], condition.test, condition.operand
    found, text = f"({column} #> %s::text[])", f"({column} #>> %s::text[])"
    kind = f"jsonb_typeof{found}"
    if test == "object":
        return f"{kind} = 'object'", [path]
    if test == "length":
        length = f"CASE {kind} WHEN 'array' THEN jsonb_array_length{found} END"
        return f"{length} = %s", [path, path, operand]
    if test not in _ORDERS:
        sign = "=" if test == "$eq" else "<>"
        return f"coalesce({found}, 'null') {sign} %s::jsonb", [path, json.dumps(operand)]
    sign = _ORDERS[test][0]
    if (number := _number(operand)) is None:
        return f"{kind} = 'string' AND {text} COLLATE \"C\" {sign} %s", [path, path, operand]
    numeric = f"CASE WHEN {kind} = 'number' OR {text} ~ %s THEN {text}::numeric END"
    return f"{numeric} {sign} %s::numeric", [path, path, _NUMERAL, path, str(number)]


def _is_met(value: Any, path: list[str | int], test: str, operand: Any) -> bool:
    # A condition comes after those on its parents, so each step here finds an object or a list.
    for step in path:
        value = value.get(step) if isinstance(step, str) else value[step]
    if test == "object":
        return isinstance(value, dict)
    if test == "length":
        return isinstance(value, list) and len(value) == operand
    if test not in _ORDERS:
        return (value == operand) == (test == "$eq")
    compare = _ORDERS[test][1]
    if (bound := _number(operand)) is None:
        return isinstance(value, str) and compare(value, operand)
    return (number := _number(value)) is not None and compare(number, bound)


_parse_conditions = lru_cache(maxsize=8)(json.loads)


def _sqlite_meets(column: str, conditions: str) -> bool:
    value = json.loads(column)
    return all(_is_met(value, *condition) for condition in _parse_conditions(conditions))


sqlite_functions["agentseek_meets"] = _sqlite_meets
