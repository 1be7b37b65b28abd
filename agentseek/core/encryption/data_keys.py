"""A data key for each encryption context, stored as the project's handlers encrypted it.

The handlers see keys and never values. So the writer seals with a key that is in memory, and a key
service gets a call for each customer every few minutes, not several for each step of a graph.
"""

import asyncio
import json
import logging
import math
import os
import threading
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from django.db import Error as DatabaseError

from agentseek.core.config.file import Config
from agentseek.core.db.bridge import atomic, db
from agentseek.core.db.failures import is_transient
from agentseek.core.encryption import waiting
from agentseek.core.encryption.errors import CannotOpen, ContextNeeded, HandlerFailed, HandlerRaised
from agentseek.core.encryption.handlers import Handlers
from agentseek.core.encryption.keyring import READABLE_NAMES, Keyring, pairs_in
from agentseek.core.encryption.models import KeyRecord
from agentseek.core.encryption.sealing import (
    NO_SECRET,
    SHARED_KEY_ID,
    Key,
    data_key_id,
    is_data_key,
    name_of,
)

logger = logging.getLogger("agentseek.encryption")

# How long an answer of the handlers stands. So a customer's revocation takes this long to bite.
TRUSTED_SECONDS = 300.0
FAILED_SECONDS = 3.0
_REPLACING_SECONDS = 2
# A customer's key may have been revoked.
_CONTEXTS_TRIED = 5


class _Answer(NamedTuple):
    until: float
    # The key is kept after a failure, so that a run that is going on can still seal its ending.
    key: Key | None
    problem: str | None = None


