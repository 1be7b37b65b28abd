"""A worker taking pending runs. `runs.lifecycle.scheduling` chooses which."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self
from uuid import UUID

from agentseek.core import clock
from agentseek.core.db import sql
from agentseek.core.db.pipeline import Rows
from agentseek.core.db.writer import Operation, group_by
from checkpoints.reader import CheckpointRow
from runs.lifecycle import statements
from runs.models import Run


class Claimed(NamedTuple):
    run: Run
    # The run's thread has no checkpoint yet, which spares the graph its first read.
    is_first: bool
    thread_metadata: dict[str, Any]
    has_waits: bool | None
    has_own_limits: bool
    # The thread's newest checkpoint, if that came along, which spares the same read.
    checkpoint: CheckpointRow | None

    @classmethod
    def of(cls, alias: str, row: Sequence[Any]) -> Self:
        width = len(Run._meta.concrete_fields)
        is_first, metadata, has_waits, has_own_limits, *newest = row[width:]
        return cls(
            sql.as_object(alias, Run, row[:width]),
            bool(is_first),
            json.loads(metadata),
            None if has_waits is None else bool(has_waits),
            bool(has_own_limits),
            CheckpointRow.of(newest) if any(newest) else None,
        )


class Claim(Operation[Claimed | None]):
    """The result is None if the run is taken, or is not one for this worker now."""

    def __init__(
        self, run_id: UUID, capped_tenant: str | None, worker: str, is_suspect: bool = False
    ) -> None:
        """Without `capped_tenant`, a run whose tenant has a cap is left alone."""
        self.run_id, self.capped_tenant = run_id, capped_tenant
        self.worker, self.is_suspect = worker, is_suspect

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        # So that two workers cannot each take a tenant's last slot.
        for tenant in sorted({x.capped_tenant for x in batch if x.capped_tenant is not None}):
            sql.lock_name(alias, f"claim {tenant}")
        # A capped claim has a statement of its own, which counts the claims before it.
        groups = group_by(
            batch, lambda x: (x.worker, x.is_suspect, None if x.capped_tenant is None else x)
        )
        for (worker, suspects, alone), some in groups.items():
            ids, hand_out = [claim.run_id for claim in some], partial(cls._hand_out, alias, some)
            statements.claim(alias, ids, worker, suspects, bool(alone), clock.now(), hand_out)

    @classmethod
    def _hand_out(cls, alias: str, batch: list[Self], rows: Rows) -> None:
        won = [Claimed.of(alias, row) for row in rows]
        by_id = {claimed.run.pk: claimed for claimed in won}
        for claim in batch:
            claim.result = by_id.pop(claim.run_id, None)
