"""Where a run is counted, and counting its scores there."""

from datetime import UTC
from typing import NamedTuple, Self
from zlib import crc32

from runs.comparison.measures import SCORE
from runs.comparison.models import Observation
from runs.comparison.samples import BUCKETS
from runs.models import Run


class Group(NamedTuple):
    """Plain JSON values, so that a signed URL can carry them past the deletion of the run."""

    assistant_id: str
    # None for a run of a release that did not record it.
    assistant_version: int | None
    # Empty until the run has ended.
    graph_version: str
    rollout: int
    # The day on which the run was created.
    day: str
    # Its thread's. See `runs.comparison.samples`.
    bucket: int

    @classmethod
    def of(cls, run: Run) -> Self:
        versions = run.assistant_version, run.graph_version, run.rollout or 0
        day = run.created_at.astimezone(UTC).date().isoformat()
        return cls(run.assistant_id.hex, *versions, day, crc32(run.thread_id.bytes) % BUCKETS)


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
