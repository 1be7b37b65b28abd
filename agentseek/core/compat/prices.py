"""Asking `genai-prices`, on any supported release. Importing it takes 0.1 s and 10 MB."""

from dataclasses import is_dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any


def listed_price(
    model: str, provider: str | None, at: datetime, tier: str | None, **tokens: int
) -> Decimal | None:
    """In dollars, from the list inside the package. None if the model is not on it."""
    import genai_prices

    more: dict[str, Any] = {}
    if is_dataclass(genai_prices.Usage):
        # These releases have one price for all writes to a cache.
        tokens.pop("cache_write_1h_tokens", None)
    if tier and hasattr(genai_prices.types, "PriceContext"):
        more["price_context"] = {"service_tier": tier}
    usage = genai_prices.Usage(**{name: count for name, count in tokens.items() if count})
    try:
        return genai_prices.calc_price(
            usage, model, provider_id=provider, genai_request_timestamp=at, **more
        ).total_price
    except LookupError:
        return None
