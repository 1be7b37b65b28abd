"""Reading `langgraph.json` and the environment file that it names."""

import json
import logging
import os
import re
from io import StringIO
from pathlib import Path
from typing import Annotated, Any, Literal

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveFloat, PositiveInt
from pydantic import ValidationError as PydanticError

from agentseek.core.config.webhook import KEEP_SECRET_OUT, SECRET_VARIABLE, ProjectWebhook
from agentseek.core.errors import ConfigError, first_problem

logger = logging.getLogger("agentseek")

FILE_NAME = "langgraph.json"
# A blank value of one of these means "not set", in the process and in the env file alike.
VARIABLES = (
    *("DATABASE_URL", "REDIS_URL", "PORT", "HOST", "SECRET_KEY", "ALLOWED_HOSTS"),
    *("N_WORKERS", "RUN_EVENTS_TTL_SECONDS", "RUN_TIMEOUT_SECONDS", "LEASE_SECONDS"),
    *("DRAIN_SECONDS", "MAX_BODY_BYTES", "CELERY_QUEUE", "CSRF_TRUSTED_ORIGINS", "LOG_LEVEL"),
    *("RUN_MAX_ATTEMPTS", "FORWARDED_ALLOW_IPS", "AGENTSEEK_IGNORE", "OPEN_ACCESS"),
    *("MAX_STORED_BYTES", "RUN_MAX_THREADS", "SECRET_KEY_FALLBACKS", "FEEDBACK_BASE_URL"),
    *("WORKER_PROCESSES", "WORKER_SPARE_PROCESSES", "WORKER_SILENCE_SECONDS"),
    *("LANGGRAPH_AES_KEY", "LANGGRAPH_AES_FALLBACK_KEYS", "LANGGRAPH_AES_JSON_KEYS"),
    SECRET_VARIABLE,
)
# The licensed server's names for its database. In an env file they may be the project's own.
DATABASE_URIS = ("POSTGRES_URI_CUSTOM", "DATABASE_URI")
# Lists the DATABASE_URIS that `env` has set, which a child process could not otherwise tell.
FROM_ENV_FILE = "AGENTSEEK_FROM_ENV_FILE"
_BUILD_KEYS = {
    *("$schema", "python_version", "node_version", "api_version", "base_image", "image_distro"),
    *("pip_config_file", "pip_installer", "source", "dockerfile_lines", "keep_pkg_tools"),
    "_INTERNAL_docker_tag",
}
# The keys that `agentseek.ignore` may name, with what is used in their place.
_REPLACED = {
    "checkpointer.path": "Runs are saved by AgentSeek's own saver, which its guarantees rely on",
    "checkpointer.backend": "Checkpoints are kept in AgentSeek's database",
    "store.path": "Graphs get AgentSeek's own store, which is kept in its database",
}


class Section(BaseModel, extra="allow"):
    """Other tools read the file too, so an unknown key gets only a warning."""


class GraphSpec(Section):
    path: str
    description: str | None = None


class PriorityConfig(Section):
    path: str


class AuthCache(Section):
    cache_keys: list[str] = Field(min_length=1)
    ttl_seconds: PositiveFloat = 60
    max_size: PositiveInt = 1000


class AuthConfig(Section):
    path: str | None = None
    disable_studio_auth: bool = False
    openapi: dict[str, Any] = {}
    cache: AuthCache | None = None


