"""The lease behind which a worker writes for a run. Once it is lost, every write is refused."""

from collections.abc import Callable, Collection
from typing import Self, TypeVar
from uuid import UUID

from agentseek.core.config.options import options
from agentseek.core.db import sql
from agentseek.core.db.writer import Fence, Operation
from runs.lifecycle import statements
from runs.models import Run, RunStatus

R = TypeVar("R")


class Lease(Fence):
    """One attempt's right to write for a run. `on_change` hears of a cancel or of its loss."""

    waits_out_outages = True

    def __init__(self, run: Run, on_change: Callable[[], object]) -> None:
        self.run, self.on_change = run, on_change
        self.event_count = run.event_count
        self.is_cancelled = False

    @classmethod
    def assert_held(cls, fences: list[Self]) -> bool:
        known = {lease.token: lease.is_cancelled for lease in fences}
        return statements.expect_runs_unchanged(options().database, known)

    @classmethod
    def still_held(cls, fences: list[Self]) -> Collection[Self]:
        rows = statements.lock_runs(options().database, [lease.run.pk for lease in fences])
        cancel_reasons = {
            (sql.as_uuid(run_id), attempt): reason
            for run_id, attempt, status, reason in rows
            if status == RunStatus.RUNNING
        }
        held = [lease for lease in fences if lease.token in cancel_reasons]
        for lease in held:
            if (reason := cancel_reasons[lease.token]) is not None:
                lease.cancel(reason)
        return held

    @property
    def token(self) -> tuple[UUID, int]:
        """The fencing token. Each claim of a run raises its attempt."""
        return self.run.pk, self.run.attempt

    def cancel(self, reason: str) -> None:
        if not self.is_cancelled:
            self.run.cancel_reason, self.is_cancelled = reason, True
            self.on_change()

    def fail(self, error: BaseException) -> None:
        super().fail(error)
        self.on_change()

    def after_error(self) -> "Lease":
        """The same right, after the database refused a write, so that the run can still end."""
        lease = Lease(self.run, self.on_change)
        lease.event_count, lease.is_cancelled = self.event_count, self.is_cancelled
        return lease


class RunOperation(Operation[R]):
    """A write behind a lease that shares no statement with other runs' writes."""

    fence: Lease

    def __init__(self, lease: Lease) -> None:
        self.fence = lease

    def write(self, alias: str, run: Run) -> R:
        raise NotImplementedError

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        for operation in batch:
            operation.result = operation.write(alias, operation.fence.run)
