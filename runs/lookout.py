"""Asking in one statement which chores have work, so that an idle process asks nothing else."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db import connections
from django.db.models import QuerySet, Value
from django.utils import timezone

from agentseek.core.db import sql
from agentseek.core.options import options

# Given the time, which it must use as it is: rows that exist whenever the chore has work.
Cue = Callable[[datetime], QuerySet[Any]]

_NOW = object()


class Lookout:
    def __init__(self, cues: Sequence[Cue]) -> None:
        self._cues, self._alias = cues, options().database

    def look(self) -> set[Cue]:
        """The cues that have a row. Synchronous."""
        statement, parameters = self._compiled
        now = self._as_parameter(timezone.now())
        [row] = sql.execute(self._alias, statement, [now if x is _NOW else x for x in parameters])
        return {cue for cue, found in zip(self._cues, row, strict=True) if found}

    @cached_property
    def _compiled(self) -> tuple[str, list[Any]]:
        """Once, because compiling costs several times what running does."""
        now = timezone.now()
        # Not EXISTS, which would drop the ordering that keeps each cue on its index.
        firsts = [cue(now).values_list(Value(1))[:1].query for cue in self._cues]
        parts = [query.get_compiler(self._alias).as_sql() for query in firsts]
        statement = "SELECT " + ", ".join(f"({text})" for text, _ in parts)
        values = (value for _, some in parts for value in some)
        return statement, [_NOW if x == self._as_parameter(now) else x for x in values]

    def _as_parameter(self, moment: datetime) -> Any:
        return connections[self._alias].ops.adapt_datetimefield_value(moment)
