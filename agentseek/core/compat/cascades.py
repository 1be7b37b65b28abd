"""Hearing of a deletion once for all its rows, however it was asked for.

Django's `pre_delete` comes row by row, and makes a cascade load every column of each row. An
`on_delete` handler is instead given the collector, which knows the whole deletion.
"""

from collections import defaultdict
from typing import Any

from django.db.models import CASCADE, DO_NOTHING, SET_NULL, Field, Model, QuerySet
from django.db.models.deletion import Collector, get_candidate_relations_to_delete
from django.dispatch import Signal

# Sent in the deletion's transaction, after `pre_delete` and before any row is deleted. `keys` has
# the primary keys of the rows, by their model's label.
rows_deleting = Signal()


class _Announcement(QuerySet[Any]):
    """A queryset of no rows, which a collector "deletes" among those that it need not load."""

    collector: Collector

    def _raw_delete(self, using: str | None) -> int:
        keys = defaultdict(set)
        for model, row in self.collector.instances_with_model():
            keys[(model._meta.concrete_model or model)._meta.label].add(row.pk)
        rows_deleting.send(Collector, keys=keys)
        return 0


def announce(collector: Collector, field: Field, related: QuerySet[Model], using: str) -> None:
    """An `on_delete` that has `rows_deleting` sent, and is otherwise `DO_NOTHING`."""
    if not any(isinstance(rows, _Announcement) for rows in collector.fast_deletes):
        announcement = _Announcement(field.related_model, using=using).none()
        announcement.collector = collector
        collector.fast_deletes.insert(0, announcement)


def announce_and_cascade(
    collector: Collector, field: Field, related: QuerySet[Model], using: str
) -> None:
    """An `on_delete` that has `rows_deleting` sent, and is otherwise `CASCADE`."""
    announce(collector, field, related, using)
    CASCADE(collector, field, related, using)


# Without this, Django calls a handler only if there are related rows, and loads them to find out.
announce.lazy_sub_objs = announce_and_cascade.lazy_sub_objs = True  # type: ignore[attr-defined]


def may_be_protected(model: type[Model]) -> bool:
    """Whether a foreign key could refuse a deletion, known without collecting any row."""
    reached = [model]
    for each in reached:
        links: Any = get_candidate_relations_to_delete(each._meta)
        for link in links:
            if link.on_delete not in (
                CASCADE,
                announce_and_cascade,
                announce,
                DO_NOTHING,
                SET_NULL,
            ):
                return True
            if link.related_model not in reached:
                reached.append(link.related_model)
    return False
