"""A run whose row cannot be decrypted. It must still end, or its thread would stay busy."""

import logging
from functools import partial
from typing import Any

from agentseek.core.db.sealed_fields import own_customer, set_customer
from agentseek.core.encryption.errors import CannotOpen, ContextNeeded
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.sealing import NO_SECRET
from agentseek.core.encryption.waiting import with_keys
from runs.ending import Ending
from runs.models import Run, RunStatus
from runs.spec import RunSpec
from runs.values import Failure
from threads.models import Thread

logger = logging.getLogger("agentseek.runs")


async def ending_if_unreadable(run: Run, thread_metadata: Any = None) -> Ending | None:
    """Open the run's sealed values, waiting for their key. None means that they are open.

    The ending leaves the thread's state, and what the run was asked, as they are stored.
    """
    try:
        await with_keys(partial(_open, run, thread_metadata))
    except (CannotOpen, ContextNeeded) as error:
        logger.error("Run %s cannot be read: %s", run.pk, error)
        run.spec = RunSpec()
        # The run's own key may be the one that is missing.
        set_customer(run, NO_SECRET.id)
        return Ending(run, RunStatus.ERROR, None, Failure.of(error), lacks_key=True)
    return None


def open_thread_metadata(run: Run, stored: Any) -> dict[str, Any]:
    """From the JSON of the column."""
    field = Thread._meta.get_field("metadata")
    return field.open(field.from_json(stored), str(run.thread_id))


def _open(run: Run, thread_metadata: Any) -> tuple[Any, ...]:
    keyring = project_keyring()
    if keyring.seals and not (own_customer(run) or keyring.seals_without_context()):
        # The run was queued before the project had these handlers.
        raise ContextNeeded
    return run.kwargs, run.secrets, run.metadata, open_thread_metadata(run, thread_metadata)
