"""Telling embedding models apart, and recording how this process embeds items."""

import json
from datetime import timedelta
from hashlib import sha256
from itertools import count

from django.db.models.expressions import Combinable
from django.db.models.functions import Now

from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic, on_commit
from agentseek.store.embedder import Embedder
from agentseek.store.models import EmbeddingModel, IndexSetup
from agentseek.store.vectors import are_alike


def current_setup(embedder: Embedder) -> IndexSetup | None:
    """None until the model has answered, since its answer is part of its identity."""
    if embedder.setup or not embedder.has_answered:
        return embedder.setup
    with atomic():
        model, fields = _model_of(embedder), sorted(set(embedder.fields))
        setup, _ = IndexSetup.objects.get_or_create(
            pk=_digest(model.pk, fields), defaults={"model": model}
        )
        setup.model = model
        mark_in_use(setup)
        # A put may be part of the project's own transaction, and be rolled back with it.
        on_commit(lambda: setattr(embedder, "setup", setup))
    return setup


def lease_end() -> Combinable:
    return Now() + timedelta(seconds=options().lease_seconds)


def mark_in_use(setup: IndexSetup) -> None:
    IndexSetup.objects.filter(pk=setup.pk).update(used_until=lease_end())


def _model_of(embedder: Embedder) -> EmbeddingModel:
    """The same function may stand for another model after a deploy. Its probe tells."""
    name, dims, probe = embedder.name, embedder.dims, embedder.probe
    known = EmbeddingModel.objects.filter(name=name, dims=dims).order_by("-first_used_at")
    if probe is None and (newest := known.first()):
        return newest
    for version in count():
        # Numbered, so that processes which start together make one row.
        model, _ = EmbeddingModel.objects.get_or_create(
            pk=_digest(name, dims, version), defaults={"name": name, "dims": dims, "probe": probe}
        )
        if probe is None or model.probe is None or are_alike(probe, model.probe):
            break
    if probe and model.probe is None:
        EmbeddingModel.objects.filter(pk=model.pk, probe=None).update(probe=probe)
    return model


def _digest(*parts: object) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()[:16]
