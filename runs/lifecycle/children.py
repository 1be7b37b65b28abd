"""What waiting changes in the rows of a parent and its children. All of this is synchronous.

A run that waits names one run in `lent_to`. That run may start unless the tenant's working runs,
those with no `lent_to`, fill its cap. While it is running and waited for, the two count as one.
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db.models import OuterRef

from agentseek.core import clock
from agentseek.core.errors import Conflict
from runs.family import Lineage
from runs.lifecycle.cancel import cancel
from runs.lifecycle.fence import Lease, RunOperation
from runs.models import ACTIVE, Run, RunQuerySet, RunStatus

# The `lent_to` of a run that waits, but not for a run that may borrow from it.
NOBODY = UUID(int=0)


class Borrower(NamedTuple):
    run_id: UUID
    thread_id: UUID
    tenant: str
    graph_id: str
    status: str
    # As `Run.group_size`.
    group_size: int


def next_borrower(lender: UUID, lent_to: UUID | None, threads: Collection[UUID]) -> Borrower | None:
    """The run to lend to, among those at the head of the threads that the lender waits for.

    A pending run need not be the lender's child: it may be what the child is queued behind.
    """
    # Only by keys. Asked by status too, Postgres might search a whole backlog.
    rows = Run.objects.filter(thread_id__in=threads, is_head=True)
    rows = rows.only(*Borrower._fields, "parent_run", "run_at", "cancel_requested_at")
    now = clock.now()

    def may_borrow(run: Run) -> bool:
        if run.status == RunStatus.RUNNING:
            return run.pk == lent_to or run.parent_run_id == lender
        is_due = run.run_at <= now and not run.cancel_requested_at
        return run.status == RunStatus.PENDING and is_due

    def turn(run: Run) -> tuple[bool, bool, datetime]:
        return run.pk != lent_to, run.status != RunStatus.PENDING, run.run_at

    if (run := min(filter(may_borrow, rows), key=turn, default=None)) is None:
        return None
    return Borrower(run.pk, run.thread_id, run.tenant, run.graph_id, run.status, run.group_size)


class Lend(RunOperation[None]):
    def __init__(self, lease: Lease, borrower: UUID | None) -> None:
        self.fence, self.borrower = lease, borrower

    def write(self, alias: str, run: Run) -> None:
        Run.objects.filter(pk=run.pk).update(lent_to=self.borrower)


def begin_joining(lineage: Lineage, run: Run) -> None:
    """The youngest of the lineage is about to wait for this run. Raises if that could not end."""
    own = Run.objects.filter(pk=run.pk, parent_run=lineage.parent_id)
    try:
        lineage.check_wait(run.thread_id)
    except Conflict:
        # It was meant as a child, and would now run as the thread's next turn.
        cancel(own, "rollback")
        raise
    if run.parent_run_id == lineage.parent_id and not run.is_awaited:
        own.update(is_awaited=True)


def awaited_children(parent: UUID | OuterRef) -> RunQuerySet:
    return Run.objects.active().filter(parent_run=parent, is_awaited=True)


def cancel_awaited_children(parent_id: UUID) -> None:
    """If the parent was stopped, has failed or is gone. If it is retried, it needs them."""
    status = Run.objects.filter(pk=parent_id).values_list("status", flat=True).first()
    if status not in (*ACTIVE, RunStatus.SUCCESS):
        cancel(awaited_children(parent_id), "interrupt", "parent_ended")
