"""What was spent in a month, and by whom. The page reads totals, however many calls there were."""

import csv
import re
from calendar import monthrange
from datetime import UTC, date, datetime, timedelta
from typing import Any

from django.http import HttpRequest, HttpResponse

from agentseek.console.shared import money
from agentseek.console.shared.markup import short_id
from agentseek.console.shared.pages import SinglePage, menu_entry
from agentseek.core.config.project import project
from agentseek.core.db.bridge import bridge
from runs.tracing import ledger
from runs.tracing.models import DailyUsage, MonthlyUsage
from runs.usage import COUNTS, Usage
from threads.models import Thread

UsagePage = menu_entry("Usage")
_ROWS = 10
_TABLES = {"model": "Models", "graph_id": "Graphs", "tenant": "Tenants"}
_UNNAMED = {"tenant": "(no user)", "model": "(unnamed)"}
# A spreadsheet takes a cell that starts like this for a formula.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


class UsageAdmin(SinglePage):
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return money.sees_costs(request)

    def show(self, request: HttpRequest) -> HttpResponse:
        this_month = datetime.now(UTC).date().replace(day=1)
        asked = re.fullmatch(r"(2[0-9]{3})-(0[1-9]|1[0-2])", request.GET.get("month", ""))
        month = date(int(asked[1]), int(asked[2]), 1) if asked else this_month
        days = [month + timedelta(days=n) for n in range(monthrange(month.year, month.month)[1])]
        bridge().call(ledger.add_up_before_reading)
        if request.GET.get("format") == "csv":
            return _as_csv(days)
        by_day = dict(_dearest(month, "day", len(days)))
        total = sum(by_day.values(), Usage())
        by_tokens = request.GET.get("by") == "tokens" or not total.cost_nano_usd
        tables = {
            title: [
                _row(key or _UNNAMED.get(dimension, ""), usage, total)
                for key, usage in _dearest(month, dimension)
            ]
            for dimension, title in _TABLES.items()
        }
        unpriced = _dearest(month, "model", unpriced_calls__gt=0)
        context = {
            "title": "Usage",
            "month": month,
            "earlier": month - timedelta(days=1),
            "later": days[-1] + timedelta(days=1) if month < this_month else None,
            "is_on": project().agentseek.tracing,
            "has_calls": bool(total.calls),
            "figures": _figures(total),
            "unpriced": [key or _UNNAMED["model"] for key, _ in unpriced],
            "by_tokens": by_tokens,
            **_chart([(day, by_day.get(str(day), Usage())) for day in days], by_tokens),
            "most_rows": _ROWS,
            "tables": tables | {"Threads": self._threads(request, month, total)},
        }
        return self.render(request, "usage", context)

    def _threads(self, request: HttpRequest, month: date, total: Usage) -> list[dict[str, str]]:
        dearest = _dearest(month, "thread_id")
        kept = Thread.objects.kept().filter(pk__in=[key for key, _ in dearest])
        linked = set(map(str, kept.values_list("pk", flat=True)))
        linked = linked if self.sees(request, Thread) else set()
        return [
            _row(self.link(Thread, key) if key in linked else short_id(key), usage, total)
            for key, usage in dearest
        ]


def _dearest(
    month: date, dimension: str, limit: int = _ROWS, **conditions: int
) -> list[tuple[str, Usage]]:
    totals = MonthlyUsage.objects.filter(dimension=dimension, month=month, **conditions)
    rows = totals.order_by("-cost_nano_usd", "-input_tokens").values("key", *COUNTS)
    return [(row["key"], Usage.of(row)) for row in rows[:limit]]


def _row(name: str, usage: Usage, total: Usage) -> dict[str, str]:
    return {
        "name": name,
        "calls": f"{usage.calls:,}",
        "tokens": money.tokens_text(usage),
        "cost": money.cost_text(usage),
        "notes": money.notes_text(usage),
        "share": f"{100 * usage.cost_nano_usd / (total.cost_nano_usd or 1):.1f}",
    }


def _figures(total: Usage) -> list[tuple[str, str, str]]:
    counts = total.input_tokens, total.output_tokens
    read, written = (money.marked(f"{count:,}", total.estimated_calls) for count in counts)
    return [
        ("Cost", money.cost_text(total), money.gaps_text(total)),
        ("Input tokens", read, f"{total.cached_tokens:,} cached"),
        ("Output tokens", written, f"{total.reasoning_tokens:,} reasoning"),
        ("Model calls", f"{total.calls:,}", money.estimates_text(total)),
    ]


def _chart(days: list[tuple[date, Usage]], by_tokens: bool) -> dict[str, Any]:
    amounts = [usage.total_tokens if by_tokens else usage.cost_usd or 0 for _, usage in days]
    # The top is even and has two digits, so that the line halfway up has a round number too.
    step = 2 * 10 ** (int(f"{max(amounts):e}".partition("e")[2]) - 1)
    step = max(step, 2) if by_tokens else step
    top = (max(amounts) // step + 1) * step
    bars = [
        {
            "day": day,
            "height": usage.calls and f"{100 * amount / top:.2f}",
            "text": f"{money.cost_text(usage)}, {money.tokens_text(usage)}",
        }
        for (day, usage), amount in zip(days, amounts, strict=True)
    ]
    marks = top, top / 2, 0
    return {"bars": bars, "scale": [f"{x:,.0f}" if by_tokens else money.dollars(x) for x in marks]}


def _as_csv(days: list[date]) -> HttpResponse:
    response = HttpResponse(content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = f'attachment; filename="usage-{days[0]:%Y-%m}.csv"'
    # Without quotes, a spreadsheet that splits at semicolons would find a formula inside a name.
    writer = csv.writer(response, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*ledger.DIMENSIONS, *Usage().as_json()])
    rows = DailyUsage.objects.filter(day__range=(days[0], days[-1])).order_by("day", "tenant")
    for row in rows.values(*ledger.DIMENSIONS, *COUNTS):
        cells = [str(row[name]) for name in ledger.DIMENSIONS]
        names = [f"'{cell}" if _FORMULA.match(cell) else cell for cell in cells]
        writer.writerow([*names, *Usage.of(row).as_json().values()])
    return response
