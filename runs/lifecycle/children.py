"""What waiting changes in the rows of a parent and its children. All of this is synchronous.

A run that waits names one run in `lent_to`. That run may start although its tenant is at its cap,
and while it is running the two count as one.
"""

from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from django.db.models import OuterRef, Q

from agentseek.core.errors import Conflict
from runs.family import Lineage
from runs.lifecycle.cancel import cancel
from runs.lifecycle.fence import Lease, RunOperation
from runs.models import Run, RunQuerySet, RunStatus


class Borrower(NamedTuple):
    run_id: UUID
    tenant: str
    graph_id: str
    status: str
    # As `Run.group_size`.
    group_size: int


def next_borrower(lender: UUID, lent_to: UUID | None, threads: Collection[UUID]) -> Borrower | None:
    """The run to lend to, among those at the head of the threads that the lender waits for.

    A pending run need not be the lender's child: it may be what the child is queued behind.
    """
    awaited = Q(thread_id__in=threads, is_head=True)
    is_running = Q(status=RunStatus.RUNNING)
    wanted = (awaited & (~is_running | Q(parent_run=lender))) | (Q(pk=lent_to) & is_running)
    rows = Run.objects.due().filter(wanted, cancel_requested_at=None).exclude(pk=lender)
    found = map(Borrower._make, rows.order_by("run_at").values_list(*Borrower._fields))
    return min(found, key=lambda x: (x.run_id != lent_to, x.status != "pending"), default=None)


class Lend(RunOperation[None]):
    def __init__(self, lease: Lease, borrower: UUID) -> None:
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
    needs_them = Q(ended_at=None) | Q(status=RunStatus.SUCCESS)
    children = awaited_children(parent_id)
    if children.exists() and not Run.objects.filter(needs_them, pk=parent_id).exists():
        cancel(children, "interrupt", "parent_ended")
