"""Asking `genai-prices`, on any supported release. Importing it takes 0.1 s and 10 MB."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

# For each of our names, the package's name of the amount and that of its price.
_UNITS = {
    "input": ("input_tokens", "input_mtok"),
    "output": ("output_tokens", "output_mtok"),
    "reasoning": ("output_reasoning_tokens", "output_reasoning_mtok"),
    "cache_read": ("cache_read_tokens", "cache_read_mtok"),
    "cache_write": ("cache_write_tokens", "cache_write_mtok"),
    "cache_write_1h": ("cache_write_1h_tokens", "cache_write_1h_mtok"),
    "cached_audio": ("cache_audio_read_tokens", "cache_audio_read_mtok"),
    "input_audio": ("input_audio_tokens", "input_audio_mtok"),
    "output_audio": ("output_audio_tokens", "output_audio_mtok"),
    "output_image": ("output_image_tokens", "output_image_mtok"),
    "web_search": ("web_searches", "web_searches_kcount"),
    "file_search": ("storage_searches", "storage_searches_kcount"),
    "code_execution": ("code_executions", "code_executions_kcount"),
}


@dataclass(frozen=True)
class Listing:
    """A model's prices in the list inside the package."""

    _prices: Any
    # Whether these are the prices of the tier that was asked for, and not the standard ones.
    has_tier: bool

    def rate(self, name: str) -> object:
        """None if the model has no such price, or this release of the package knows none."""
        return getattr(self._prices, _UNITS[name][1], None) if name in _UNITS else None

    def dollars(self, amounts: Mapping[str, int]) -> Decimal:
        import genai_prices

        # Older releases take tokens that have no price of their own for free. Left out, they
        # cost as the input or the output that they are part of.
        priced = {
            _UNITS[name][0]: amount
            for name, amount in amounts.items()
            if name in ("input", "output") or self.rate(name) is not None
        }
        return self._prices.calc_price(genai_prices.Usage(**priced))["total_price"]


def listing_of(model: str, provider: str | None, at: datetime, tier: str | None) -> Listing | None:
    """None if the model is not on the list."""
    import genai_prices

    def prices(**more: Any) -> Any:
        return genai_prices.calc_price(
            genai_prices.Usage(), model, provider_id=provider, genai_request_timestamp=at, **more
        ).model_price

    try:
        standard = prices()
    except LookupError:
        return None
    if not (tier and hasattr(genai_prices.types, "PriceContext")):
        return Listing(standard, has_tier=False)
    # What OpenAI calls a service tier, Anthropic calls a speed.
    of_tier = prices(price_context={"service_tier": tier, "speed": tier})
    return Listing(of_tier, has_tier=of_tier != standard)
