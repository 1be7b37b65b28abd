"""Adding observations to the totals, and reading those. All of this is synchronous."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID, uuid5

from django.db.models import Case, Exists, Max, Min, OuterRef, Q, QuerySet, Sum, When

from agentseek.core import clock
from agentseek.core.db.bridge import atomic_unless_busy
from agentseek.core.db.lanes import Lane, move_to
from agentseek.core.db.sweeps import delete_some
from assistants.models import Assistant
from runs.comparison.groups import Group
from runs.comparison.measures import FAILURE, SCORE, TIME
from runs.comparison.models import Observation, VersionTotal
from runs.comparison.samples import Sample
from runs.models import ACTIVE, Run
from runs.tracing.ledger import lock_totals

DIMENSIONS = ("assistant_version", "graph_version")
ALL_TIME = "all"
DAYS_KEPT = 30
_BATCH = 500
_CLOCKS_DIFFER = timedelta(milliseconds=100)

# By measure.
Samples = defaultdict[str, Sample]


class _Key(NamedTuple):
    assistant_id: UUID
    dimension: str
    period: str
    version: str
    score_key: str

    @property
    def pk(self) -> UUID:
        return uuid5(self.assistant_id, json.dumps(self[1:]))


def rollout_period(number: int) -> str:
    return f"rollout {number}"


def first_day(days: int) -> date:
    """Of a period of this many days that ends today."""
    return clock.now().date() - timedelta(days=days - 1)


def day_periods(days: int) -> list[str]:
    first = first_day(days)
    return [(first + timedelta(days=n)).isoformat() for n in range(days)]


def add_up_in_passing() -> None:
    _add_up(waits=False, patience=0.5)


def add_up_before_reading() -> None:
    move_to(Lane.SEARCHES)
    _add_up(waits=True, patience=2)


def _add_up(waits: bool, patience: float) -> None:
    """As `runs.tracing.ledger.add_up`."""
    status = Run.objects.filter(pk=OuterRef("waits_for"), status__in=ACTIVE)
    ready = Observation.objects.filter(Q(waits_for=None) | ~Exists(status)).order_by("pk")
    is_behind = ready.exists()
    while is_behind:
        with atomic_unless_busy(patience) as has_begun:
            if not (has_begun and lock_totals(waits)):
                return
            some = list(ready.values()[:_BATCH])
            _add(_summed(some))
            Observation.objects.filter(pk__in=[one["id"] for one in some]).delete()
        is_behind = len(some) == _BATCH


def _summed(observations: Sequence[Any]) -> dict[_Key, Samples]:
    alike: defaultdict[tuple[Group, str], Samples] = defaultdict(lambda: defaultdict(Sample))
    for group, one in _still_counting(observations):
        samples = alike[group._replace(created_at=group.day, bucket=0), one["score_key"]]
        for times, measures in ((1, one["added"]), (-1, one["removed"] or {})):
            for measure, value in ((name, x) for name in measures for x in measures[name]):
                if measure == TIME:
                    samples[measure].add_time(group.bucket, value)
                else:
                    samples[measure].add(group.bucket, value, times)
    totals: defaultdict[_Key, Samples] = defaultdict(lambda: defaultdict(Sample))
    for (group, score_key), samples in alike.items():
        stored = _stored(samples)
        for key in _keys_of(group, score_key):
            _merge_into(totals[key], stored)
    return totals


def _still_counting(observations: Sequence[Any]) -> Iterator[tuple[Group, Any]]:
    """Not those of a run that was rolled back, or of an assistant that has been deleted."""
    groups = [Group(*one["group"]) for one in observations]
    ended = Run.objects.filter(pk__in={x["waits_for"] for x in observations} - {None})
    code_versions = dict(ended.values_list("pk", "graph_version"))
    assistants = Assistant.objects.filter(pk__in={group.assistant_id for group in groups})
    made_at = {key.hex: at for key, at in assistants.values_list("pk", "created_at")}
    for group, one in zip(groups, observations, strict=True):
        made = made_at.get(group.assistant_id)
        # A later assistant may have the same id.
        if made is None or datetime.fromisoformat(group.created_at) < made - _CLOCKS_DIFFER:
            continue
        if one["waits_for"] is None:
            yield group, one
        elif one["waits_for"] in code_versions:
            yield group._replace(graph_version=code_versions[one["waits_for"]]), one


def _keys_of(group: Group, score_key: str) -> Iterator[_Key]:
    periods = [ALL_TIME, *([rollout_period(group.rollout)] if group.rollout else [])]
    periods += [group.day] if group.day >= first_day(DAYS_KEPT).isoformat() else []
    for dimension in DIMENSIONS:
        if version := getattr(group, dimension):
            for period in periods:
                yield _Key(UUID(group.assistant_id), dimension, period, str(version), score_key)


def _add(totals: dict[_Key, Samples]) -> None:
    keys, now = {key.pk: key for key in totals}, clock.now()
    rows = VersionTotal.objects.in_bulk(list(keys))
    for pk, key in keys.items():
        row = rows[pk] = rows.get(pk) or VersionTotal(pk=pk, **key._asdict(), created_at=now)
        samples = totals[key]
        if FAILURE in samples or row.updated_at is None:
            row.updated_at = now
        _merge_into(samples, row.samples)
        row.samples = _stored(samples)
        row.count = samples[SCORE if key.score_key else FAILURE].count
    changing = ["count", "samples", "updated_at"]
    VersionTotal.objects.bulk_create(
        rows.values(), _BATCH, update_conflicts=True, update_fields=changing, unique_fields=["id"]
    )


def _stored(samples: Samples) -> dict[str, Any]:
    return {measure: sample.stored() for measure, sample in samples.items()}


def _merge_into(samples: Samples, stored: dict[str, Any]) -> None:
    for measure, one in stored.items():
        samples[measure].merge(one)


def purge(limit: int) -> int:
    """Delete up to this many totals of days that no page shows any more, and say how many."""
    # The periods that are no days begin with a letter, and so sort after every day.
    old = VersionTotal.objects.filter(period__lt=first_day(DAYS_KEPT).isoformat())
    return delete_some(old, limit)


class Totals:
    """One assistant's totals by one of the `DIMENSIONS`, over some periods."""

    def __init__(self, assistant_id: UUID, dimension: str, periods: Collection[str]) -> None:
        own = VersionTotal.objects.filter(assistant=assistant_id, dimension=dimension)
        self._rows: QuerySet[VersionTotal] = own.filter(period__in=periods, count__gt=0)

    def versions(self) -> QuerySet[Any]:
        """Each `version` that has run, and when its `first` and its `last` run were counted."""
        runs = self._rows.filter(score_key="").values("version")
        return runs.annotate(first=Min("created_at"), last=Max("updated_at"))

    def score_keys(self, versions: Collection[str], first: str) -> QuerySet[Any]:
        """After the `first`, those with the most scores."""
        scores = self._rows.filter(version__in=versions).exclude(score_key="").values("score_key")
        is_later = Case(When(score_key=first, then=0), default=1)
        counted = scores.annotate(scores=Sum("count")).order_by(is_later, "-scores", "score_key")
        return counted.values_list("score_key", flat=True)

    def samples(
        self, versions: Collection[str], score_keys: Collection[str]
    ) -> defaultdict[tuple[str, str], Samples]:
        """By version and score key. The runs' own measures have the empty key."""
        found: defaultdict[tuple[str, str], Samples] = defaultdict(lambda: defaultdict(Sample))
        rows = self._rows.filter(version__in=versions, score_key__in=["", *score_keys])
        for version, score_key, stored in rows.values_list("version", "score_key", "samples"):
            _merge_into(found[version, score_key], stored)
        return found
