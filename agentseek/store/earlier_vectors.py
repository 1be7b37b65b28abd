"""Vectors from before their model was recorded. A sample tells if the present one made them."""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any

from django.db.models import Max, Min

from agentseek.core.db.bridge import atomic, db
from agentseek.store.embedder import Embedder
from agentseek.store.models import EarlierVectors, Embedding, IndexSetup
from agentseek.store.vectors import Vector, are_alike

logger = logging.getLogger("agentseek.store")

_SAMPLES = 8
_MOST_GUESSES = 20


async def check_earlier_vectors(embedder: Embedder, setup: IndexSetup) -> None:
    """Once for a database. Raises EmbeddingFailed in an outage, and decides nothing then."""
    if not await db(EarlierVectors.objects.filter(is_checked=False).exists):
        return
    samples = await db(_samples, embedder.dims)
    verdicts = [await _is_reproduced(embedder, vector, value) for vector, value in samples]
    if are_good := True in verdicts and False not in verdicts:
        logger.info("The store's vectors match %s, and are kept", embedder.name)
    await db(_record, setup if are_good else None)


def _samples(dims: int) -> list[tuple[Vector, Any]]:
    """From the first to the last, since the model may have been changed on the way."""
    earlier = Embedding.objects.filter(model=None, dims=dims).order_by("pk")
    ends = earlier.aggregate(first=Min("pk"), last=Max("pk"))
    if ends["first"] is None:
        return []
    span = ends["last"] - ends["first"]
    places = {ends["first"] + span * number // (_SAMPLES - 1) for number in range(_SAMPLES)}
    rows = {earlier.filter(pk__gte=place).select_related("item").first() for place in places}
    values = [(row, row.item.readable_value()) for row in rows if row]
    return [(row.vector, value) for row, value in values if value is not None]


async def _is_reproduced(embedder: Embedder, stored: Vector, value: Any) -> bool | None:
    """None if the provider refuses the item."""
    usual = embedder.texts_of(value, None)
    # The put may have named fields of its own.
    guesses = set(islice(_strings(value), _MOST_GUESSES)) - usual
    for texts in filter(None, (usual, guesses)):
        if (vectors := await embedder.embed_unless_refused(texts)) is None:
            return None
        if any(are_alike(stored, vector) for vector in vectors.values()):
            return True
    return False


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)
    elif isinstance(value, str) and value:
        yield value


def _record(setup: IndexSetup | None) -> None:
    with atomic():
        EarlierVectors.objects.filter(is_checked=False).update(is_checked=True, setup=setup)
