"""Turning texts into vectors with the model that `store.index` names."""

import asyncio
import logging
import math
import threading
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from langchain_core.embeddings import Embeddings
from langgraph.store.base import ensure_embeddings, get_text_at_path

from agentseek.core.config.file import Config, StoreIndex
from agentseek.core.config.imports import import_object
from agentseek.core.encoding import column_text
from agentseek.store.errors import EmbeddingFailed
from agentseek.store.models import IndexSetup
from agentseek.store.vectors import Vector

logger = logging.getLogger("agentseek.store")

_KEY = "store.index.embed"
# A model is known by its vector for this. To change it would have every store embedded again.
PROBE = "AgentSeek asks which embedding model this is."
# How long the background waits for the model. A request has its own client to give up.
_PATIENCE_SECONDS = 120


class Embedded(NamedTuple):
    """Vectors by text. Some models embed a query and a document differently."""

    documents: dict[str, Vector]
    queries: dict[str, Vector]


class Embedder:
    """Calls the model on an event loop of its own.

    An async client belongs to one loop, while the API, async nodes and sync nodes all call here.
    """

    def __init__(self, model: Embeddings, index: StoreIndex) -> None:
        self.model, self.name = model, index.embed
        self.dims, self.fields = index.dims, index.fields or ["$"]
        # Once the model has answered, `probe` is its vector for PROBE, or None if it refuses that.
        self.has_answered = False
        self.probe: Vector | None = None
        # The row that stands for this embedder, once `current_setup` has found it.
        self.setup: IndexSetup | None = None
        self._probing = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="agentseek-embed", daemon=True).start()

    def texts_of(self, value: dict[str, Any], fields: list[str] | None) -> set[str]:
        paths = self.fields if fields is None else fields
        # Providers refuse an empty text.
        return {text for path in paths for text in get_text_at_path(value, path) if text}

    def submit(self, documents: Collection[str], queries: Collection[str]) -> Future[Embedded]:
        return asyncio.run_coroutine_threadsafe(self._embed(documents, queries), self._loop)

    async def ask_for_probe(self) -> None:
        await self._patiently([PROBE])

    async def embed_unless_refused(self, texts: Collection[str]) -> dict[str, Vector] | None:
        """None if the provider refuses these texts. Raises if it refuses all, as in an outage."""
        try:
            return await self._patiently(texts)
        except EmbeddingFailed:
            if self.probe is not None:
                await self.ask_for_probe()
            return None

    async def _patiently(self, texts: Collection[str]) -> dict[str, Vector]:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return (await asyncio.wrap_future(self.submit(texts, ()))).documents
        except TimeoutError:
            raise EmbeddingFailed(f"{_KEY} did not answer.") from None

    async def _identify(self, known: Vector | None) -> None:
        """A stand-in for tests may know only its own texts, so a failure here fails nothing."""
        async with self._probing:
            if self.has_answered:
                return
            for _ in range(2):
                with suppress(Exception):
                    known = known or self._unit((await self.model.aembed_documents([PROBE]))[0])
            self.probe, self.has_answered = known, True

    async def _embed(self, documents: Collection[str], queries: Collection[str]) -> Embedded:
        try:
            texts = [column_text(text) for text in documents]
            stored = await self.model.aembed_documents(texts) if texts else []
            asked = await asyncio.gather(*map(self.model.aembed_query, map(column_text, queries)))
            embedded = Embedded(self._by_text(documents, stored), self._by_text(queries, asked))
            await self._identify(embedded.documents.get(PROBE))
            return embedded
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
        return Embedder(ensure_embeddings(model), index)
    except Exception as error:
        raise config.error(_KEY, error) from error
