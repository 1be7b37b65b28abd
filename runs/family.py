"""The runs that a run has started, and the runs above it. All of this is synchronous."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self
from uuid import UUID

from agentseek.core.auth.access import Caller
from agentseek.core.db import sql
from agentseek.core.db.sealed_fields import unless_unreadable
from agentseek.core.errors import Conflict, Invalid
from runs.models import Run
from runs.usage import Usage

# How many runs may be going above a child.
MAX_DEPTH = 10


@dataclass(frozen=True)
class Lineage:
    """A run that is going, and its ancestors that are going too."""

    # The id of each run's thread, by the run's id. The eldest is first.
    threads: dict[UUID, UUID]

    @classmethod
    def of(cls, run_id: UUID, caller: Caller | None = None) -> Self | None:
        """None if the run has ended, or if a caller is given and the run is not theirs."""
        run = _going([run_id], "thread_id", "ancestors", "tenant", "secrets").get(run_id)
        if run is None or (caller and not _belongs_to(run, caller)):
            return None
        return cls(_threads_above(run) | {run.pk: run.thread_id})

    @classmethod
    def above(cls, run: Run) -> Self | None:
        """For a run that goes on where this one paused. None if no ancestor is still going."""
        return cls(threads) if (threads := _threads_above(run)) else None

    @property
    def parent_id(self) -> UUID:
        return list(self.threads)[-1]

    def check_depth(self) -> None:
        if len(self.threads) > MAX_DEPTH:
            raise Invalid(
                f"Child runs may be nested {MAX_DEPTH} deep, and this one would be deeper."
                " Does a graph start itself without end?"
            )

    def check_wait(self, thread_id: UUID) -> None:
        if thread_id in self.threads.values():
            whose = "its own" if thread_id == self.threads[self.parent_id] else "an ancestor's"
            raise Conflict(
                f"A run cannot wait for a run on {whose} thread, {thread_id}: a thread runs one at"
                " a time, so the wait might never end. Give the child another thread, or none."
                " RemoteGraph takes the thread from the node's config, so give it"
                ' {"configurable": {"thread_id": None}}. To queue a follow-up, call `runs.create`'
                " and do not wait."
            )


def _going(ids: Collection[UUID], *fields: str) -> dict[UUID, Run]:
    # Asked for active runs, Postgres might search a whole backlog for these.
    found = Run.objects.filter(pk__in=ids).only("status", *fields)
    return {run.pk: run for run in found if run.is_active}


def _threads_above(run: Run) -> dict[UUID, UUID]:
    found = _going(run.ancestor_ids, "thread_id")
    return {key: found[key].thread_id for key in run.ancestor_ids if key in found}


def _belongs_to(run: Run, caller: Caller) -> bool:
    with unless_unreadable():
        is_same_key = caller.tenant in (run.tenant, run.caller.tenant)
        return caller.maker == run.caller.maker and (caller.user is not None or is_same_key)
    return False


def add_to_ancestors(alias: str, totals: Mapping[Run, Usage]) -> None:
    """Call this just before the runs' own totals are saved, and in the same transaction.

    An ancestor keeps the sum, since a stateless child's row is soon deleted.
    """
    children = {run.pk: run for run in totals if run.ancestors}
    if not children:
        return
    added: defaultdict[UUID, Usage] = defaultdict(Usage)
    for key, saved in Run.objects.filter(pk__in=children).values_list("pk", "usage"):
        for ancestor in children[key].ancestor_ids:
            added[ancestor] += totals[children[key]] - Usage.of(saved)
    locked = Run.objects.filter(pk__in=added).order_by("pk").select_for_update(no_key=True)
    sums = {key: Usage.of(x) + added[key] for key, x in locked.values_list("pk", "children_usage")}
    sql.update(alias, Run, {key: {"children_usage": x.as_row()} for key, x in sums.items()})


def tokens_of_relatives(runs: Collection[Run]) -> dict[UUID, int]:
    """For each run, the other runs' tokens that count towards its `tokens_per_run`.

    The limit holds for the run with its descendants, and for each ancestor that is still going.
    """
    ids = {key for run in runs for key in (run.pk, *run.ancestor_ids)}
    rows = _going(ids, "usage", "children_usage")
    totals = {key: row.spent_with_children.total_tokens for key, row in rows.items()}
    return {
        run.pk: max(totals.get(key, 0) for key in (run.pk, *run.ancestor_ids))
        - rows[run.pk].spent.total_tokens
        for run in runs
        if run.pk in rows
    }
