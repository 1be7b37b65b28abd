"""Turning texts into vectors with the model that `store.index` names."""

import asyncio
import logging
import math
import threading
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any, NamedTuple

from langchain_core.embeddings import Embeddings
from langgraph.store.base import ensure_embeddings, get_text_at_path

from agentseek.core.config import Config, StoreIndex
from agentseek.core.encoding import column_text
from agentseek.core.imports import import_object
from agentseek.store.errors import EmbeddingFailed
from agentseek.store.vectors import Vector

logger = logging.getLogger("agentseek.store")

_KEY = "store.index.embed"


class Embedded(NamedTuple):
    """Vectors by text. Some models embed a query and a document differently."""

    documents: dict[str, Vector]
    queries: dict[str, Vector]


class Embedder:
    """Calls the model on an event loop of its own.

    An async client belongs to one loop, while the API, async nodes and sync nodes all call here.
    """

    def __init__(self, model: Embeddings, dims: int, fields: list[str]) -> None:
        self.model, self.dims, self.fields = model, dims, fields or ["$"]
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="agentseek-embed", daemon=True).start()

    def texts_of(self, value: dict[str, Any], fields: list[str] | None) -> set[str]:
        paths = self.fields if fields is None else fields
        # Providers refuse an empty text.
        return {text for path in paths for text in get_text_at_path(value, path) if text}

    def submit(self, documents: Collection[str], queries: Collection[str]) -> Future[Embedded]:
        return asyncio.run_coroutine_threadsafe(self._embed(documents, queries), self._loop)

    async def _embed(self, documents: Collection[str], queries: Collection[str]) -> Embedded:
        try:
            texts = [column_text(text) for text in documents]
            stored = await self.model.aembed_documents(texts) if texts else []
            asked = await asyncio.gather(*map(self.model.aembed_query, map(column_text, queries)))
            return Embedded(self._by_text(documents, stored), self._by_text(queries, asked))
        except EmbeddingFailed:
            raise
        except Exception as error:
            # A provider's message may quote its key, so a client learns only the kind of error.
            logger.exception("%s failed", _KEY)
            kind = type(error).__name__
            raise EmbeddingFailed(f"{_KEY} raised {kind}. The server's log has more.") from error

    def _by_text(self, texts: Collection[str], vectors: list[Vector]) -> dict[str, Vector]:
        if len(vectors) != len(texts):
            raise EmbeddingFailed(f"{_KEY} gave {len(vectors)} vectors for {len(texts)} texts.")
        return dict(zip(texts, map(self._unit, vectors), strict=True))

    def _unit(self, vector: Vector) -> Vector:
        if len(vector) != self.dims:
            sizes = f"{len(vector)} numbers, but store.index.dims is {self.dims}"
            raise EmbeddingFailed(f"{_KEY} gave a vector of {sizes}.")
        length = math.hypot(*vector) or 1.0
        if not math.isfinite(length):
            raise EmbeddingFailed(f"{_KEY} gave a vector that holds NaN or infinity.")
        return [float(number) / length for number in vector]


def load_embedder(config: Config, index: StoreIndex) -> Embedder:
    location = index.embed.partition(":")[0]
    # No provider's name has a period or a slash, though a model's may.
    if any(mark in location for mark in "./\\"):
        model = import_object(config, _KEY, index.embed)
        if isinstance(model, type) or not (isinstance(model, Embeddings) or callable(model)):
            raise config.error(_KEY, f"{index.embed} is not a function or an Embeddings object")
    else:
        model = index.embed
    try:
        return Embedder(ensure_embeddings(model), index.dims, index.fields)
    except Exception as error:
        raise config.error(_KEY, error) from error
