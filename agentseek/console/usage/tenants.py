"""Each tenant's runs and spending beside its limits, and changing those limits."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from agentseek.console.shared.money import dollars, estimates_text, marked, notes_text, sees_costs
from agentseek.console.shared.pages import SinglePage
from agentseek.core.config.project import project
from agentseek.core.db.bridge import bridge
from agentseek.core.encoding import column_text
from agentseek.core.errors import Invalid
from agentseek.core.labels import label
from runs.limits import tenants
from runs.limits.models import LIMIT_NAMES, RefusalCount, Tenant
from runs.models import Run, RunStatus
from runs.tracing import ledger
from runs.tracing.models import MonthlyUsage

# The most tenants listed of each kind: busy, dear, refused, and with limits of their own.
_MOST = 1000


class LimitsForm(forms.ModelForm):
    class Meta:
        model = Tenant
        fields = LIMIT_NAMES

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, field in self.fields.items():
            usual = getattr(project().agentseek.limits, name)
            field.widget.attrs["placeholder"] = f"{usual:,}" if usual else "no limit"


class TenantAdmin(SinglePage):
    """Most tenants have no row, so these pages are not Django's list and form."""

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("agentseek_runs.view_tenant") or self.may_change(request)

    def may_change(self, request: HttpRequest) -> bool:
        return request.user.has_perm("agentseek_runs.change_tenant")

    def show(self, request: HttpRequest) -> HttpResponse:
        bridge().call(ledger.add_up_before_reading)
        if "name" in request.GET:
            return self._one(request, label(request.GET["name"]))
        term = column_text(request.GET.get("q", "")).strip()
        page = Paginator(_names(term, sees_costs(request)), 50).get_page(request.GET.get("page"))
        context = {"title": "Tenants", "rows": self._rows(request, list(page)), "page": page}
        return self.render(request, "tenants", context | {"term": term})

    def _one(self, request: HttpRequest, name: str) -> HttpResponse:
        tenant = Tenant.objects.named([name])[name]
        form = LimitsForm(request.POST if "save" in request.POST else None, instance=tenant)
        if request.method == "POST" and not self.may_change(request):
            raise PermissionDenied
        if request.method == "POST" and (done := _change(name, request, form)):
            self.log_change(request, tenant, done)
            messages.success(request, done)
            return HttpResponseRedirect(self.list_url(Tenant, name=name))
        context = {"title": f"Tenant {tenant}", "rows": self._rows(request, [name]), "form": form}
        return self.render(request, "tenant", context | {"may_change": self.may_change(request)})

    def _rows(self, request: HttpRequest, names: Sequence[str]) -> list[dict[str, Any]]:
        usage = ledger.usage_of_tenants(names) if names else {}
        active = Run.objects.active().filter(tenant__in=names).values_list("tenant", "status")
        counts = {(name, status): n for name, status, n in active.annotate(n=Count("*"))}
        refusals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for row in RefusalCount.objects.filter(day=_today(), tenant__in=names):
            refusals[row.tenant][row.reason] = row.count
        rows, shows_costs = [], sees_costs(request)
        for name, tenant in Tenant.objects.named(names).items():
            limits, today, month = tenant.limits, usage[name].today, usage[name].this_month
            cells = [
                _cell(counts.get((name, RunStatus.RUNNING), 0), limits.concurrent_runs),
                _cell(counts.get((name, RunStatus.PENDING), 0), limits.queued_runs),
                _cell(today.total_tokens, limits.tokens_per_day, today.estimated_calls),
            ]
            if shows_costs:
                budget = limits.usd_per_month
                cells.append(_cell(month.cost_usd, budget, month.estimated_calls, dollars))
            if self.sees(request, Run):
                for cell, status in zip(cells, ("running", "pending"), strict=False):
                    cell["url"] = self.list_url(Run, tenant=name, status__exact=status)
            rows.append(
                {
                    "tenant": tenant,
                    "url": self.list_url(Tenant, name=name),
                    "cells": cells,
                    "notes": notes_text(month) if shows_costs else estimates_text(month),
                    "shows_cost": shows_costs,
                    "refusals": refusals[name].most_common(),
                }
            )
        return rows


def _change(name: str, request: HttpRequest, form: LimitsForm) -> str | None:
    """What was done. None if the form now says why nothing was."""
    if "suspend" in request.POST or "resume" in request.POST:
        tenants.set_suspended(name, suspends := "suspend" in request.POST)
        return "Suspended the tenant." if suspends else "Ended the suspension."
    if not form.is_valid():
        return None
    try:
        tenants.set_limits(name, form.cleaned_data)
    except Invalid as refusal:
        form.add_error(None, str(refusal))
        return None
    own = ", ".join(f"{key} {x:,}" for key, x in form.cleaned_data.items() if x is not None)
    return f"Set the tenant's own limits: {own or 'none'}."


def _names(term: str, by_cost: bool) -> list[str]:
    """The busiest tenants first, and then the dearest, or else the largest users of tokens."""
    spending = ("-cost_nano_usd", "-input_tokens") if by_cost else ("-input_tokens", "key")
    busy = Run.objects.active().values("tenant").annotate(runs=Count("*")).order_by("-runs")
    month = MonthlyUsage.objects.filter(dimension="tenant", month=_today().replace(day=1))
    sources: list[tuple[QuerySet[Any], str]] = [
        (busy, "tenant"),
        (RefusalCount.objects.filter(day=_today()).order_by("-count"), "tenant"),
        (month.order_by(*spending), "key"),
        (Tenant.objects.order_by("name"), "name"),
    ]
    names = (
        name
        for rows, key in sources
        for name in rows.filter(**{f"{key}__icontains": term}).values_list(key, flat=True)[:_MOST]
    )
    return list(dict.fromkeys(names))


def _cell(
    amount: float | None, limit: float | None, estimated_calls: int = 0, show: Any = "{:,}".format
) -> dict[str, Any]:
    is_reached = limit is not None and (amount or 0) >= limit
    shown = marked(show(amount), estimated_calls)
    return {"amount": shown, "limit": limit and show(limit), "is_reached": is_reached}


def _today() -> date:
    return datetime.now(UTC).date()
