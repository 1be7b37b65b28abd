"""Telling a host's receivers how runs came out. Each gets `run`, with its `thread` loaded."""

import logging
from uuid import UUID

from django.apps import apps
from django.dispatch import Signal

from agentseek.core.db.thread_pools import NodeThreads

logger = logging.getLogger("agentseek.signals")

# The run stopped at an interrupt or a breakpoint.
run_paused = Signal()
# It ended in any other way. Its `status` says which.
run_ended = Signal()

# One, so that receivers hear of a process's runs in the order in which they ended.
_sender = NodeThreads(1, thread_name_prefix="agentseek-signals")


def announce(ended: list[UUID]) -> None:
    """It returns at once: the writer calls it."""
    if run_paused.receivers or run_ended.receivers:
        _sender.submit(_send, ended)


def wait_until_sent() -> None:
    _sender.submit(lambda: None).result()


def _send(ended: list[UUID]) -> None:
    # Not imported: a host may connect its receivers while the models are still loading.
    model = apps.get_model("agentseek_runs", "Run")
    try:
        runs = model.objects.select_related("thread").in_bulk(ended)
    except Exception:
        logger.exception("No signal is sent for %d runs, which could not be read", len(ended))
        return
    for run in filter(None, map(runs.get, ended)):
        (run_paused if run.has_paused else run_ended).send_robust(model, run=run)
