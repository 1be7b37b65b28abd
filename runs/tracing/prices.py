"""What a model call cost: by the project's own prices, or else by those of `genai-prices`."""

import logging
import threading
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from agentseek.core.compat.prices import Listing, listing_of
from agentseek.core.config.file import Price
from agentseek.core.config.project import project
from runs.tracing.replies import Report
from runs.usage import NANO

logger = logging.getLogger("agentseek.tracing")

# These providers run a model locally, so a host's price for the same model does not apply.
_LOCAL_PROVIDERS = ("ollama", "llamacpp", "huggingface", "vllm")
_DEARER_TIERS = ("priority", "fast", "ultrafast")
# Each kind of token, and the wider kind that includes it. A kind comes after the wider one.
_PART_OF = {
    "cache_read": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
    "input_audio": "input",
    "output_audio": "output",
    "output_image": "output",
}
_PRICED_BY_USE = ("web_search", "file_search", "code_execution", "image_generation")


class Cost(NamedTuple):
    # Billionths of a dollar, for as much of the call as has a price.
    nano_usd: int
    is_whole: bool


@cache
def load_in_background() -> None:
    """At the first model call, so that the prices are there by the time that it ends."""
    arguments = Report(input_tokens=1), "gpt-4o", "openai", datetime.now(UTC)
    threading.Thread(target=_listed_cost, args=arguments, name="agentseek-prices").start()


def cost_of(report: Report, model: str, provider: str, at: datetime) -> Cost:
    if not (report.input_tokens or report.output_tokens):
        return Cost(0, is_whole=True)
    own = project().agentseek.prices
    if price := own.get(model) or own.get(report.model):
        return _own_cost(report, price)
    return _listed_cost(report, model, provider, at)


def _listed_cost(report: Report, model: str, provider: str, at: datetime) -> Cost:
    # A provider's class is often pointed at another's address, so the name alone is tried too.
    providers = [provider] if provider in _LOCAL_PROVIDERS else [provider or None, None]
    try:
        for provider_id in providers:
            for name in filter(None, (report.model, model)):
                if listing := listing_of(name, provider_id, at, report.tier):
                    return _cost_by(listing, report)
    except Exception as error:
        logger.warning("A call of %r could not be priced: %r", model, error)
    return Cost(0, is_whole=False)


def _cost_by(listing: Listing, report: Report) -> Cost:
    is_whole = (
        all(listing.rate(name) is not None for name in report.extras)
        # Many models charge for audio as for text, but none for a long write as for a short one.
        and "cache_write_1h" not in report.uncounted
        and all(listing.rate(x) in (None, listing.rate(_PART_OF[x])) for x in report.uncounted)
        and (listing.has_tier or report.tier not in _DEARER_TIERS)
    )
    return Cost(round(listing.dollars(_amounts(report)) * NANO), is_whole)


def _own_cost(report: Report, standard: Price) -> Cost:
    price = standard.tiers.get(report.tier or "", standard)
    amounts, rates = _amounts(report), {"input": price.input, "output": price.output}
    tokens = {name: amounts.get(name, 0) for name in (*rates, *_PART_OF)}
    tokens["input_audio"] -= amounts["cached_audio"]
    for name, wider in _PART_OF.items():
        rate = getattr(price, name)
        rates[name] = rates[wider] if rate is None else rate
        tokens[wider] = max(tokens[wider] - tokens[name], 0)
    dollars = sum(tokens[name] * rates[name] for name in rates) / 1e6
    dollars += sum(amounts.get(name, 0) * (getattr(price, name) or 0) for name in _PRICED_BY_USE)
    is_whole = (
        all(getattr(price, name) is not None for name in report.extras)
        and all(getattr(price, name) == rates[_PART_OF[name]] for name in report.uncounted)
        and (price is not standard or report.tier not in _DEARER_TIERS)
    )
    return Cost(round(dollars * NANO), is_whole)


def _amounts(report: Report) -> dict[str, int]:
    uncached = report.input_tokens - report.cached_tokens - report.cache_write_tokens
    return {
        "input": report.input_tokens,
        "output": report.output_tokens,
        "reasoning": min(report.reasoning_tokens, report.output_tokens),
        "cache_read": report.cached_tokens,
        "cache_write": report.cache_write_tokens,
        # No reply says how much of the audio was cached. This much must have been.
        "cached_audio": max(report.extras.get("input_audio", 0) - max(uncached, 0), 0),
        **report.extras,
    }
