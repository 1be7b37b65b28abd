"""The keys that a database's values are sealed and opened with."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from agentseek.core.encryption.errors import CannotOpen
from agentseek.core.encryption.sealing import Key, key_id_of, name_of

# The server finds rows by these keys of their metadata, so they are never sealed.
READABLE_NAMES = frozenset(
    {
        *("graph_id", "assistant_id", "thread_id", "run_id", "cron_id", "created_by", "owner"),
        *("retry_of", "imported_thread_id", "a2a_task_id", "a2a_context_id", "a2a_message_id"),
    }
)


def parse_key(key: str | bytes) -> bytes:
    """Text stands for its UTF-8 bytes, as it does for LangGraph's `EncryptedSerializer`."""
    secret = key.encode() if isinstance(key, str) else bytes(key)
    if len(secret) not in (16, 24, 32):
        raise ValueError(f"a key must have 16, 24 or 32 bytes, and this one has {len(secret)}")
    return secret


def pairs_in(value: Any) -> Iterator[tuple[str, Any]]:
    """The keys and values of every object in this JSON, at any depth."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    for inner in value if isinstance(value, list | tuple) else ():
        yield from pairs_in(inner)


class Keyring:
    """With no key, bytes are left as they are. A `customer` matters only with handlers."""

    def __init__(
        self, key: bytes | None = None, fallbacks: Sequence[bytes] = (), names: Collection[str] = ()
    ) -> None:
        self.current = Key(key) if key else None
        keys = [*map(Key, fallbacks), *filter(None, [self.current])]
        self.configured = {one.id: one for one in keys}
        # Whether new values are sealed, and whether stored ones may be.
        self.seals, self.is_on = bool(key), bool(keys)
        # The keys of metadata whose values are sealed, and those that were in rows still stored.
        self.sealed_names: set[str] = set(names)
        self.former_names: set[str] = set()
        # `digests` keeps the project's secret here, once it has been read.
        self.digest_secret: bytes | None = None

    def seal(self, owner: str, purpose: str, data: bytes, customer: bytes | None = None) -> bytes:
        return self._sealing_key(customer).seal(owner, purpose, data) if self.seals else data

    def open(self, owner: str, purpose: str, stored: bytes) -> bytes:
        """A value from before there was a key is returned as it is."""
        if (key_id := key_id_of(stored)) is None:
            return stored
        return self._opening_key(key_id).open(owner, purpose, bytes(stored))

    def close(self) -> None:
        """Stop fetching keys."""

    def is_newest(self, key_id: bytes | None) -> bool:
        """Whether `rekey` leaves a value with this key alone."""
        return self.current is not None and key_id == self.current.id

    def seals_without_context(self) -> bool:
        return self.seals

    def digest_secret_of(self, customer: bytes | None) -> bytes | None:
        return None

    def prefetch(self, key_id: bytes | None) -> None:
        """Start fetching a key that will be needed soon. None stands for the project's key."""

    def saw_sealed(self, names: Collection[str]) -> None:
        """These keys of a row's metadata were sealed."""

    async def review_metadata(self, model: str, metadata: dict[str, Any]) -> None:
        """Before metadata is stored or searched for, bring `sealed_names` up to date."""

    def review_metadata_now(self, model: str, metadata: dict[str, Any]) -> None:
        """As `review_metadata`, for synchronous code."""

    def renew_data_keys(self) -> list[str]:
        """Have the handlers open each data key, and perhaps replace it. Returns the problems."""
        return []

    async def customer_for(self, user: Any, header: str | None) -> bytes | None:
        """The id of a request's data key, which is then at hand."""
        return None

    def _sealing_key(self, customer: bytes | None) -> Key:
        assert self.current is not None
        return self.current

    def _opening_key(self, key_id: bytes) -> Key:
        if key := self.configured.get(key_id):
            return key
        raise CannotOpen(
            f"A stored value is encrypted with key {name_of(key_id)}, which was not given."
        )
