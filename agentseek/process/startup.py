"""What every process does before it serves or executes anything."""

import gc
import logging
import sys

from django.db import Error as DatabaseError
from django.db import connections

from agentseek.core.auth.access import project_auth
from agentseek.core.auth.authentication import authenticator
from agentseek.core.compat.proof import prove_patches
from agentseek.core.compat.sqlite import check_sqlite
from agentseek.core.config import licensed
from agentseek.core.config.file import warnings_about
from agentseek.core.config.options import options
from agentseek.core.config.project import is_standalone, project
from agentseek.core.db.migrate import migrate, pending_migrations
from agentseek.core.encryption.errors import CannotOpen, ContextNeeded
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.records import check_keys
from agentseek.core.encryption.secret_key import check_secret_key
from agentseek.core.errors import ConfigError
from agentseek.core.memory import tune_allocator
from agentseek.host.checks import check_host
from agentseek.store.cache import install_cache
from agentseek.store.store import prepare_store
from agentseek.web.application import from_outside
from assistants.graphs import graphs
from assistants.models import Assistant
from checkpoints.serde import project_serde
from runs.deploys.versions import note_graphs
from runs.limits.priority import priority_handler

logger = logging.getLogger("agentseek")


def load_project() -> None:
    """Import the project's own code. Raises ConfigError with the cause."""
    config = project()
    of_variables = licensed.warnings_about(config, is_standalone(), options().dev)
    for warning in [*warnings_about(config), *of_variables]:
        logger.warning("%s", warning)
    # Before the project's modules, which may add instruments to LangChain.
    prove_patches()
    install_cache()
    project_serde()
    project_keyring()
    graphs()
    note_graphs()
    if project_auth():
        authenticator()
    priority_handler()
    from_outside()


def prepare(migrates: bool) -> None:
    """Check and load the project, synchronously. Raises ConfigError if it cannot be served."""
    config, alias = project(), options().database
    found = [] if is_standalone() else check_host()
    if faults := [str(x) for x in found if x.is_serious() and not x.is_silenced()]:
        raise ConfigError("\n".join(faults))
    check_secret_key(connections[alias].settings_dict["HOST"])
    check_sqlite(alias)
    try:
        # A host decides for itself when its database is migrated.
        if migrates and is_standalone():
            migrate(alias)
        elif pending_migrations(alias):
            raise ConfigError("The database needs migrations. Run the `migrate` command first.")
        load_project()
        check_keys()
        prepare_store()
        for graph_id in config.graphs:
            Assistant.objects.add_default(graph_id)
    except CannotOpen as error:
        raise ConfigError(f"A graph's default assistant cannot be read. {error}") from None
    except ContextNeeded:
        raise ConfigError(
            "LANGGRAPH_CONFIG cannot be encrypted: a default assistant has no encryption context,"
            " and the project's handlers refuse the empty one. Set LANGGRAPH_AES_KEY for it."
        ) from None
    except DatabaseError as error:
        raise ConfigError(f"The database cannot be used: {error}") from None
    finally:
        connections.close_all()


def tune_interpreter() -> None:
    """Call this in a process that is ours alone, once everything has been imported."""
    # Else each full collection walks every imported module, and pauses the streams.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    tune_allocator()
    # The writer must win the GIL back from a busy event loop after each round trip.
    sys.setswitchinterval(0.0005)
