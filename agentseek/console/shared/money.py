"""Tokens and dollars as text, and who may see dollars. What is not known never reads as zero."""

import re
from typing import Any

from django.http import HttpRequest
from django.template.defaultfilters import pluralize

from agentseek.console.shared.redaction import redacted
from runs.limits.budget import MONTH_SPENT
from runs.usage import Usage
from runs.values import Failure

# A budget's error, as earlier releases stored it.
_AMOUNTS_SPENT = re.compile(r"\$[0-9.,e+-]{1,20} of \$[0-9.,e+-]{1,20} has been spent this month")


def sees_costs(request: HttpRequest) -> bool:
    return request.user.has_perm("agentseek_runs.view_dailyusage")


def shown_error(error: Any) -> Any:
    """A stored error or its text, without credentials and without what a tenant has spent."""
    return redacted(without_amounts(error.stored() if isinstance(error, Failure) else error))


def without_amounts(error: Any) -> Any:
    if isinstance(error, dict):
        return {name: without_amounts(part) for name, part in error.items()}
    return _AMOUNTS_SPENT.sub(MONTH_SPENT, error) if isinstance(error, str) else error


def run_without_costs(run: dict[str, Any]) -> dict[str, Any]:
    """A run as an export has it."""
    usages = {
        field: run[field] and {name: x for name, x in run[field].items() if name != "cost_usd"}
        for field in ("usage", "total_usage")
    }
    errors = {name: without_amounts(run[name]) for name in ("error", "failure")}
    return run | errors | usages


def dollars(amount: float | None) -> str:
    """Down to a millionth below a dollar, since one call often costs far less than a cent."""
    if amount is None:
        return "unknown"
    if 0 < amount < 0.000001:
        return "<$0.000001"
    places = 2 if amount >= 1 else 4 if amount >= 0.01 else 6
    whole, _, fraction = f"{amount:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def marked(amount: str, is_estimated: object) -> str:
    return f"~{amount}" if is_estimated and amount != "unknown" else amount


def cost_text(usage: Usage) -> str:
    return marked(dollars(usage.cost_usd), usage.estimated_calls)


def tokens_text(usage: Usage) -> str:
    if 0 < usage.calls == usage.unknown_calls:
        return "unknown"
    counts = f"{usage.input_tokens:,} in", f"{usage.output_tokens:,} out"
    return ", ".join(marked(count, usage.estimated_calls) for count in counts)


def estimates_text(usage: Usage) -> str:
    n = usage.estimated_calls
    return f"{n:,} call{pluralize(n)} estimated" if n else ""


def gaps_text(usage: Usage) -> str:
    """What the cost leaves out."""
    gaps = (usage.unpriced_calls, "a missing price"), (usage.unknown_calls, "no reported usage")
    return ", ".join(f"{n:,} call{pluralize(n)} with {gap}" for n, gap in gaps if n)


def notes_text(usage: Usage) -> str:
    return ", ".join(filter(None, [estimates_text(usage), gaps_text(usage)]))


def usage_facts(usage: Usage, with_cost: bool) -> dict[str, str]:
    """The tokens and the cost, for the details of a run or a thread."""
    if not usage.calls:
        return {}
    tokens = tokens_text(usage) + (f" ({x})" if (x := estimates_text(usage)) else "")
    return {"Tokens": tokens} | (cost_facts(usage) if with_cost else {})


def cost_facts(usage: Usage) -> dict[str, str]:
    return {"Cost": cost_text(usage), "Not in the cost": gaps_text(usage)} if usage.calls else {}
