"""Tokens and dollars as text. What is not known never reads as zero."""

from django.template.defaultfilters import pluralize

from runs.usage import Usage


def dollars(amount: float | None) -> str:
    """Down to a millionth below a dollar, since one call often costs far less than a cent."""
    if amount is None:
        return "unknown"
    if 0 < amount < 0.000001:
        return "<$0.000001"
    places = 2 if amount >= 1 else 4 if amount >= 0.01 else 6
    whole, _, fraction = f"{amount:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def tokens_text(usage: Usage) -> str:
    if 0 < usage.calls == usage.unknown_calls:
        return "unknown"
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"


def gaps_text(usage: Usage) -> str:
    """What the cost leaves out."""
    gaps = (usage.unpriced_calls, "no price"), (usage.unknown_calls, "no reported usage")
    return ", ".join(f"{n:,} call{pluralize(n)} with {gap}" for n, gap in gaps if n)


def usage_facts(usage: Usage) -> dict[str, str]:
    """For the details of a run or a thread."""
    if not usage.calls:
        return {}
    cost = dollars(usage.cost_usd)
    return {"Tokens": tokens_text(usage), "Cost": cost, "Not in the cost": gaps_text(usage)}
