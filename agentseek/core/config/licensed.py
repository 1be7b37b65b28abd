"""The variables of LangGraph's licensed server.

A deployment may already use one of these names for a purpose of its own, so they are obeyed only if
the project asks for it. The database is the exception: ignoring it would lose data.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from pydantic import ValidationError

from agentseek.core.config.file import DATABASE_URIS, FROM_ENV_FILE, Config, Cors, Http
from agentseek.core.errors import ConfigError, first_problem

# Each licensed variable, and the variable of ours that it stands for. Of two, the first wins.
_EQUIVALENTS = {
    **dict.fromkeys(DATABASE_URIS, "DATABASE_URL"),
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
_NO_DEFAULT = "WHERE json_extract(metadata, '$.created_by') IS NOT 'system'"
# These tables are read by hand, since Django has no settings yet.
_USERS_ROWS = {
    "agentseek_threads_thread": "",
    "agentseek_runs_cron": "",
    "agentseek_store_item": "",
    "agentseek_assistants_assistant": _NO_DEFAULT,
}


def stand_ins(config: Config, is_dev: bool) -> dict[str, tuple[str, str]]:
    """For each variable of ours that is not set: the name and the value of its stand-in."""
    if name := _obeyed_unasked(config, is_dev):
        return {"DATABASE_URL": (name, _value(name))}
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


def refuse_two_databases(config: Config, name: str, local: Path) -> None:
    """Before the variable of this name takes the place of the local database."""
    if config.agentseek.licensed_variables is None and _holds_users_data(local):
        raise ConfigError(
            f"{name} names a database, but the local one, {local}, has threads or other data too."
            f" Choose one. For that of {name}, set DATABASE_URL to the same value, or add {_LINE}"
            f" to {config.file.name}. For the local one, unset {name}, or set that key to false."
        )


def with_http_variables(config: Config) -> Config:
    """Two licensed variables stand for keys of `http`. A key that the project has set wins."""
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


def warnings_about(config: Config, is_standalone: bool, is_dev: bool) -> list[str]:
    choice = config.agentseek.licensed_variables
    obeyed = _obeyed_unasked(config, is_dev) if is_standalone else None
    names = ", ".join(name for name in VARIABLES if _value(name) and name != obeyed)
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


def _holds_users_data(file: Path) -> bool:
    """Whether a SQLite file has more than a start puts there. An unreadable file may have."""
    if not file.exists():
        return False
    try:
        with closing(sqlite3.connect(file, timeout=30)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            return any(
                database.execute(f"SELECT 1 FROM {table} {condition} LIMIT 1").fetchone()
                for table, condition in _USERS_ROWS.items()
                if table in tables
            )
    except sqlite3.Error:
        return True


def _obeyed_unasked(config: Config, is_dev: bool) -> str | None:
    """Not under `dev`, where the shell may well name the database of a deployment."""
    if is_dev or config.agentseek.licensed_variables is not None or _value("DATABASE_URL"):
        return None
    projects_own = _value(FROM_ENV_FILE).split()
    return next((name for name in DATABASE_URIS if _value(name) and name not in projects_own), None)


def _value(name: str) -> str:
    return os.environ.get(name, "").strip()


def _translated(name: str, value: str) -> str:
    if name == "REDIS_KEY_PREFIX":
        return f"{value.rstrip(':')}:agentseek"
    # BG_JOB_MAX_RETRIES counts the first attempt too, and a run always gets that one.
    return "1" if (name, value) == ("BG_JOB_MAX_RETRIES", "0") else value