def _check_pattern(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


class Cors(Section):
    allow_origins: list[str] = []
    allow_origin_regex: Annotated[str, AfterValidator(_check_pattern)] | None = None
    allow_methods: list[str] = ["*"]
    allow_headers: list[str] = ["*"]
    allow_credentials: bool = False
    expose_headers: list[str] = []
    max_age: int = 600


class HeaderPatterns(Section):
    includes: list[str] = []
    excludes: list[str] = []


class Http(Section):
    app: str | None = None
    enable_custom_route_auth: bool = False
    middleware_order: Literal["middleware_first", "auth_first"] = "middleware_first"
    mount_prefix: str = Field("", pattern=r"^(/[\w.~-]+)*/?$")
    cors: Cors | None = None
    configurable_headers: HeaderPatterns = HeaderPatterns()
    logging_headers: HeaderPatterns = HeaderPatterns()
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_mcp: bool = False
    disable_a2a: bool = False
    disable_openai: bool = False
    disable_ui: bool = False
    disable_meta: bool = False
    disable_webhooks: bool = False


class StoreIndex(Section):
    dims: PositiveInt
    embed: str
    fields: list[str] = ["$"]


class StoreTtl(Section):
    default_ttl: PositiveFloat | None = None
    refresh_on_read: bool = True
    sweep_interval_minutes: PositiveFloat | None = None


class Store(Section):
    index: StoreIndex | None = None
    ttl: StoreTtl = StoreTtl()


class ThreadTtl(Section):
    strategy: Literal["delete", "keep_latest"] = "delete"
    default_ttl: PositiveFloat | None = None
    sweep_interval_minutes: PositiveFloat = 5
    sweep_limit: PositiveInt = 1000


class Serde(Section):
    allowed_json_modules: list[list[str]] | Literal[True] | None = None
    allowed_msgpack_modules: list[list[str]] | Literal[True] | None = True
    pickle_fallback: bool = True


class Checkpointer(Section):
    ttl: ThreadTtl = ThreadTtl()
    serde: Serde = Serde()


class WebhookUrls(Section):
    require_https: bool = True
    allowed_domains: list[str] | None = None
    allowed_ports: list[int] | None = None
    max_url_length: PositiveInt = 4096
    disable_loopback: bool = True


class Webhooks(Section):
    env_prefix: str = "LG_WEBHOOK_"
    headers: dict[str, str] = {}
    allowed_fields: list[str] | None = None
    url: WebhookUrls | None = None


class EncryptionConfig(Section):
    path: str


class UiConfig(Section):
    shared: list[str] = []


def _check_ignorable(key: str) -> str:
    if key not in _REPLACED:
        raise ValueError(f"{key!r} cannot be ignored. These can: {', '.join(_REPLACED)}")
    return key


Dollars = Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False)]


