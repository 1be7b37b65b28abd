"""Whether a tenant may create another run. This is asked in the run's own transaction."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.sql import lock_name
from agentseek.core.db.writer import writer
from agentseek.core.errors import LimitExceeded, Suspended, TenantRefused
from runs.limits.budget import spent_budget
from runs.limits.models import RecentCreate, Tenant
from runs.limits.tenants import CountRefusal
from runs.models import Run, RunStatus
from runs.tracing.ledger import usage_of_tenants

_MINUTE = timedelta(minutes=1)
# Nobody knows when a place in the queue will be free.
_QUEUE_RETRY_SECONDS = 5
# The tenants whose own limits have been seen to need a lock.
_locked_before: set[str] = set()


class Admission:
    """The checks of one transaction, which also count the runs let in and not yet saved."""

    def __init__(self, names: Iterable[str]) -> None:
        """The caller reads these tenants' rows into `tenants`, along with its other queries."""
        self.tenants = {name: Tenant(name) for name in names}
        self._queued: dict[str, int] = {}
        self._recent: dict[str, deque[datetime]] = {}
        self._locked: set[str] = set()

    def check(self, name: str, is_answer: bool) -> None:
        if name not in self.tenants:
            self.tenants |= Tenant.objects.named([name])
        limits = self.tenants[name].limits
        if self.tenants[name].is_suspended:
            raise Suspended(name)
        has_budget = limits.tokens_per_day or limits.usd_per_month
        if has_budget and (spent := spent_budget(limits, usage_of_tenants([name])[name])):
            raise LimitExceeded(name, *spent)
        if is_answer:
            return
        if (most := limits.queued_runs) and self._count_queued(name, most) >= most:
            message = f"{most:,} runs are waiting already"
            raise LimitExceeded(name, "queued_runs", message, _QUEUE_RETRY_SECONDS)
        if (most := limits.runs_per_minute) and len(recent := self._creates(name, most)) >= most:
            seconds = (recent[-most] + _MINUTE - clock.now()).total_seconds()
            message = f"{most:,} runs were created in the last minute"
            raise LimitExceeded(name, "runs_per_minute", message, max(math.ceil(seconds), 1))

    def count(self, name: str, is_answer: bool) -> None:
        """Once nothing else can refuse the run."""
        if name in self._queued:
            self._queued[name] += 1
        if name in self._recent and not is_answer:
            self._recent[name].append(now := clock.now())
            RecentCreate.objects.create(tenant=name, at=now)

    def _count_queued(self, name: str, most: int) -> int:
        if name not in self._queued:
            self._lock(name)
            # Asked for pending runs, Postgres might search those of all tenants.
            waiting = Run.objects.active().filter(tenant=name).exclude(status=RunStatus.RUNNING)
            self._queued[name] = waiting[:most].count()
        return self._queued[name]

    def _creates(self, name: str, most: int) -> deque[datetime]:
        """The times of the last minute's creates, oldest first."""
        if name not in self._recent:
            self._lock(name)
            # After the clock has been set back, creates that lie ahead must not count for hours.
            around_now = (clock.now() - _MINUTE, clock.now() + _MINUTE)
            recent = RecentCreate.objects.filter(tenant=name, at__range=around_now)
            newest = recent.order_by("-at").values_list("at", flat=True)[:most]
            self._recent[name] = deque(reversed(newest))
        return self._recent[name]

    def _lock(self, name: str) -> None:
        """So that two servers cannot each give away the last place."""
        if name not in self._locked:
            lock_name(options().database, f"create {name}")
            self._locked.add(name)
            if not locks_its_creates(name):
                _locked_before.add(name)


def locks_its_creates(tenant: str) -> bool:
    """Whether the tenant's creates are likely to wait for one another."""
    usual = project().agentseek.limits
    return bool(usual.queued_runs or usual.runs_per_minute) or tenant in _locked_before


@contextmanager
def counting_refusals() -> Iterator[None]:
    """Around a whole create, whose transaction may be tried more than once."""
    try:
        yield
    except TenantRefused as refusal:
        writer().post(CountRefusal(refusal.tenant, refusal.limit))
        raise
