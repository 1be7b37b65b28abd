"""What a caller can ask of the ledger."""

from typing import Any

from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.labels import label
from runs.tracing import ledger
from runs.tracing.models import DailyUsage
from runs.tracing.schemas import UsageSearch


async def search_usage(caller: Caller, search: UsageSearch) -> list[dict[str, Any]]:
    # The ledger has no metadata for the handler's filter, but the handler may still refuse.
    await caller.authorize("threads", "search", {"metadata": {}})
    rows = DailyUsage.objects.all()
    if caller.user is not None:
        rows = rows.filter(user=label(caller.user.identity))
    for name in ledger.DIMENSIONS:
        if (value := getattr(search, name)) is not None:
            rows = rows.filter(**{name: label(value) if isinstance(value, str) else value})
    if search.since:
        rows = rows.filter(day__gte=search.since)
    if search.until:
        rows = rows.filter(day__lte=search.until)
    page = slice(search.offset, search.limit and search.offset + search.limit)
    await db(ledger.add_up)
    found = await db(ledger.grouped, rows, list(dict.fromkeys(search.group_by)), page)
    return [group | usage.as_json() for group, usage in found]
