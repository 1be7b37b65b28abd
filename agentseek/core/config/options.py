"""The `AGENTSEEK` setting. Our own settings module fills it from the environment."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from django.conf import settings
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from pydantic import ValidationError as PydanticError

from agentseek.core.config.redis_url import RedisUrl
from agentseek.core.encryption.keyring import parse_key
from agentseek.core.errors import ConfigError
from agentseek.core.lifetime import per_runtime

_MOST_STORED = 200 * 1024 * 1024


def _check_redis_url(url: str) -> str:
    if url:
        RedisUrl.parse(url)
    return url


def _as_base_url(url: str) -> str:
    if url and not re.fullmatch(r"https?://[^/?#\s]+[^?#\s]*", url):
        raise ValueError("expected an address such as https://agents.example.com")
    return url.rstrip("/")


def _as_list(given: Any) -> Any:
    """A variable separates its items by commas. If an item has a comma, give a list in JSON."""
    if not isinstance(given, str):
        return given
    with suppress(ValueError):
        if isinstance(parsed := json.loads(given), list):
            return parsed
    return [item.strip() for item in given.split(",") if item.strip()]


_AesKey = Annotated[bytes, AfterValidator(parse_key)]
_AesKeys = Annotated[list[_AesKey], BeforeValidator(_as_list)]


class Options(BaseModel, frozen=True, extra="forbid", alias_generator=str.upper):
    config: Path | dict[str, Any] = Path("langgraph.json")
    database: str = "default"
    redis_url: Annotated[str, AfterValidator(_check_redis_url)] | None = None
    celery_queue: str = "agentseek"
    n_workers: PositiveInt = 100
    run_events_ttl_seconds: NonNegativeFloat = 3600
    run_timeout_seconds: PositiveFloat = 86400
    run_max_attempts: PositiveInt = 3
    lease_seconds: PositiveFloat = 10
    drain_seconds: NonNegativeFloat = 25
    max_body_bytes: PositiveInt = 25 * 1024 * 1024
    max_stored_bytes: int = Field(_MOST_STORED, gt=0, le=_MOST_STORED)
    run_max_threads: PositiveInt = 64
    worker_processes: NonNegativeInt = 1
    worker_spare_processes: PositiveInt = 4
    worker_silence_seconds: PositiveFloat = 300
    langgraph_aes_key: _AesKey | None = Field(None, repr=False)
    langgraph_aes_fallback_keys: _AesKeys = Field([], repr=False)
    langgraph_aes_json_keys: Annotated[list[str], BeforeValidator(_as_list)] = []
    feedback_base_url: Annotated[str, AfterValidator(_as_base_url)] = ""
    open_access: bool = False
    dev: bool = False

    @property
    def tick_seconds(self) -> float:
        """How often a process renews its lease, sweeps and polls."""
        return min(self.lease_seconds / 10, 1)

    @property
    def embedded(self) -> bool:
        return not self.redis_url


def parse_options(given: Any, sources: Mapping[str, str] | None = None) -> Options:
    """`sources` names the variable that a value came from, where that has another name."""
    try:
        return Options.model_validate(given)
    except PydanticError as error:
        first = error.errors()[0]
        name, problem = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
        # A key is secret, and a URL may hold a password.
        shown = "" if name.endswith(("_URL", "_KEY", "_KEYS")) else f", not {first['input']!r}"
        raise ConfigError(f"{(sources or {}).get(name, name)}: {problem}{shown}") from None


@per_runtime
def options() -> Options:
    return parse_options(getattr(settings, "AGENTSEEK", {}))
