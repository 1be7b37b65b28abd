"""The database that a saver uses: the project's, or one that it opens for itself."""

import copy
import os
import pkgutil
import threading
import weakref
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import uuid4

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.migrations import CreateModel
from django.db.migrations.recorder import MigrationRecorder
from django.db.migrations.state import ProjectState

# Importing it gives each new SQLite connection the function that filters on metadata.
import agentseek.core.db.fields  # noqa: F401
from agentseek.core.compat.sqlite import check_sqlite
from agentseek.core.config.options import options
from agentseek.core.db.bridge import Bridge, bridge
from agentseek.core.db.migrate import migration_lock
from agentseek.core.db.urls import database_settings, sqlite_settings
from agentseek.core.db.writer import Writer, writer
from agentseek.core.encryption.keyring import Keyring
from agentseek.core.encryption.project import own_keyrings
from agentseek.core.errors import ConfigError
from agentseek.core.lifetime import per_runtime
from checkpoints import migrations
from checkpoints.apps import CheckpointsConfig
from checkpoints.recent import Recent

MEMORY = ":memory:"
_READERS = 4
# Reentrant, because the garbage collector may drop an alias at any moment.
_setup_lock = threading.RLock()


class Database:
    """What all the copies of a saver share."""

    def __init__(self, reads: Bridge, writes: Writer) -> None:
        self.alias = reads.alias
        self.bridge, self.writer = reads, writes
        self.recent = Recent()
        self.is_closed = False

    def close(self) -> None:
        """The project's database outlives its savers."""


class OwnDatabase(Database):
    """Connections under an alias that nothing else uses."""

    def __init__(self, config: dict[str, Any], keyring: Keyring | None = None) -> None:
        alias = f"agentseek_saver_{uuid4().hex}"
        _set_alias(alias, config)
        own_keyrings[alias] = keyring or Keyring()
        self._forget = weakref.finalize(self, _set_alias, alias, None)
        self._forget.atexit = False
        self._closing = threading.Lock()
        writing = Bridge(alias, width=1, name="writer", trims_log=True)
        # A database in memory belongs to one connection, and so to one operating-system thread.
        name = str(config["NAME"])
        in_memory = name == MEMORY or "mode=memory" in name
        reading = writing if in_memory else Bridge(alias, _READERS, has_lanes=True)
        super().__init__(reading, Writer(writing))
        try:
            writing.submit(_create_tables, alias).result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._closing:
            if not self.is_closed:
                self.is_closed = True
                self.writer.close()
                if self.bridge is not self.writer.bridge:
                    self.bridge.close()
                self._forget()


def open_database(source: str | os.PathLike[str], keyring: Keyring | None = None) -> Database:
    """`:memory:`, the path of a SQLite file, or a URL."""
    text = os.fspath(source)
    if not text:
        raise ValueError('Expected ":memory:", the path of a file, or a Postgres URL.')
    if "://" in text:
        return OwnDatabase(database_settings(text, Path.cwd()), keyring)
    if text == MEMORY:
        return OwnDatabase(sqlite_settings(MEMORY), keyring)
    file = Path(text).expanduser().resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    return OwnDatabase(sqlite_settings(file), keyring)


def borrow_database(source: str | BaseDatabaseWrapper, keyring: Keyring | None = None) -> Database:
    """The same database as a connection of Django's, through connections of our own."""
    connection = connections[source] if isinstance(source, str) else source
    if connection.vendor not in ("sqlite", "postgresql"):
        raise ConfigError(f"DjangoSaver needs SQLite or Postgres, not {connection.vendor}.")
    config = copy.copy(connection.settings_dict)
    if config["NAME"] == MEMORY:
        raise ConfigError(
            'A ":memory:" database belongs to one connection, so it cannot be borrowed.'
            ' Use a file, or DjangoSaver.from_conn_string(":memory:").'
        )
    # Locking relies on the default isolation, and a few long-lived connections need no pool.
    own = {k: v for k, v in config["OPTIONS"].items() if k not in ("pool", "isolation_level")}
    if connection.vendor == "sqlite":
        own = {"timeout": 30, **own, "transaction_mode": "IMMEDIATE"}
        own["init_command"] = f"PRAGMA secure_delete=ON;{own.get('init_command', '')}"
    return OwnDatabase(config | {"OPTIONS": own, "AUTOCOMMIT": True}, keyring)


def default_database(keyring: Keyring | None = None) -> Database:
    """The project's inside Django, and otherwise a new one in memory."""
    if not _is_in_project():
        return open_database(MEMORY, keyring)
    return borrow_database(options().database, keyring) if keyring else _project_database()


def _is_in_project() -> bool:
    if not (settings.configured or os.environ.get(ENVIRONMENT_VARIABLE)):
        return False
    return connections.settings["default"]["ENGINE"] != "django.db.backends.dummy" or (
        options().database != "default"
    )


@per_runtime
def _project_database() -> Database:
    if apps.apps_ready and not apps.is_installed(CheckpointsConfig.name):
        bridge().call(_create_tables, options().database)
    return Database(bridge(), writer())


def _set_alias(alias: str, config: dict[str, Any] | None) -> None:
    with _setup_lock:
        if not (settings.configured or os.environ.get(ENVIRONMENT_VARIABLE)):
            settings.configure(LOGGING_CONFIG=None)
            django.setup()
        # A new dict: another operating-system thread may be going through the old one.
        known = {name: x for name, x in connections.settings.copy().items() if name != alias}
        if config is not None:
            known[alias] = connections.configure_settings({"default": config})["default"]
        else:
            own_keyrings.pop(alias, None)
        connections.settings = known


def _create_tables(alias: str) -> None:
    """Apply this app's migrations alone, whether or not the app is installed."""
    label, connection = CheckpointsConfig.label, connections[alias]
    check_sqlite(alias)
    with migration_lock(alias):
        recorder, state = MigrationRecorder(connection), ProjectState()
        applied = recorder.applied_migrations()
        for module in pkgutil.iter_modules(migrations.__path__):
            name = module.name
            migration = import_module(f"{migrations.__name__}.{name}").Migration(name, label)
            if (label, name) in applied:
                state = migration.mutate_state(state)
                continue
            recorder.ensure_schema()
            with connection.schema_editor() as editor:
                if all(isinstance(step, CreateModel) for step in migration.operations):
                    # Unlike `apply`, this does not ask a project's routers about our alias.
                    state = migration.mutate_state(state)
                    for step in migration.operations:
                        editor.create_model(state.apps.get_model(label, step.name))
                else:
                    state = migration.apply(state, editor)
                recorder.record_applied(label, name)
