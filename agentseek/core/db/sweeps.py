"""Deleting rows that have expired, in transactions so small that no run waits long behind one."""

from typing import Any

from django.db.models import QuerySet

from agentseek.core.db.bridge import atomic


def delete_some(rows: QuerySet[Any], limit: int) -> int:
    """Delete up to this many of the rows, and say how many. With none, it writes nothing."""
    if ids := list(rows.values_list("pk", flat=True)[:limit]):
        with atomic():
            rows.filter(pk__in=ids).delete()
    return len(ids)
