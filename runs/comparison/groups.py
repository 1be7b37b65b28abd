"""Where a run is counted, and counting its scores there."""

from collections.abc import Collection
from datetime import UTC
from typing import NamedTuple, Self
from uuid import UUID
from zlib import crc32

from runs.comparison.measures import SCORE
from runs.comparison.models import Observation
from runs.comparison.samples import BUCKETS
from runs.models import Run


class Group(NamedTuple):
    """Plain JSON values, so that they can be kept past the deletion of the run."""

    assistant_id: str
    # None for a run of a release that did not record it.
    assistant_version: int | None
    # Empty until the run has ended.
    graph_version: str
    rollout: int
    # The run's, in UTC.
    created_at: str
    # Its thread's. See `runs.comparison.samples`.
    bucket: int

    @classmethod
    def of(cls, run: Run) -> Self:
        versions = run.assistant_version, run.graph_version, run.rollout or 0
        created_at, bucket = run.created_at.astimezone(UTC), crc32(run.thread_id.bytes) % BUCKETS
        return cls(run.assistant_id.hex, *versions, created_at.isoformat(), bucket)

    @property
    def day(self) -> str:
        return self.created_at[:10]


def count_score(of: Run | Group, key: str, old: float | None, new: float | None) -> None:
    """In the transaction that gives, replaces or withdraws a score. None is no score."""
    if old != new:
        Observation.objects.create(
            group=of if isinstance(of, Group) else Group.of(of),
            score_key=key,
            added={SCORE: [] if new is None else [new]},
            removed={SCORE: [] if old is None else [old]},
            waits_for=of.pk if isinstance(of, Run) and of.is_active else None,
        )


def stop_waiting_for(runs: Collection[Run]) -> None:
    """Before ended runs are discarded, or their scores would be taken for a rolled-back run's."""
    by_id: dict[UUID | None, Run] = {run.pk: run for run in runs}
    waiting = Observation.objects.filter(waits_for__in=by_id)
    for (key,) in set(waiting.values_list("waits_for")):
        waiting.filter(waits_for=key).update(group=Group.of(by_id[key]), waits_for=None)
