"""Reading what a model's reply says of its tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.outputs import LLMResult

# A count above this is a provider's mistake, and sums of it would overflow a column.
_MOST_TOKENS = 10**10


@dataclass(frozen=True, slots=True)
class Report:
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    # Those of the writes that are kept for an hour, which costs more.
    cache_write_1h_tokens: int = 0
    # The model that answered, which may be a dated release of the one that was asked.
    model: str = ""
    service_tier: str | None = None
    reply_id: str | None = None


def report_of(result: LLMResult | None) -> Report | None:
    """None if the reply does not say."""
    if result is None:
        return None
    # Where a call has several choices, each repeats the usage of the whole call.
    first = next((choice for choices in result.generations for choice in choices), None)
    message, output = getattr(first, "message", None), result.llm_output or {}
    about = output | getattr(message, "response_metadata", {})
    usage = getattr(message, "usage_metadata", None) or output.get("token_usage")
    if not isinstance(usage, Mapping):
        return None
    if usage.get("total_cost") == 0:
        # This is how LangChain marks a reply from its own cache, for which no model was called.
        return Report()
    read = _count(usage, "input_tokens") or _count(usage, "prompt_tokens")
    written = _count(usage, "output_tokens") or _count(usage, "completion_tokens")
    if not (read or written):
        return None
    details, tier = usage.get("input_token_details") or {}, about.get("service_tier")
    for_an_hour = _count(details, "ephemeral_1h_input_tokens")
    by_lifetime = for_an_hour + _count(details, "ephemeral_5m_input_tokens")
    return Report(
        input_tokens=read,
        output_tokens=written,
        cached_tokens=_detail(details, "cache_read", tier),
        reasoning_tokens=_detail(usage.get("output_token_details") or {}, "reasoning", tier),
        cache_write_tokens=by_lifetime or _detail(details, "cache_creation", tier),
        cache_write_1h_tokens=for_an_hour,
        model=str(about.get("model_name") or about.get("model") or ""),
        service_tier=tier if isinstance(tier, str) else None,
        reply_id=getattr(message, "id", None),
    )


def _detail(details: Mapping[str, Any], name: str, tier: object) -> int:
    """For some of OpenAI's service tiers, LangChain puts the tier before the name."""
    return _count(details, name) or _count(details, f"{tier}_{name}")


def _count(counts: Mapping[str, Any], name: str) -> int:
    value = counts.get(name)
    return int(value) if isinstance(value, int | float) and 0 < value <= _MOST_TOKENS else 0
