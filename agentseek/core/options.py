"""The `AGENTSEEK` setting. Our own settings module fills it from the environment."""

from functools import cache
from pathlib import Path
from typing import Any

from django.conf import settings
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic import ValidationError as PydanticError

from agentseek.core.errors import ConfigError


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", alias_generator=str.upper)

    config: Path | dict[str, Any] = Path("langgraph.json")
    database: str = "default"
    redis_url: str | None = None
    celery_queue: str = "agentseek"
    n_workers: PositiveInt = 100
    run_events_ttl_seconds: NonNegativeFloat = 3600
    run_timeout_seconds: PositiveFloat = 86400
    lease_seconds: PositiveFloat = 10
    drain_seconds: NonNegativeFloat = 25
    max_body_bytes: PositiveInt = 25 * 1024 * 1024
    dev: bool = False

    @property
    def tick_seconds(self) -> float:
        """How often a process renews its lease, sweeps and polls."""
        return min(self.lease_seconds / 10, 1)

    @property
    def embedded(self) -> bool:
        return not self.redis_url


@cache
def options() -> Options:
    try:
        return Options.model_validate(getattr(settings, "AGENTSEEK", {}))
    except PydanticError as error:
        first = error.errors()[0]
        raise ConfigError(f"{first['loc'][0]}: {first['msg']}, not {first['input']!r}") from None
