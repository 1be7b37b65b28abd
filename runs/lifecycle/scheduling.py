"""Which runs a worker should claim next. All of this is synchronous, and only reads.

The best priority goes first. Within one, a slot goes to the waiting tenant that has the fewest runs
going. Tenants take turns on a tie, in the order of their names. Of a tenant's runs, the children
that parents wait for go first, since those parents hold slots.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.sql import as_uuid
from runs.lifecycle import statements
from runs.limits.models import Tenant
from runs.models import IS_AWAITED_CHILD, Run

_BEFORE_ALL = -6


class Choice(NamedTuple):
    run_id: UUID
    # The run's tenant, if the claim has to count that tenant's runs first.
    capped_tenant: str | None


class _Waiting(NamedTuple):
    tenant: str
    next_run: UUID
    has_children: bool
    running: int
    # How many more runs the tenant may start. None if it has no cap.
    room: int | None


class Scheduler:
    """Remembers, for one worker, whose turn it is."""

    def __init__(self) -> None:
        self._last_served: defaultdict[int, str] = defaultdict(str)
        # Each tenant's waiting suspects. They count as going, so that a cap leaves them room.
        self._suspects: Counter[str] = Counter()
        self._skipped: list[UUID] = []

    def waiting_suspects(self, for_seconds: float = 0) -> list[tuple[Choice, int]]:
        """The suspects whose tenants have room, each with its group's size, smallest first."""
        suspects = Run.objects.claimable(by_this_process=True).waiting_suspects()
        if for_seconds:
            suspects = suspects.filter(updated_at__lt=clock.now() - timedelta(seconds=for_seconds))
        # The likeliest first, so that no cleared run is beside it if it kills again.
        suspects = suspects.order_by("group_size", "-failures", "run_at")
        found = list(suspects.values_list("pk", "tenant", "group_size")[:1000])
        # Another poll may replace the attribute while this one is still asking the database.
        self._suspects = tenants = Counter(tenant for _, tenant, _ in found)
        running = Run.objects.active().filter(status="running", tenant__in=tenants)
        rows = list(running.values_list("tenant", "pk", "lent_to"))
        loans = {(tenant, lent_to) for tenant, _, lent_to in rows}
        going = Counter(tenant for tenant, run_id, _ in rows if (tenant, run_id) not in loans)
        room = {
            name: 0 if x.is_suspended else (x.limits.concurrent_runs or math.inf) - going[name]
            for name, x in Tenant.objects.named(tenants).items()
        }
        chosen = []
        for run_id, tenant, size in found:
            if (is_lent := (tenant, run_id) in loans) or room[tenant] > 0:
                room[tenant] -= not is_lent
                chosen.append((Choice(run_id, tenant), size))
        return chosen

    def next_runs(self, room: int, skipped: Collection[UUID] = ()) -> list[Choice]:
        now, chosen, started = clock.now(), list[Choice](), self._suspects.copy()
        self._skipped = list(skipped)
        alias, priority = options().database, _BEFORE_ALL
        with statements.following_indexes(alias):
            while len(chosen) < room and (found := statements.next_priority(alias, priority, now)):
                [(priority,)] = found
                chosen += self._share(priority, room - len(chosen), started, now)
        return chosen

    def _share(
        self, priority: int, room: int, started: Counter[str], now: datetime
    ) -> list[Choice]:
        """`started` counts each tenant's runs that have been chosen already."""
        waiting = self._waiting_tenants(priority, room, started, now)
        # The fewest runs going, and then the place in line.
        turns = [(x.running, place, 0) for place, x in enumerate(waiting) if x.room != 0]
        heapq.heapify(turns)
        runs: dict[int, list[UUID]] = {}
        chosen: list[Choice] = []
        while turns and len(chosen) < room:
            running, place, taken = heapq.heappop(turns)
            tenant = waiting[place]
            if taken == 1:
                claimable = Run.objects.claimable(now, by_this_process=True)
                theirs = claimable.filter(priority=priority, tenant=tenant.tenant, group_size=0)
                others = theirs.exclude(pk__in=[tenant.next_run, *self._skipped])
                ids, most = others.values_list("pk", flat=True), room - len(chosen)
                children = ids.filter(IS_AWAITED_CHILD)[:most] if tenant.has_children else ()
                runs[place] = list(dict.fromkeys([tenant.next_run, *children, *ids[:most]]))
            if taken and taken == len(runs[place]):
                continue
            run_id = runs[place][taken] if taken else tenant.next_run
            chosen.append(Choice(run_id, None if tenant.room is None else tenant.tenant))
            started[tenant.tenant] += 1
            self._last_served[priority] = tenant.tenant
            if taken + 1 != tenant.room:
                heapq.heappush(turns, (running + 1, place, taken + 1))
        return chosen

    def _waiting_tenants(
        self, priority: int, room: int, started: Counter[str], now: datetime
    ) -> list[_Waiting]:
        """From the tenant whose turn it is, until each slot has a tenant with no run going.

        So the work depends on how many runs are going, and not on how many are waiting.
        """
        found: dict[str, _Waiting] = {}
        after, size = self._last_served[priority], room + 1
        while sum(x.running == 0 and x.room != 0 for x in found.values()) < room:
            known = len(found)
            rows = statements.waiting_tenants(
                options().database, priority, after, size, now, self._skipped
            )
            for _, after, oldest, child, lent, running, is_suspended, own_cap in sorted(rows):
                cap = 0 if is_suspended else own_cap or project().agentseek.limits.concurrent_runs
                going = running + started[after]
                left = None if cap is None else max(cap - going, 1 if lent else 0)
                run_id = as_uuid(lent or child or oldest)
                found.setdefault(after, _Waiting(after, run_id, bool(child), going, left))
            if len(found) - known < size:
                break
            size *= 8
        return list(found.values())
