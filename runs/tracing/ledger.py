"""Adding recent calls to the totals, and asking for them. All of this is synchronous."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, date, timedelta
from typing import Any, NamedTuple
from uuid import UUID, uuid5

from django.db.models import Model, QuerySet, Sum, Value

from agentseek.core import clock
from agentseek.core.db.bridge import atomic, atomic_unless_busy
from agentseek.core.db.lanes import Lane, move_to
from agentseek.core.db.sealed_fields import unless_unreadable
from agentseek.core.db.sweeps import delete_some
from agentseek.core.labels import label
from runs.models import Run
from runs.tracing import metrics
from runs.tracing.models import (
    DailyUsage,
    ErasedRun,
    MetricCounter,
    ModelCall,
    MonthlyUsage,
    RunOutcome,
)
from runs.usage import COUNTS, Usage
from threads.models import Thread

DIMENSIONS = ("tenant", "user", "graph_id", "assistant_id", "model", "day")
# What stands in the ledger for the name of a user who has been erased.
ERASED = "(erased)"

_MONTHLY = ("tenant", "model", "graph_id", "thread_id", "day")
_BATCH = 500
# A commit whose answer was lost is tried again as soon as the database is back.
_KEPT = timedelta(minutes=10)
# The counter whose row is locked by whoever changes a total. It is also the namespace of their ids.
_LOCK = UUID(int=0)
_SUMS = {f"sum_{name}": Sum(name) for name in COUNTS}

Row = Mapping[str, Any]


class TenantUsage(NamedTuple):
    today: Usage = Usage()
    this_month: Usage = Usage()


def usage_of_tenants(tenants: Collection[str]) -> dict[str, TenantUsage]:
    """Up to the last commit, in one query that takes no lock. Days and months are UTC."""
    today = clock.now().date()
    month = today.replace(day=1)
    recent = ModelCall.objects.filter(added_at=None, tenant__in=tenants)
    ids = [_id_of((month, "tenant", tenant)) for tenant in tenants]

    def summed(rows: QuerySet[Any], period: str, key: str = "tenant") -> QuerySet[Any]:
        sums = rows.values(key).annotate(period=Value(period), **_SUMS)
        return sums.values_list(key, "period", *_SUMS)

    # One statement, or a call that is being added up might be seen twice or not at all.
    rows = summed(DailyUsage.objects.filter(tenant__in=tenants, day=today), "day").union(
        summed(recent.filter(day=today), "day"),
        summed(MonthlyUsage.objects.filter(pk__in=ids), "month", "key"),
        summed(recent.filter(day__gte=month), "month"),
        all=True,
    )
    found: defaultdict[tuple[str, str], Usage] = defaultdict(Usage)
    for tenant, period, *counts in rows:
        found[tenant, period] += Usage(*map(int, counts))
    return {x: TenantUsage(found[x, "day"], found[x, "month"]) for x in tenants}


def usage_of_thread(thread: Thread) -> Usage:
    """Up to the last commit, including the runs that were rolled back or deleted."""
    years = range(thread.created_at.astimezone(UTC).year, clock.now().year + 1)
    months = [date(year, month, 1) for year in years for month in range(1, 13)]
    ids = [_id_of((month, "thread_id", thread.pk)) for month in months]
    totals = MonthlyUsage.objects.filter(pk__in=ids)
    recent = ModelCall.objects.filter(added_at=None, thread_id=thread.pk)
    rows = totals.values_list(*COUNTS).union(recent.values_list(*COUNTS), all=True)
    return sum((Usage(*row) for row in rows), Usage())


def grouped(
    rows: QuerySet[DailyUsage], by: Sequence[str], page: slice = slice(None)
) -> list[tuple[dict[str, Any], Usage]]:
    """Sums of these rows of the ledger, in the order of the values that they are grouped by."""
    found = rows.values(*by).annotate(**_SUMS).order_by(*by) if by else [rows.aggregate(**_SUMS)]
    return [
        ({name: row[name] for name in by}, Usage(*(row[name] or 0 for name in _SUMS)))
        for row in found[page]
    ]


def add_up_in_passing() -> None:
    add_up(waits=False, patience=0.5)


def add_up_before_reading() -> None:
    """A read does not wait for a slow write to SQLite, and then lacks the last few seconds."""
    move_to(Lane.SEARCHES)
    add_up(patience=2)


def add_up(waits: bool = True, patience: float | None = None) -> None:
    """Bring the totals up to date. Unless it `waits`, it yields to a peer that is doing so.

    With `patience`, it waits only that many seconds for SQLite's lock.
    """
    calls = ModelCall.objects.filter(added_at=None)
    is_behind = calls.exists() or RunOutcome.objects.exists()
    while is_behind:
        with atomic_unless_busy(patience) if patience else atomic() as has_begun:
            if has_begun is False or not lock_totals(waits):
                return
            some: list[Any] = list(calls.values()[:_BATCH])
            outcomes = list(RunOutcome.objects.values()[:_BATCH])
            _add_calls(some)
            _add(MetricCounter, ("name", "graph_id", "part"), metrics.increments(some, outcomes))
            ModelCall.objects.filter(pk__in=[x["id"] for x in some]).update(added_at=clock.now())
            RunOutcome.objects.filter(pk__in=[x["id"] for x in outcomes]).delete()
        is_behind = _BATCH in (len(some), len(outcomes))


def purge(limit: int) -> int:
    """Delete up to this many of the calls that were added up a while ago, and say how many."""
    now = clock.now()
    old = ModelCall.objects.filter(added_at__lt=now - _KEPT)
    erased = ErasedRun.objects.filter(erased_at__lt=now - timedelta(days=1))
    return max(delete_some(old, limit), delete_some(erased, limit))


def _user_of(run: Run) -> str | None:
    # Somebody else's bad row must not stop an erasure.
    with unless_unreadable():
        return run.caller.user.identity if run.caller.user else None
    return None


def erase_user(identity: str) -> None:
    """Keep what the user spent, under no name. Call it before their runs are deleted."""
    name, now = label(identity), clock.now()
    with atomic():
        lock_totals(waits=True)
        going = Run.objects.filter(is_head=True, attempt__gt=0).only("secrets")
        theirs = [ErasedRun(run.pk, now) for run in going if _user_of(run) == identity]
        ErasedRun.objects.bulk_create(theirs, ignore_conflicts=True)
        ModelCall.objects.filter(user=name).update(user=ERASED)
        _rename(DailyUsage.objects.filter(user=name), DIMENSIONS, "user")


def erase_tenant(name: str) -> None:
    """Keep what the tenant spent, under no name."""
    with atomic():
        lock_totals(waits=True)
        ModelCall.objects.filter(tenant=name).update(tenant=ERASED)
        _rename(DailyUsage.objects.filter(tenant=name), DIMENSIONS, "tenant")
        by_month = MonthlyUsage.objects.filter(dimension="tenant", key=name)
        _rename(by_month, ("month", "dimension", "key"), "key")


def _rename(rows: QuerySet[Any], names: Sequence[str], field: str) -> None:
    renamed = [row | {field: ERASED} for row in rows.values()]
    rows.delete()
    _add(rows.model, names, _sums((tuple(row[x] for x in names), row) for row in renamed))


def lock_totals(waits: bool) -> bool:
    MetricCounter.objects.get_or_create(pk=_LOCK)
    return bool(MetricCounter.objects.select_for_update(skip_locked=not waits).filter(pk=_LOCK))


def _add_calls(calls: list[dict[str, Any]]) -> None:
    erased = ErasedRun.objects.filter(pk__in={call["run_id"] for call in calls})
    erased_ids = set(erased.values_list("pk", flat=True))
    for call in (call for call in calls if call["run_id"] in erased_ids):
        call |= {"user": ERASED} | ({"tenant": ERASED} if call["tenant"] == call["user"] else {})
        ModelCall.objects.filter(pk=call["id"]).update(user=ERASED, tenant=call["tenant"])
    _add(DailyUsage, DIMENSIONS, _sums((tuple(x[name] for name in DIMENSIONS), x) for x in calls))
    monthly = (
        ((call["day"].replace(day=1), name, str(call[name])), call)
        for call in calls
        for name in _MONTHLY
        if call[name] is not None
    )
    _add(MonthlyUsage, ("month", "dimension", "key"), _sums(monthly))


def _sums(keyed: Iterable[tuple[tuple[Any, ...], Row]]) -> dict[Any, Counter[str]]:
    sums: defaultdict[Any, Counter[str]] = defaultdict(Counter)
    for key, row in keyed:
        sums[key].update({name: row[name] for name in COUNTS})
    return sums


def _add(model: type[Model], names: Sequence[str], amounts: Mapping[Any, Row]) -> None:
    """Add to the rows whose fields `names` have these values. The caller holds the lock."""
    ids = {_id_of(key): key for key in amounts}
    rows = model._default_manager.in_bulk(list(ids))
    for pk, key in ids.items():
        if pk not in rows:
            rows[pk] = model(pk=pk, **dict(zip(names, key, strict=True)))
        for field, amount in amounts[key].items():
            setattr(rows[pk], field, getattr(rows[pk], field) + amount)
    if amounts:
        fields = list(next(iter(amounts.values())))
        model._default_manager.bulk_create(
            rows.values(), _BATCH, update_conflicts=True, update_fields=fields, unique_fields=["id"]
        )


def _id_of(key: Sequence[Any]) -> UUID:
    """Several long names together would be too long for a unique index."""
    return uuid5(_LOCK, json.dumps(key, default=str))
