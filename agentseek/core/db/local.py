"""The SQLite file that a project uses when it is given no database."""

import sqlite3
from contextlib import closing
from pathlib import Path

# From the project's folder.
LOCAL_DATABASE = Path(".agentseek", "db.sqlite3")
_NO_DEFAULT = "WHERE json_extract(metadata, '$.created_by') IS NOT 'system'"
# Read by hand, since this is asked before Django has its settings.
_USERS_ROWS = {
    "agentseek_threads_thread": "",
    "agentseek_runs_cron": "",
    "agentseek_store_item": "",
    "agentseek_assistants_assistant": _NO_DEFAULT,
}


def holds_users_data(file: Path) -> bool:
    """Whether it has more than a start puts there. One that cannot be read may have."""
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
