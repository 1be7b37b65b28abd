"""Getting and searching items, and listing namespaces. No read sees an expired item.

`reach` is the items that the caller may see.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from uuid import UUID

from django.db.models import F
from langchain_core.utils.iter import batch_iterate
from langgraph.store import base

from agentseek.core.db.dialects import snapshot
from agentseek.core.db.lanes import Lane, move_to
from agentseek.store.filters import Condition
from agentseek.store.models import BATCH, Item, ItemQuerySet, item_id, items
from agentseek.store.namespaces import WILDCARD, Namespace, from_path, path_after, to_path
from agentseek.store.renewals import renew
from agentseek.store.vectors import Pgvector, Query

# Up to this many items, comparing them all is no slower than a scan of the index.
_EXACT_UP_TO = 2000
_NEWEST_FIRST = ("-updated_at", "pk")


@dataclass(frozen=True)
class Ranking:
    """What a search has found, without the values, which may be too large to hold at once."""

    scope: ItemQuerySet
    # Items' ids and scores, the best first.
    scores: list[tuple[UUID, float | None]]
    refresh_ttl: bool

    def read(self, offset: int, wanted: int) -> list[base.SearchItem | None]:
        """None stands for an item that has since gone, or no longer passes the filter."""
        some = self.scores[offset : offset + wanted]
        rows = self.scope.in_bulk([key for key, _ in some])
        if self.refresh_ttl:
            renew(rows.values())
        return [
            base.SearchItem(**rows[key].public(), score=score) if key in rows else None
            for key, score in some
        ]


def get(reach: ItemQuerySet, op: base.GetOp) -> base.Item | None:
    rows = list(_readable(reach).filter(pk=item_id(op.namespace, op.key)))
    if op.refresh_ttl:
        renew(rows)
    return base.Item(**rows[0].public()) if rows else None


@dataclass(frozen=True)
class Search:
    reach: ItemQuerySet
    op: base.SearchOp
    conditions: list[Condition]

    def scope(self, is_scanned: bool = False) -> ItemQuerySet:
        """The items that are under the prefix and pass the filter."""
        under = self.reach.under(self.op.namespace_prefix)
        scope = _readable(under.in_stored_order() if is_scanned else under)
        return scope.filter(comparable__meets=self.conditions) if self.conditions else scope


def search(asked: Search, query: Query | None) -> list[base.SearchItem]:
    scope, op = asked.scope(), asked.op
    if query is None:
        rows = list(scope.order_by(*_NEWEST_FIRST)[op.offset : op.offset + op.limit])
    else:
        rows = _most_similar(asked, scope, query)
    if op.refresh_ttl:
        renew(rows)
    return [base.SearchItem(**row.public(), score=getattr(row, "score", None)) for row in rows]


def rank(asked: Search, query: Query) -> Ranking:
    rows = _most_similar(asked, asked.scope().only("pk"), query)
    scores = [(row.pk, getattr(row, "score", None)) for row in rows]
    return Ranking(asked.scope(), scores, asked.op.refresh_ttl)


def list_namespaces(reach: ItemQuerySet, op: base.ListNamespacesOp) -> list[Namespace]:
    return list(islice(_namespaces(reach, op), op.offset, op.offset + op.limit))


def _readable(reach: ItemQuerySet) -> ItemQuerySet:
    return reach.live().defer("comparable", "namespace")


def _most_similar(asked: Search, scope: ItemQuerySet, query: Query) -> list[Item]:
    """`scope` is the search's, with the columns that are wanted."""
    move_to(Lane.SEARCHES)
    op = asked.op
    if query.pgvector:
        return _by_pgvector(scope, op, query, query.pgvector)
    # Imported here, so that only a project that searches by meaning loads NumPy.
    from agentseek.store.scans import best_scores

    end = op.offset + op.limit
    with snapshot(scope.db) as is_committed:
        scores = best_scores(asked.scope(is_scanned=True), query, end, may_keep=is_committed)
        found = items().only("updated_at")
        ranked = sorted(_by_id(found, scores).values(), key=lambda row: row.pk)
        ranked.sort(key=lambda row: (scores[row.pk], row.updated_at), reverse=True)
        ids = [row.pk for row in ranked]
        if len(ids) < end:
            newest = scope.order_by(*_NEWEST_FIRST).values_list("pk", flat=True)[:end]
            ids += [key for key in newest if key not in scores]
        rows = _by_id(scope, page := ids[op.offset : end])
    for key, row in rows.items():
        row.score = scores.get(key)  # type: ignore[attr-defined]
    # Inside the project's own transaction there is no snapshot, and an item may have gone.
    return [rows[key] for key in page if key in rows]


def _by_id(rows: ItemQuerySet, ids: Iterable[UUID]) -> dict[UUID, Item]:
    return {x.pk: x for some in batch_iterate(BATCH, ids) for x in rows.filter(pk__in=some)}


def _by_pgvector(
    scope: ItemQuerySet, op: base.SearchOp, query: Query, pgvector: Pgvector
) -> list[Item]:
    page, score = slice(op.offset, op.offset + op.limit), pgvector.best_score(query)
    ranked = scope.annotate(score=score).order_by(F("score").desc(nulls_last=True), *_NEWEST_FIRST)
    if pgvector.has_index and scope[_EXACT_UP_TO:].exists():
        rows = list(ranked.filter(pk__in=pgvector.nearest(scope.db, query))[page])
        # The index knows nothing of the prefix and the filter, which may leave too few.
        if len(rows) == op.limit:
            return rows
    return list(ranked[page])


def _namespaces(reach: ItemQuerySet, op: base.ListNamespacesOp) -> Iterator[Namespace]:
    """Walk the index of paths in order, only as far as the caller reads."""
    conditions = op.match_conditions or ()
    prefix = max(map(_fixed_start, conditions), key=len, default=())
    paths = reach.live().order_by("path").values_list("path", flat=True).distinct()
    start, end, last = to_path(prefix), path_after(prefix), None
    while True:
        found = [from_path(path) for path in paths.filter(path__gte=start, path__lt=end)[:BATCH]]
        for namespace in found:
            shown = namespace[: op.max_depth]
            if shown != last and all(_matches(namespace, each) for each in conditions):
                yield (last := shown)
        if len(found) < BATCH:
            return
        # Whatever lies below a namespace that was cut to `max_depth` would only repeat it.
        is_cut = len(shown) == op.max_depth and shown == last
        start = path_after(shown) if is_cut else to_path(namespace) + b"\0"


def _fixed_start(condition: base.MatchCondition) -> Namespace:
    """The labels with which every match begins."""
    labels = tuple(condition.path) if condition.match_type == "prefix" else ()
    return labels[: labels.index(WILDCARD)] if WILDCARD in labels else labels


def _matches(namespace: Namespace, condition: base.MatchCondition) -> bool:
    spare = len(namespace) - len(condition.path)
    labels = namespace if condition.match_type == "prefix" else namespace[spare:]
    pairs = zip(labels, condition.path, strict=False)
    return spare >= 0 and all(wanted in (label, WILDCARD) for label, wanted in pairs)
