"""The variables of LangGraph's licensed server, which are obeyed only if the project asks for it.

A deployment may already use one of these names for a purpose of its own.
"""

import os

from pydantic import ValidationError

from agentseek.core.config import Config, Cors, Http
from agentseek.core.errors import ConfigError, first_problem

# Each with the variable of ours that it stands for. Of two for the same, the first wins.
_EQUIVALENTS = {
    "POSTGRES_URI_CUSTOM": "DATABASE_URL",
    "DATABASE_URI": "DATABASE_URL",
    "REDIS_URI_CUSTOM": "REDIS_URL",
    "REDIS_URI": "REDIS_URL",
    "REDIS_KEY_PREFIX": "CELERY_QUEUE",
    "N_JOBS_PER_WORKER": "N_WORKERS",
    "BG_JOB_TIMEOUT_SECS": "RUN_TIMEOUT_SECONDS",
    "BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS": "DRAIN_SECONDS",
    "BG_JOB_MAX_RETRIES": "RUN_MAX_ATTEMPTS",
    "RESUMABLE_STREAM_TTL_SECONDS": "RUN_EVENTS_TTL_SECONDS",
}
_UNSUPPORTED = {
    "REDIS_CLUSTER": "AgentSeek needs a single Redis",
    "BG_JOB_ISOLATED_LOOPS": "the runs of a process share one event loop",
    "CORS_CONFIG": "put it in `http.cors` of langgraph.json",
}
VARIABLES = (*_EQUIVALENTS, "MOUNT_PREFIX", "CORS_ALLOW_ORIGINS", *_UNSUPPORTED)
_LINE = '"agentseek": {"licensed_variables": true}'


def stand_ins(config: Config) -> dict[str, tuple[str, str]]:
    """For each variable of ours that is not set: the name and the value of the one that is."""
    if not config.agentseek.licensed_variables:
        return {}
    for name, reason in _UNSUPPORTED.items():
        if _value(name).lower() not in ("", "0", "false", "no", "off"):
            raise ConfigError(f"{name} cannot be obeyed: {reason}. Unset it.")
    found: dict[str, tuple[str, str]] = {}
    for name, ours in _EQUIVALENTS.items():
        if _value(name) and not _value(ours):
            found.setdefault(ours, (name, _translated(name, _value(name))))
    return found


def with_http_variables(config: Config) -> Config:
    """Two of them stand for keys of `http`. A key that the project has set wins."""
    if not config.agentseek.licensed_variables:
        return config
    changes: dict[str, object] = {}
    if (prefix := _value("MOUNT_PREFIX")) and not config.http.mount_prefix:
        try:
            changes["mount_prefix"] = Http(mount_prefix=prefix).mount_prefix
        except ValidationError as error:
            raise ConfigError(f"MOUNT_PREFIX: {first_problem(error)}") from None
    if (origins := _value("CORS_ALLOW_ORIGINS")) and config.http.cors is None:
        changes["cors"] = Cors(allow_origins=origins.replace(",", " ").split())
    return config.model_copy(update={"http": config.http.model_copy(update=changes)})


def warnings_about(config: Config, is_standalone: bool) -> list[str]:
    choice, names = config.agentseek.licensed_variables, ", ".join(filter(_value, VARIABLES))
    if choice and not is_standalone:
        advice = "inside a Django project, its settings decide. Remove this key"
        raise config.error("agentseek.licensed_variables", advice)
    if choice is not None or not names:
        return []
    advice = f"Only the stand-alone server obeys them, with {_LINE} in {config.file.name}."
    return [
        f"These variables of the licensed server are set, and ignored: {names}. {advice}"
        " If they are your own, set that key to false."
    ]


def _value(name: str) -> str:
    return os.environ.get(name, "").strip()


def _translated(name: str, value: str) -> str:
    if name == "REDIS_KEY_PREFIX":
        return f"{value.rstrip(':')}:agentseek"
    # It counts the first attempt too, and a run always gets that one.
    return "1" if (name, value) == ("BG_JOB_MAX_RETRIES", "0") else value
