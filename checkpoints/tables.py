"""The tables' names, and the keys and rows that several modules share."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from django.db.models import BooleanField, ExpressionWrapper, Q, QuerySet
from langchain_core.runnables import RunnableConfig

from agentseek.core.encoding import column_text

if TYPE_CHECKING:
    from checkpoints.models import Blob, Checkpoint, TranscriptRow, Write

CHECKPOINTS = "agentseek_checkpoints_checkpoint"
WRITES = "agentseek_checkpoints_write"
BLOBS = "agentseek_checkpoints_blob"

# With the rest of a write's key, a thread id must fit the 2,704 bytes of a Postgres index entry.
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

    @property
    def task(self) -> tuple[str, str, str]:
        return self.scope, self.checkpoint_id, self.task_id


class WriteRow(NamedTuple):
    thread_id: str
    scope: str
    checkpoint_id: str
    task_id: str
    task_path: str
    channel: str
    kind: str
    value: bytes
    id: int
    idx: int
    blob_id: int

    @property
    def is_emptied(self) -> bool:
        return self.value is None


W = TypeVar("W", WriteOutline, WriteRow)


def current_writes(writes: Iterable[W]) -> list[W]:
    """One write for each slot: the first output, but the last interrupt, answer or error."""
    slots: dict[tuple[str, str, str, int], W] = {}
    for write in sorted(writes, key=lambda write: write.id):
        slot = (write.scope, write.checkpoint_id, write.task_id, write.idx)
        if write.idx < 0 or slot not in slots:
            slots[slot] = write
    return [write for write in slots.values() if not write.is_emptied]


def outline_writes(alias: str, thread_id: str, since: str = "") -> list[WriteOutline]:
    """The thread's writes, in every namespace, from the checkpoint with this id on."""
    rows = write_rows(alias).filter(thread_id=thread_id, checkpoint_id__gte=since)
    rows = rows.annotate(is_emptied=ExpressionWrapper(Q(value=None), BooleanField()))
    return [WriteOutline._make(row) for row in rows.values_list(*WriteOutline._fields)]


def _rows_of(model: str) -> Callable[[str], QuerySet[Any]]:
    """The saver can be imported before Django is set up, and its models cannot."""
    return lambda alias: QuerySet(getattr(import_module("checkpoints.models"), model), using=alias)


# Each function takes a database's alias. The checkpoints include remnants.
checkpoint_rows: Callable[[str], "QuerySet[Checkpoint]"] = _rows_of("Checkpoint")
write_rows: Callable[[str], "QuerySet[Write]"] = _rows_of("Write")
blob_rows: Callable[[str], "QuerySet[Blob]"] = _rows_of("Blob")
transcript_rows: Callable[[str], "QuerySet[TranscriptRow]"] = _rows_of("TranscriptRow")


def chunks(items: Iterable[T]) -> Iterator[list[T]]:
    """Pieces that fit the parameters of one statement."""
    everything = list(items)
    return (everything[start : start + _CHUNK] for start in range(0, len(everything), _CHUNK))
