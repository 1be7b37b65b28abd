"""Calling what other features write when runs end. None of them can keep a run from ending."""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime

from django.db import DatabaseError, connections

from agentseek.core.db import sql
from agentseek.core.db.bridge import atomic
from agentseek.core.db.failures import is_transient
from agentseek.core.db.pipeline import current_pipeline
from agentseek.core.encryption.waiting import KeyNotLoaded
from runs.ending import Ending

logger = logging.getLogger("agentseek.runs")

Hook = Callable[[Sequence[Ending], datetime], None]
# `runs.storage.order` registers them.
registered: Sequence[Hook] = ()


def call_hooks(alias: str, endings: Sequence[Ending], now: datetime) -> None:
    """In the transaction that ends the runs. A hook that fails is left out for that run alone."""
    pipeline = current_pipeline(connections[alias])
    if pipeline and pipeline.may_expect:
        # A savepoint would cost round trips. After a DatabaseError the writer tries again.
        try:
            for hook in registered:
                hook(endings, now)
        except Exception as error:
            if is_transient(error):
                raise
            raise DatabaseError("A hook of an ending has failed.") from error
    elif _attempt(alias, registered, endings, now):
        for hook in registered:
            for ending in endings:
                if failure := _attempt(alias, [hook], [ending], now):
                    message = "Run %s has ended without %s, which failed"
                    logger.error(message, ending.run.pk, hook.__name__, exc_info=failure)


def _attempt(
    alias: str, hooks: Sequence[Hook], endings: Sequence[Ending], now: datetime
) -> Exception | None:
    """All of the hooks' writes or none. An error that may pass is raised, for a later try."""
    # So that an error of an earlier statement is not taken for a hook's.
    sql.flush(alias)
    try:
        with atomic(alias):
            try:
                for hook in hooks:
                    hook(endings, now)
            finally:
                sql.flush(alias)
    except Exception as error:
        if is_transient(error) or isinstance(error, KeyNotLoaded):
            raise
        return error
    return None
