"""What a model call cost: by the project's own prices, or else by those of `genai-prices`."""

import logging
import threading
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache

from agentseek.core.compat.prices import listed_price
from agentseek.core.config import Price
from agentseek.core.project import project
from runs.tracing.replies import Report
from runs.usage import NANO

logger = logging.getLogger("agentseek.tracing")

# These run a model on one's own machine, so a host's price for the same model does not apply.
_LOCAL_PROVIDERS = ("ollama", "llamacpp", "huggingface", "vllm")


@cache
def load_in_background() -> None:
    """At the first model call, so that the prices are there by the time that it ends."""
    arguments = Report(input_tokens=1), "gpt-4o", "openai", datetime.now(UTC)
    threading.Thread(target=_listed_cost, args=arguments, name="agentseek-prices").start()


def cost_of(report: Report, model: str, provider: str, at: datetime) -> int | None:
    """In billionths of a dollar, or None if the model has no price."""
    if not (report.input_tokens or report.output_tokens):
        return 0
    own = project().agentseek.prices
    if price := own.get(model) or own.get(report.model):
        return round(_own_price(report, price) * NANO)
    return _listed_cost(report, model, provider, at)


def _listed_cost(report: Report, model: str, provider: str, at: datetime) -> int | None:
    # A provider's class is often pointed at another's address, so the name alone is tried too.
    providers = [provider] if provider in _LOCAL_PROVIDERS else [provider or None, None]
    for provider_id in providers:
        for name in filter(None, (report.model, model)):
            try:
                dollars = _listed_price(report, name, provider_id, at)
            except Exception as error:
                logger.warning("A call of %r could not be priced: %r", name, error)
                return None
            if dollars is not None:
                return round(dollars * NANO)
    return None


def _listed_price(report: Report, model: str, provider: str | None, at: datetime) -> Decimal | None:
    return listed_price(
        model,
        provider,
        at,
        report.service_tier,
        input_tokens=report.input_tokens,
        output_tokens=report.output_tokens,
        cache_read_tokens=report.cached_tokens,
        cache_write_tokens=report.cache_write_tokens,
        cache_write_1h_tokens=report.cache_write_1h_tokens,
    )


def _own_price(report: Report, price: Price) -> float:
    fresh = max(report.input_tokens - report.cached_tokens - report.cache_write_tokens, 0)
    parts = [
        (fresh, price.input),
        (report.cached_tokens, price.cache_read),
        (report.cache_write_tokens, price.cache_write),
        (report.output_tokens, price.output),
    ]
    return sum(count * (price.input if rate is None else rate) for count, rate in parts) / 1e6
