"""Budgets of tokens and money, and stopping a run that has spent one."""

import logging
import math
import threading
from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from agentseek.core import clock
from agentseek.core.config.file import Limits
from agentseek.core.db.bridge import db
from agentseek.core.halting import Halt, Reach, stay_halted
from runs.family import tokens_of_relatives
from runs.limits.models import Tenant
from runs.tracing.ledger import TenantUsage, usage_of_tenants
from runs.tracing.trace import Trace
from runs.usage import NANO, Usage

logger = logging.getLogger("agentseek.limits")

# The text names no amount, because an error is shown to people who may not see costs.
MONTH_SPENT = "this month's budget has been spent"


class BudgetExceeded(Exception):
    """The run's error. The graph is halted, and never sees the error."""


class SpentBudget(NamedTuple):
    name: str
    message: str
    seconds_to_renewal: int


def spent_budget(limits: Limits, usage: TenantUsage) -> SpentBudget | None:
    """The month's budget comes before the day's, since it lasts longer."""
    today = _today()
    if (most := limits.usd_per_month) and usage.this_month.cost_nano_usd / NANO >= most:
        next_month = (today.replace(day=1) + timedelta(days=31)).replace(day=1)
        return SpentBudget("usd_per_month", MONTH_SPENT, _seconds_until(next_month))
    if (most := limits.tokens_per_day) and (tokens := usage.today.total_tokens) >= most:
        message = f"{tokens:,} of {most:,} tokens have been used today"
        return SpentBudget("tokens_per_day", message, _seconds_until(today + timedelta(days=1)))
    return None


class Budget:
    """What one attempt may spend. Its own calls count at once, and other runs' at each `refresh`.

    Any operating-system thread may call it.
    """

    def __init__(self, trace: Trace, halt: Halt) -> None:
        self.tenant, self.limits = trace.run.tenant, Limits()
        self.exceeded: BudgetExceeded | None = None
        self._trace, self._halt, self._has_called = trace, halt, False
        self._lock, self._day = threading.Lock(), _today()
        self._own, self._shared = trace.usage(), TenantUsage()
        # Whether other runs' tokens may count as the run's own, and how many did at `refresh`.
        self.has_relatives = bool(trace.run.ancestors or trace.run.children_usage)
        self.run, self._of_relatives = trace.run, 0

    @property
    def is_watched(self) -> bool:
        """Whether the budget needs `refresh`. A tenant may get its first one at any time."""
        return self._has_called or self.limits.has_budget

    def before_model_call(self) -> None:
        self._has_called = True
        stay_halted()
        self._halt.check(Reach.MODEL_CALLS)

    def after_model_call(self, model: str) -> None:
        if not self.limits.has_budget:
            return
        with self._lock:
            new = self._add_own_calls()
            self._judge()
        if new.unpriced_calls and self.limits.usd_per_month:
            logger.warning(
                "All or part of a call of %r has no price, and usd_per_month misses that", model
            )

    def update(self, limits: Limits, saved: TenantUsage, of_relatives: int = 0) -> None:
        with self._lock:
            self._add_own_calls()
            today, known = _today(), self._shared
            # What is saved lacks our newest calls, and what we know lacks those of other runs.
            days = [saved.today, known.today][: 1 + (today == self._day)]
            months = [saved.this_month, known.this_month][: 1 + (today.month == self._day.month)]
            self._shared = TenantUsage(
                max(days, key=lambda usage: usage.total_tokens),
                max(months, key=lambda usage: usage.cost_nano_usd),
            )
            self.limits, self._day, self._of_relatives = limits, today, of_relatives
            self._judge()

    def _add_own_calls(self) -> Usage:
        before, self._own = self._own, self._trace.usage()
        new = self._own - before
        self._shared = TenantUsage(self._shared.today + new, self._shared.this_month + new)
        return new

    def _judge(self) -> None:
        most, tokens = self.limits.tokens_per_run, self._own.total_tokens + self._of_relatives
        if spent := spent_budget(self.limits, self._shared):
            reason = f"{spent.name}: {spent.message}."
        elif most and tokens >= most:
            who = "the run's family" if self._of_relatives else "the run"
            reason = f"tokens_per_run: {who} has used {tokens:,} of {most:,} tokens."
        else:
            return
        if self.exceeded is None:
            self.exceeded = BudgetExceeded(reason)
            self._halt.request(Reach.MODEL_CALLS)


async def refresh(budgets: Collection[Budget]) -> None:
    """Tell each budget what its tenant's limits and usage are now."""
    if budgets:
        limits, usage = await db(_read, {budget.tenant for budget in budgets})
        related = [x.run for x in budgets if x.has_relatives and limits[x.tenant].tokens_per_run]
        tokens = await db(tokens_of_relatives, related) if related else {}
        for budget in budgets:
            saved = usage.get(budget.tenant, TenantUsage())
            budget.update(limits[budget.tenant], saved, tokens.get(budget.run.pk, 0))


def _read(names: set[str]) -> tuple[dict[str, Limits], dict[str, TenantUsage]]:
    limits = {name: tenant.limits for name, tenant in Tenant.objects.named(names).items()}
    shared = [name for name, x in limits.items() if x.tokens_per_day or x.usd_per_month]
    return limits, usage_of_tenants(shared) if shared else {}


def _today() -> date:
    return clock.now().date()


def _seconds_until(day: date) -> int:
    return math.ceil((datetime.combine(day, time(), UTC) - clock.now()).total_seconds())
