"""One query that tells which of the periodic tasks have something to do.

Otherwise each would compile and send a query of its own at every tick.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from django.db.models import Exists, QuerySet
from django.db.models.sql import Query

from agentseek.core.config.options import options
from agentseek.core.db import sql
from agentseek.core.db.bridge import db


class DueWork:
    """The query is compiled once, so a queryset must use the database's `Now()`."""

    def __init__(self, rows_by_waker: Mapping[Callable[[], None], list[QuerySet[Any]]]) -> None:
        self._checks = [(wake, rows) for wake, some in rows_by_waker.items() for rows in some]

    async def wake_tasks(self) -> None:
        # Not prepared. Blind to which status is meant, Postgres would read every ended run.
        [found] = await db(lambda: sql.execute(options().database, *self._statement))
        for (wake, _), has_rows in zip(self._checks, found, strict=True):
            if has_rows:
                wake()

    @cached_property
    def _statement(self) -> tuple[str, Any]:
        query = Query(None)
        for number, (_, rows) in enumerate(self._checks):
            query.add_annotation(Exists(rows), f"check_{number}")
        return query.get_compiler(options().database).as_sql()
