"""Django's settings for a database that is given as a URL or a file."""

from pathlib import Path
from typing import Any

import dj_database_url

from agentseek.core.errors import ConfigError

_POSTGRES = "django.db.backends.postgresql"
_SQLITE = "django.db.backends.sqlite3"


def sqlite_settings(file: Path | str) -> dict[str, Any]:
    pragmas = ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON")
    return {
        "ENGINE": _SQLITE,
        "NAME": str(file),
        "OPTIONS": {
            # A transaction that reads and then writes fails at once unless it begins as a writer.
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            "init_command": "".join(f"PRAGMA {pragma};" for pragma in pragmas),
        },
    }


def database_settings(url: str, folder: Path = Path()) -> dict[str, Any]:
    """A relative SQLite path is taken from `folder`."""
    expected = "expected postgresql://user:password@host:port/name or sqlite:///file"
    scheme, separator, rest = url.partition("://")
    # SQLAlchemy's URLs name a driver, as in postgresql+asyncpg://.
    plain = scheme.partition("+")[0] + separator + rest
    try:
        parsed: dict[str, Any] = dict(dj_database_url.parse(plain))
    except ValueError:
        # The cause would repeat the URL, and so the password.
        raise ConfigError(f"The database URL cannot be read: {expected}") from None
    if parsed["ENGINE"] == _SQLITE and parsed["NAME"] != ":memory:":
        return sqlite_settings(folder / parsed["NAME"])
    if parsed["ENGINE"] != _POSTGRES:
        raise ConfigError(f"The database URL is not one that AgentSeek can use: {expected}")
    defaults = {"connect_timeout": 3, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
    return parsed | {
        "OPTIONS": defaults | _for_psycopg(parsed.get("OPTIONS", {})),
        # Behind PgBouncer in transaction mode, a cursor does not outlive its statement.
        "DISABLE_SERVER_SIDE_CURSORS": True,
    }


def _for_psycopg(query: dict[str, Any]) -> dict[str, Any]:
    """A URL that was written for asyncpg has other names for some options."""
    # These two limit a cache of asyncpg's own.
    options = {name: x for name, x in query.items() if not name.endswith("statement_cache_size")}
    if (mode := options.pop("ssl", None)) is not None:
        mode = str(mode).lower()
        meant = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
        options.setdefault("sslmode", meant.get(mode, mode))
    return options