class Price(BaseModel, extra="forbid", strict=True):
    """Dollars for a million tokens. Without prices of their own, cached tokens cost as `input`."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    # A call that uses anything below is unpriced unless that price is given.
    cache_write_1h: Dollars | None = None
    input_audio: Dollars | None = None
    output_audio: Dollars | None = None
    output_image: Dollars | None = None
    # Dollars for one use of a provider's tool.
    web_search: Dollars | None = None
    file_search: Dollars | None = None
    code_execution: Dollars | None = None
    image_generation: Dollars | None = None
    # By the name of a service tier or a speed, such as `priority` or `fast`.
    tiers: dict[str, "Price"] = {}


RunCount = Annotated[int, Field(gt=0, le=10**9)]
TokenCount = Annotated[int, Field(gt=0, le=10**15)]


class Limits(BaseModel, extra="forbid", strict=True):
    """For each tenant. None means that there is no such limit."""

    concurrent_runs: RunCount | None = None
    queued_runs: RunCount | None = None
    runs_per_minute: RunCount | None = None
    tokens_per_run: TokenCount | None = None
    tokens_per_day: TokenCount | None = None
    usd_per_month: Annotated[float, Field(gt=0, le=1e9, allow_inf_nan=False)] | None = None

    @property
    def has_budget(self) -> bool:
        return bool(self.tokens_per_run or self.tokens_per_day or self.usd_per_month)


class Approvals(BaseModel, extra="forbid", strict=True):
    # How long a request of `HumanInTheLoopMiddleware` may wait before it is rejected.
    timeout_minutes: Annotated[float, Field(gt=0, le=1e8, allow_inf_nan=False)] | None = None


class OwnKeys(BaseModel, extra="forbid", strict=True):
    """The key `agentseek`. No other tool reads it, so an unknown key in it is a mistake."""

    ignore: list[Annotated[str, AfterValidator(_check_ignorable)]] = []
    # None obeys only the process's database and warns of the rest. False ignores all, silently.
    licensed_variables: bool | None = None
    # Names that count as credentials, or do not, whatever the server would make of them.
    hidden_names: list[Annotated[str, Field(pattern=r"[^\W_]")]] = []
    shown_names: list[Annotated[str, Field(pattern=r"[^\W_]")]] = []
    # Whether a run that is stopped saves its reply so far, and closes its open tool calls.
    on_stop: Literal["discard", "keep"] = "keep"
    approvals: Approvals = Approvals()
    webhook: ProjectWebhook | None = None
    tracing: bool = True
    # For how long what models and tools were sent is kept. With 0, it is not recorded.
    prompt_days: Annotated[float, Field(ge=0, le=36500, allow_inf_nan=False)] = 14
    prices: dict[str, Price] = {}
    limits: Limits = Limits()


def _as_spec(value: Any) -> Any:
    if not isinstance(value, str | dict):
        raise ValueError('expected "./file.py:name", or an object with a "path"')
    return {"path": value} if isinstance(value, str) else value


def _check_env(value: Any) -> Any:
    """Before the union, whose own message would name one of its branches."""
    values = value.values() if isinstance(value, dict) else ()
    if not isinstance(value, str | dict) or any(isinstance(x, dict | list) for x in values):
        raise ValueError("expected the path of an env file, or an object of names and plain values")
    return value


GraphId = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f]*$")]
Env = Annotated[str | dict[str, str | int | float | bool], BeforeValidator(_check_env)]


class Config(Section):
    """A project: the keys of its `langgraph.json`, and where that file is."""

    file: Path = Field(exclude=True)
    graphs: dict[GraphId, Annotated[GraphSpec, BeforeValidator(_as_spec)]] = Field(min_length=1)
    dependencies: list[str] = []
    env: Env | None = None
    auth: AuthConfig = AuthConfig()
    priority: PriorityConfig | None = None
    http: Http = Http()
    store: Store = Store()
    checkpointer: Checkpointer = Checkpointer()
    encryption: EncryptionConfig | None = None
    webhooks: Webhooks = Webhooks()
    ui: dict[str, str] = {}
    ui_config: UiConfig = UiConfig()
    agentseek: OwnKeys = OwnKeys()

    @property
    def folder(self) -> Path:
        return self.file.parent

    def error(self, key: str, cause: object) -> ConfigError:
        return ConfigError(f"{self.file}: {key}: {cause}")


def config_file(folder: str | os.PathLike[str]) -> Path:
    path = Path(folder).resolve()
    return path / FILE_NAME if path.is_dir() else path


def load_config(folder: str | os.PathLike[str] = ".") -> Config:
    """Read the `langgraph.json` in a folder. The path of the file itself works too."""
    file = config_file(folder)
    try:
        data = json.loads(file.read_bytes())
    except FileNotFoundError:
        advice = "Run `agentseek-api init` to make one, or name yours with --config."
        raise ConfigError(f"There is no {file}. {advice}") from None
    except UnicodeDecodeError as error:
        raise _not_utf8(file, error) from None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None
    return parse_config(data, file)


def parse_config(data: Any, file: Path) -> Config:
    if not isinstance(data, dict):
        raise ConfigError(f'{file}: expected an object with a "graphs" key')
    if isinstance(auth := data.get("auth"), dict) and auth and not auth.get("path"):
        advice = 'Name your Auth, as in "./auth.py:auth", or remove `auth`.'
        raise ConfigError(f"{file}: auth.path: without it, anyone would be let in. {advice}")
    data = _without_nulls(data)
    if data.get("encryption") == {}:
        del data["encryption"]
    try:
        config = Config.model_validate({**data, "file": file})
    except PydanticError as error:
        raise ConfigError(f"{file}: {first_problem(error)}") from None
    if config.agentseek.limits.has_budget and not config.agentseek.tracing:
        cause = "a budget needs the counts of tokens, and agentseek.tracing is off"
        raise config.error("agentseek.limits", cause)
    if isinstance(config.env, dict) and SECRET_VARIABLE in config.env:
        raise config.error("env", KEEP_SECRET_OUT)
    key = "checkpointer.path"
    if (config.checkpointer.model_extra or {}).get("path") and key not in _ignored_keys(config):
        raise config.error(key, f"this key cannot be obeyed. {_way_out(key, 'start without it')}")
    return config


def warnings_about(config: Config) -> list[str]:
    """A warning for each key that has no effect, unless the project has said that it knows."""
    ignored = _ignored_keys(config)
    return [
        f"{config.file}: {key} is ignored. {_way_out(key, 'silence this')}"
        if key in _REPLACED
        else f"{config.file}: {key} is not a key that AgentSeek knows, and is ignored"
        for key in _unknown_keys(config)
        if key not in ignored
    ]


def _way_out(key: str, purpose: str) -> str:
    ways = f'add "agentseek": {{"ignore": ["{key}"]}}, or set AGENTSEEK_IGNORE={key}'
    return f"{_REPLACED[key]}. To {purpose}, {ways}"


def _ignored_keys(config: Config) -> set[str]:
    name = "AGENTSEEK_IGNORE"
    listed = os.environ.get(name, "").strip() or _env_values(config, config.folder).get(name, "")
    try:
        keys = {_check_ignorable(key) for key in listed.replace(",", " ").split()}
    except ValueError as error:
        raise ConfigError(f"{name}: {error}") from None
    return {*keys, *config.agentseek.ignore}


def _unknown_keys(section: BaseModel, prefix: str = "") -> list[str]:
    found = [prefix + key for key in section.model_extra or () if key not in _BUILD_KEYS]
    for name, value in section:
        if isinstance(value, BaseModel):
            found += _unknown_keys(value, f"{prefix}{name}.")
    for graph_id, spec in section.graphs.items() if isinstance(section, Config) else ():
        found += _unknown_keys(spec, f"graphs.{graph_id}.")
    return found


def apply_env(config: Config, folder: str | os.PathLike[str] | None = None) -> None:
    """Put the project's `env` into `os.environ`. What the process already has wins."""
    _unset_blanks()
    for name, value in _env_values(config, Path(folder or config.folder)).items():
        if name in DATABASE_URIS and name not in os.environ:
            os.environ[FROM_ENV_FILE] = f"{os.environ.get(FROM_ENV_FILE, '')} {name}".strip()
        try:
            os.environ.setdefault(name, value)
        except (OSError, ValueError) as error:
            raise config.error("env", f"{name!r} cannot be set: {error}") from None
    _unset_blanks()