class DataKeyring(Keyring):
    """The key of the settings seals only what has no context, if the handlers refuse that."""

    def __init__(
        self, config: Config, key: bytes | None, fallbacks: Sequence[bytes], names: Collection[str]
    ) -> None:
        super().__init__(key, fallbacks, names)
        self.seals = self.is_on = True
        self._handlers = Handlers(config, names)
        # Whether the handlers raised when asked for the shared key, so that there is none.
        self._needs_context = False
        self._answers: dict[bytes, _Answer] = {}
        self._contexts: dict[bytes, dict[str, Any]] = {SHARED_KEY_ID: {}}
        self._loading: dict[bytes, Future[None]] = {}
        self._unreplaced: dict[bytes, str] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._handlers.close()

    def is_newest(self, key_id: bytes | None) -> bool:
        is_stand_in = self._needs_context and super().is_newest(key_id)
        return key_id is not None and (is_data_key(key_id) or key_id == NO_SECRET.id or is_stand_in)

    def seals_without_context(self) -> bool:
        return self._key_without_context() is not None

    def digest_secret_of(self, customer: bytes | None) -> bytes | None:
        return self._sealing_key(customer).digest_secret if customer else None

    def prefetch(self, key_id: bytes | None) -> None:
        if key_id is None and self._needs_context:
            return
        key_id = key_id or SHARED_KEY_ID
        if is_data_key(key_id) and not self._is_fresh(key_id):
            waiting.will_need(self._load(key_id))

    def saw_sealed(self, names: Collection[str]) -> None:
        # Whatever row this metadata is merged into must seal them too.
        self.sealed_names.update(names)

    async def review_metadata(self, model: str, metadata: dict[str, Any]) -> None:
        if self._needs_review(metadata):
            key_id = waiting.current_customer.get() or SHARED_KEY_ID
            if key_id not in self._contexts:
                await waiting.with_keys(lambda: self._opening_key(key_id))
            await self._ask(self._review(model, self._contexts[key_id], metadata))

    def review_metadata_now(self, model: str, metadata: dict[str, Any]) -> None:
        if self._needs_review(metadata):
            context = self._contexts.get(waiting.current_customer.get() or SHARED_KEY_ID, {})
            self._handlers.submit(self._review(model, context, metadata)).result()

    async def customer_for(self, user: Any, header: str | None) -> bytes | None:
        context = await self._ask(self._handlers.context_of(user, header))
        if not context:
            return None
        key_id = data_key_id(context)
        self._contexts.setdefault(key_id, context)
        if not self._is_fresh(key_id):
            await waiting.loaded([self._load(key_id)])
        await waiting.with_keys(lambda: self._opening_key(key_id))
        return key_id

    def renew_data_keys(self) -> list[str]:
        problems = []
        for key_id, context in KeyRecord.objects.exclude(handler="").values_list("pk", "context"):
            self._load(bytes(key_id)).result()
            answer = self._answers[bytes(key_id)]
            if problem := answer.problem or self._unreplaced.get(bytes(key_id)):
                problems.append(f"The data key of the context {context} was not renewed. {problem}")
        return problems

    def _needs_review(self, metadata: dict[str, Any]) -> bool:
        if not self._handlers.reads_metadata:
            return False
        unsealed = {name: x for name, x in metadata.items() if name not in self.sealed_names}
        return any(name not in READABLE_NAMES for name, _ in pairs_in(unsealed))

    async def _review(self, model: str, context: dict[str, Any], metadata: dict[str, Any]) -> None:
        try:
            names = await self._handlers.secret_names(model, context, metadata)
        except HandlerRaised:
            if context:
                raise
            names = await self._secret_names_of_a_customer(model, metadata)
        self.sealed_names |= names - READABLE_NAMES

    async def _secret_names_of_a_customer(self, model: str, metadata: dict[str, Any]) -> set[str]:
        """The handler decides by a key's name, so it is shown none of this metadata's values."""
        names = {name: "?" for name, _ in pairs_in(metadata)}
        customers = KeyRecord.objects.exclude(handler="").exclude(pk=SHARED_KEY_ID)
        newest = customers.order_by("-created_at").values_list("context", flat=True)
        for context in await db(lambda: [*newest[:_CONTEXTS_TRIED]]):
            with suppress(HandlerRaised):
                return await self._handlers.secret_names(model, json.loads(context), names)
        raise ContextNeeded(
            "The handler encrypt.json needs an encryption context to say which keys of this"
            " metadata are secret. Give it one, as with X-Encryption-Context."
        )

    async def _ask(self, work: Any) -> Any:
        return await asyncio.shield(asyncio.wrap_future(self._handlers.submit(work)))

    def _sealing_key(self, customer: bytes | None) -> Key:
        if customer and is_data_key(customer):
            answer = self._answers.get(customer)
            return answer.key if answer and answer.key else self._opening_key(customer)
        if key := self._key_without_context():
            return key
        if customer == NO_SECRET.id:
            return NO_SECRET
        if not self._is_fresh(SHARED_KEY_ID):
            # For the next time. What looked like a refusal may have been an outage.
            self._load(SHARED_KEY_ID)
        raise ContextNeeded

    def _key_without_context(self) -> Key | None:
        if not self._needs_context:
            try:
                return self._opening_key(SHARED_KEY_ID)
            except HandlerFailed:
                if not self._needs_context:
                    raise
        return self.current

    def _opening_key(self, key_id: bytes) -> Key:
        if key_id == NO_SECRET.id:
            return NO_SECRET
        if not is_data_key(key_id):
            return super()._opening_key(key_id)
        if not self._is_fresh(key_id):
            loading, earlier = self._load(key_id), self._answers.get(key_id)
            if waiting.may_block():
                loading.result()
            elif earlier is None or earlier.problem:
                raise waiting.KeyNotLoaded(loading)
        _, key, problem = self._answers[key_id]
        if problem or key is None:
            raise HandlerFailed(f"Data key {name_of(key_id)} is not available. {problem}")
        return key

    def _is_fresh(self, key_id: bytes) -> bool:
        return key_id in self._answers and time.monotonic() < self._answers[key_id].until

    def _load(self, key_id: bytes) -> Future[None]:
        with self._lock:
            if key_id not in self._loading:
                self._loading[key_id] = self._handlers.submit(self._answer(key_id))
            return self._loading[key_id]

    async def _answer(self, key_id: bytes) -> None:
        earlier = self._answers.get(key_id)
        try:
            key = await self._fetch(key_id)
            # The shared key is no customer's to revoke, and every run can fall back on it.
            seconds = math.inf if key_id == SHARED_KEY_ID else TRUSTED_SECONDS
            answer = _Answer(time.monotonic() + seconds, key)
        except Exception as error:
            if not isinstance(error, CannotOpen):
                logger.error("Data key %s cannot be read", name_of(key_id), exc_info=error)
            problem = str(error) if isinstance(error, CannotOpen) else type(error).__name__
            answer = _Answer(
                time.monotonic() + FAILED_SECONDS, earlier.key if earlier else None, problem
            )
            if earlier and is_transient(error):
                # An outage of the database says nothing of the key, and runs must outlast it.
                answer = answer._replace(problem=earlier.problem)
        with self._lock:
            self._answers[key_id] = answer
            if key_id == SHARED_KEY_ID and answer.key:
                self._needs_context = False
            del self._loading[key_id]

    async def _fetch(self, key_id: bytes) -> Key:
        record = await db(KeyRecord.objects.filter(pk=key_id).first) or await self._create(key_id)
        self._contexts[key_id] = json.loads(record.context)
        key, replacement = await self._unwrap(record, bytes(record.wrapped))
        self._unreplaced.pop(key_id, None)
        if replacement:
            try:
                # A replacement is tried first: a faulty one would lose all that the key sealed.
                await self._unwrap(record, replacement)
                # On SQLite, whoever waits for this key may hold the right to write.
                await asyncio.wait_for(db(_replace, record, replacement), _REPLACING_SECONDS)
            except (CannotOpen, DatabaseError, TimeoutError) as error:
                logger.error("The replacement for data key %s was not stored: %r", record, error)
                self._unreplaced[key_id] = f"Its replacement was not stored: {error!r}"
        return key

    async def _create(self, key_id: bytes) -> KeyRecord:
        if (context := self._contexts.get(key_id)) is None:
            raise CannotOpen("It has been deleted from the database.")
        secret = os.urandom(32)
        try:
            wrapped = await self._handlers.wrap(context, secret)
        except HandlerRaised as error:
            if not (context or self._needs_context):
                self._needs_context = True
                fate = "gets LANGGRAPH_AES_KEY" if self.current else "cannot be stored"
                logger.info("%s It was given the empty context, so what has none %s.", error, fate)
            raise
        record = KeyRecord(
            id=key_id,
            context=json.dumps(context),
            handler=self._handlers.kind,
            wrapped=wrapped,
            fingerprint=Key(secret).fingerprint,
        )
        await self._unwrap(record, bytes(record.wrapped))
        return await db(_add, record)

    async def _unwrap(self, record: KeyRecord, wrapped: bytes) -> tuple[Key, bytes | None]:
        context = json.loads(record.context)
        secret, replacement = await self._handlers.unwrap(record.handler, context, wrapped)
        key = Key(secret, bytes(record.pk))
        if key.fingerprint != bytes(record.fingerprint):
            name = f"decrypt.{record.handler}"
            raise HandlerFailed(f"The handler {name} did not return what was encrypted.")
        return key, replacement


def _add(record: KeyRecord) -> KeyRecord:
    """The record that stands, which is another process's if that was quicker."""
    with atomic():
        KeyRecord.objects.bulk_create([record], ignore_conflicts=True)
        return KeyRecord.objects.get(pk=record.pk)


def _replace(record: KeyRecord, wrapped: bytes) -> None:
    with atomic():
        KeyRecord.objects.filter(pk=record.pk, wrapped=record.wrapped).update(wrapped=wrapped)
