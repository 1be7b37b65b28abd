"""Applying migrations when several processes may start at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from django.core.management import call_command
from django.db import connections
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from agentseek.core.config.project import is_standalone
from agentseek.core.db.dialects import try_advisory_lock

_ADVISORY_LOCK = int.from_bytes(b"agseek")


def migrate(alias: str) -> None:
    with migration_lock(alias):
        if pending_migrations(alias):
            call_command("migrate", database=alias, interactive=False, verbosity=0)


def pending_migrations(alias: str) -> bool:
    """Inside an existing Django project, its own apps do not count."""
    executor = MigrationExecutor(connections[alias])
    leaves = executor.loader.graph.leaf_nodes()
    ours = [leaf for leaf in leaves if is_standalone() or leaf[0].startswith("agentseek_")]
    return bool(executor.migration_plan(ours))


@contextmanager
def migration_lock(alias: str) -> Iterator[None]:
    """Held by one process at a time. Take it before connecting: entering WAL mode is a race too."""
    connection = connections[alias]
    if connection.vendor == "sqlite":
        in_memory = connection.is_in_memory_db()  # type: ignore[attr-defined]
        with nullcontext() if in_memory else FileLock(f"{connection.settings_dict['NAME']}.lock"):
            yield
        return
    # A transaction's lock on a connection of its own, as a session's would not pass PgBouncer.
    holder = connection.copy()
    try:
        holder.set_autocommit(False)
        # Not a waiting statement, since CREATE INDEX CONCURRENTLY would in turn wait for that.
        while not try_advisory_lock(holder, _ADVISORY_LOCK):
            holder.rollback()
            time.sleep(0.1)
        yield
    finally:
        holder.rollback()
        holder.close()
