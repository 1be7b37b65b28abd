"""A project's store, open in this process with no server, so that nothing sweeps it."""

import asyncio
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

from agentseek.core import clock
from agentseek.core.db.sql import execute
from agentseek.store.models import IndexSetup
from agentseek.store.store import prepare_store, project_reindexer, project_store
from tests.support.in_process import InProcess

EMBEDDERS = Path(__file__).with_name("embedders.py")


def index_config(name="by_words", dims=16, **more):
    return {"embed": f"{EMBEDDERS}:{name}", "dims": dims, **more}


class ProjectStore(ExitStack):
    """Stands for `project_store()`, which is another object after each `configure`."""

    def __init__(self, folder, database_url="", **variables):
        super().__init__()
        self.folder, self.variables = folder, {"DATABASE_URL": database_url, **variables}

    def __getattr__(self, name):
        return getattr(project_store(), name)

    def configure(self, **store):
        """Start again on the same database, with this as the `store` of langgraph.json."""
        self.close()
        config = {"graphs": {"unused": "./graph.py:graph"}, "store": store}
        project = InProcess(self.folder, config=config, **self.variables)
        self.enter_context(project).migrate()
        prepare_store()

    def catch_up(self):
        """Do what a server does in the background."""
        asyncio.run(project_reindexer().work())
        self.lapse()

    def lapse(self):
        """As if every other process had been gone for a while."""
        IndexSetup.objects.update(used_until=None, holder=None)

    def count(self, table):
        return execute("default", f"SELECT count(*) FROM agentseek_store_{table}")[0][0]

    def wait(self, minutes):
        """Move the clock forward."""
        before, lead = clock.now, timedelta(minutes=minutes)
        self.enter_context(patch.object(clock, "now", lambda: before() + lead))

    def empty(self):
        for table in ("embedding", "item", "earliervectors", "indexsetup", "embeddingmodel"):
            execute("default", f"DELETE FROM agentseek_store_{table}")