def _env_values(config: Config, folder: Path) -> dict[str, str]:
    if isinstance(config.env, str):
        return _read_env_file(folder / config.env)
    pairs = (config.env or {}).items()
    return {name: x if isinstance(x, str) else json.dumps(x) for name, x in pairs}


def _unset_blanks() -> None:
    for name in VARIABLES:
        if not os.environ.get(name, "").strip():
            os.environ.pop(name, None)


def _read_env_file(file: Path) -> dict[str, str]:
    try:
        text = file.read_text("utf-8-sig")
    except FileNotFoundError:
        # Normal in a container, where the variables come from outside.
        logger.debug("%s does not exist; using the process environment alone", file)
        return {}
    except UnicodeDecodeError as error:
        raise _not_utf8(file, error) from None
    except OSError as error:
        raise ConfigError(f"{file}: {error}") from None
    bindings = list(parse_stream(StringIO(text)))
    for binding in bindings:
        if binding.error:
            source, line = binding.original
            line += source[: len(source) - len(source.lstrip())].count("\n")
            raise ConfigError(f"{file}: line {line}: expected NAME=value, with any quote closed")
    values = resolve_variables([(x.key, x.value) for x in bindings if x.key], override=False)
    return {name: value for name, value in values.items() if value is not None}


def _not_utf8(file: Path, error: UnicodeDecodeError) -> ConfigError:
    line = error.object[: error.start].count(b"\n") + 1
    return ConfigError(f"{file}: line {line}: this is not UTF-8. Save the file as UTF-8.")


def _without_nulls(data: dict[str, Any]) -> dict[str, Any]:
    """Null means the default, except for the one key where it has a meaning of its own."""
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in data.items()
        if value is not None or key == "allowed_msgpack_modules"
    }
