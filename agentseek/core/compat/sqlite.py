"""The SQLite library that Python was built with."""

import sqlite3

from django.db import connections

from agentseek.core.errors import ConfigError

# The first release with RETURNING, which every claim of a run uses.
_OLDEST = (3, 35)


def check_sqlite(alias: str) -> None:
    if connections[alias].vendor == "sqlite" and sqlite3.sqlite_version_info < _OLDEST:
        raise ConfigError(
            f"AgentSeek needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}."
            " Use a newer Python build, or Postgres."
        )
