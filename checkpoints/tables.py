"""The tables' names, and the keys and rows that several modules share."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from django.db import connections
from langchain_core.runnables import RunnableConfig

from agentseek.core.db.sql import execute
from agentseek.core.encoding import column_text

CHECKPOINTS = "agentseek_checkpoints_checkpoint"
WRITES = "agentseek_checkpoints_write"
BLOBS = "agentseek_checkpoints_blob"

# With the rest of a write's key, it must fit the 2,704 bytes of a Postgres index entry.
_MAX_THREAD_ID_BYTES = 2000
_CHUNK = 5000

T = TypeVar("T")


class Place(NamedTuple):
    """What a config points at. `checkpoint_id` is empty if it names no checkpoint."""

    thread_id: str
    namespace: str
    checkpoint_id: str

    @classmethod
    def of(cls, config: RunnableConfig) -> Self:
        configurable = config.get("configurable") or {}
        return cls(
            thread_key(configurable.get("thread_id")),
            configurable.get("checkpoint_ns") or "",
            column_text(str(configurable.get("checkpoint_id") or "")),
        )

    @property
    def scope(self) -> str:
        name = self.namespace.encode(errors="surrogatepass")
        return hashlib.blake2b(name, digest_size=12).hexdigest() if name else ""

    def config(self) -> RunnableConfig:
        names = ("thread_id", "checkpoint_ns", "checkpoint_id")
        return {"configurable": dict(zip(names, self, strict=True))}


def thread_key(thread_id: Any) -> str:
    if thread_id is None:
        raise ValueError('A thread_id is required: pass {"configurable": {"thread_id": ...}}.')
    text = str(thread_id)
    if column_text(text) != text or len(text.encode()) > _MAX_THREAD_ID_BYTES:
        raise ValueError(
            f"A thread_id must be valid text of at most {_MAX_THREAD_ID_BYTES} bytes, without NUL."
        )
    return text


class Slotted(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def scope(self) -> str: ...
    @property
    def checkpoint_id(self) -> str: ...
    @property
    def task_id(self) -> str: ...
    @property
    def idx(self) -> int: ...
    @property
    def is_emptied(self) -> bool: ...


S = TypeVar("S", bound=Slotted)


def standing(writes: Iterable[S]) -> list[S]:
    """One write for each slot: the first output, but the last interrupt, answer or error."""
    slots: dict[tuple[str, str, str, int], S] = {}
    for write in sorted(writes, key=lambda write: write.id):
        slot = (write.scope, write.checkpoint_id, write.task_id, write.idx)
        if write.idx < 0 or slot not in slots:
            slots[slot] = write
    return [write for write in slots.values() if not write.is_emptied]


class WriteOutline(NamedTuple):
    """A write without its value."""

    id: int
    scope: str
    checkpoint_id: str
    task_id: str
    idx: int
    run_id: str
    channel: str
    blob_id: int
    is_remnant: bool
    is_emptied: bool


def outline_writes(
    alias: str, thread_id: str, condition: str = "TRUE", parameters: Sequence[Any] = ()
) -> list[WriteOutline]:
    columns = ", ".join(WriteOutline._fields[:-1])
    sql = f"SELECT {columns}, value IS NULL FROM {WRITES} WHERE thread_id = %s AND {condition}"
    return [WriteOutline(*row) for row in execute(alias, sql, [thread_id, *parameters])]


def among(alias: str, subquery: str) -> str:
    """`IN`, as index probes. Postgres would make it a join, quadratic before its first ANALYZE."""
    is_postgres = connections[alias].vendor == "postgresql"
    return f"= ANY(ARRAY({subquery}))" if is_postgres else f"IN ({subquery})"


def chunks(items: Iterable[T]) -> Iterator[list[T]]:
    """Pieces that fit the parameters of one statement."""
    everything = list(items)
    return (everything[start : start + _CHUNK] for start in range(0, len(everything), _CHUNK))
