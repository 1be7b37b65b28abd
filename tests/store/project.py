"""A project's store in a process of its own, because pytest's must not load our settings."""

import asyncio
import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name

from langgraph.store.base import BaseStore

EMBEDDERS = Path(__file__).with_name("embedders.py")


def index_config(name="by_words", dims=16, **more):
    return {"embed": f"{EMBEDDERS}:{name}", "dims": dims, **more}


class ProjectStore(BaseStore):
    """Sends each batch to `project_store()` in that process."""

    supports_ttl = True

    def __init__(self, folder, database_url=None):
        self.file, self.database_url = folder / "langgraph.json", database_url
        self.file.write_text(json.dumps({"graphs": {"unused": "./graph.py:graph"}}))
        self._process = ProcessPoolExecutor(1, get_context("spawn"))
        self.run(_set_up, str(self.file), database_url or "")

    def configure(self, **store):
        """Start again on the same database, with this as the `store` of langgraph.json."""
        self.ttl_config = self.run(_configure, store)

    def run(self, function, *args):
        return self._process.submit(function, *args).result()

    def call(self, name, *args):
        return self.run(_call, f"agentseek.store.store:{name}", *args)

    def sql(self, statement):
        return self.run(_call, "agentseek.core.db.sql:execute", "default", statement)

    def count(self, table):
        return self.sql(f"SELECT count(*) FROM agentseek_store_{table}")[0][0]

    def wait(self, minutes):
        """Move that process's clock forward."""
        self.run(_wait, minutes)

    def empty(self):
        self.sql("DELETE FROM agentseek_store_embedding")
        self.sql("DELETE FROM agentseek_store_item")

    def batch(self, ops):
        return self.run(_batch, list(ops))

    async def abatch(self, ops):
        return self.run(_abatch, list(ops))

    def close(self):
        self._process.shutdown()


def real_store():
    """For functions that are given to `run`."""
    return _call("agentseek.store.store:project_store")


def _set_up(file, database_url):
    os.environ.update(
        DJANGO_SETTINGS_MODULE="agentseek.settings",
        AGENTSEEK_CONFIG=file,
        DATABASE_URL=database_url,
    )
    _call("django:setup")
    _call("django.core.management:call_command", "migrate", "agentseek_store", "-v0")


def _configure(section):
    from agentseek.core.config import parse_config
    from agentseek.core.project import project, use_project
    from agentseek.store.store import prepare_store, project_store

    use_project(parse_config({"graphs": {"g": "./g.py:g"}, "store": section}, project().file))
    project_store.cache_clear()
    prepare_store()
    return project_store().ttl_config


def _wait(minutes):
    from datetime import timedelta

    from django.utils import timezone

    before = timezone.now
    timezone.now = lambda: before() + timedelta(minutes=minutes)


def _call(name, *args):
    return resolve_name(name)(*args)


def _batch(ops):
    return real_store().batch(ops)


def _abatch(ops):
    # Django raises on any query that is made on an event loop.
    return asyncio.run(real_store().abatch(ops))
