"""Noting on a cron how its last run ended."""

from collections.abc import Iterable
from datetime import datetime

from agentseek.core.db.sealed_fields import seal_like, update_row
from runs.crons.models import Cron
from runs.ending import Ending
from runs.models import RunStatus


def record_failures(endings: Iterable[Ending], _: datetime) -> None:
    by_cron = {
        cron_id: ending
        for ending in endings
        if (cron_id := ending.run.spec.configurable.get("cron_id"))
        and ending.status != RunStatus.INTERRUPTED
    }
    for cron_id, ending in sorted(by_cron.items()):
        seal_like(cron := Cron(pk=cron_id), ending.run)
        update_row(cron, last_failure=ending.failure)
