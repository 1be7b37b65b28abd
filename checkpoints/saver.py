"""LangGraph's checkpoint saver. It imports, and works, without any Django set-up."""

import asyncio
import os
import random
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from django.db.backends.base.base import BaseDatabaseWrapper
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from agentseek.core.compat.checkpoint import DeltaChannelHistory
from agentseek.core.db.bridge import atomic
from agentseek.core.db.dialects import erase_old_pages
from agentseek.core.encoding import column_text
from agentseek.core.encryption.keyring import Keyring, parse_key
from agentseek.core.encryption.waiting import with_keys
from checkpoints import copies, deletion, transcripts
from checkpoints.blobs import BlobGone
from checkpoints.codec import Codec
from checkpoints.database import Database, borrow_database, default_database, open_database
from checkpoints.operations import Put, PutWrites, Save
from checkpoints.reader import CheckpointRow, Reader, Selection, retry_if_deleted
from checkpoints.serde import project_serde
from checkpoints.sizes import Stats, stats
from checkpoints.tables import Place, thread_key

T = TypeVar("T")
Keys = str | bytes | Sequence[str | bytes] | None


class DjangoSaver(BaseCheckpointSaver[str]):
    """Keeps checkpoints in SQLite or Postgres, each large value as a difference from the last.

    `path` is `":memory:"`, a file or a Postgres URL. Without it the saver uses the project's
    database inside Django, and a private one in memory outside. Any operating-system thread and
    any event loop may use it.

    `key` encrypts what is stored. Of several keys, the first seals and the others only open. On
    the project's database, a saver without one uses the project's.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Database | None = None,
        serde: SerializerProtocol | None = None,
        *,
        key: Keys = None,
    ) -> None:
        super().__init__(serde=serde)
        if path is None:
            path = default_database(_keyring(key))
        self._database = path if isinstance(path, Database) else open_database(path, _keyring(key))

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str | os.PathLike[str],
        serde: SerializerProtocol | None = None,
        *,
        key: Keys = None,
    ) -> Self:
        """Open `":memory:"`, a file or a Postgres URL, and create or migrate the tables."""
        return cls(open_database(conn_string, _keyring(key)), serde)

    @classmethod
    def from_database(
        cls,
        database: str | BaseDatabaseWrapper,
        serde: SerializerProtocol | None = None,
        *,
        key: Keys = None,
    ) -> Self:
        """Use the database of a Django alias or connection, but never its transaction."""
        return cls(borrow_database(database, _keyring(key)), serde)

    def close(self) -> None:
        """Finish what is queued, and close the connections that this saver opened."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    # Reading

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._call(self._read, Reader.checkpoint, Place.of(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._run(self._read, Reader.checkpoint, Place.of(config))

    async def _aget_row(self, row: CheckpointRow) -> CheckpointTuple | None:
        """`aget_tuple`, for the newest checkpoint if its row has been read ahead."""
        if not any(row.blob_ids.values()):
            return await with_keys(partial(self._read, Reader.checkpoint_in, row))
        try:
            return await self._run(self._read, Reader.checkpoint_in, row)
        except BlobGone:
            newest = row.place._replace(checkpoint_id="")
            return await self._run(self._read, Reader.checkpoint, newest)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        wanted = _selection(config, filter, before, limit)
        while wanted.limit > 0:
            page = self._call(self._read, Reader.page, wanted)
            wanted = wanted.rest_after(page)
            yield from page

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        wanted = _selection(config, filter, before, limit)
        while wanted.limit > 0:
            page = await self._run(self._read, Reader.page, wanted)
            wanted = wanted.rest_after(page)
            for found in page:
                yield found

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        if not channels:
            return {}
        return self._call(self._read, Reader.delta_history, Place.of(config), channels)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        if not channels:
            return {}
        return await self._run(self._read, Reader.delta_history, Place.of(config), channels)

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return self._call(self._transcript, Place.of(config), ref)

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return await self._run(self._transcript, Place.of(config), ref)

    def get_stats(self) -> Stats:
        """Counts and stored bytes, over every thread."""
        return self._call(stats, self._database.alias)

    # Writing

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._save(self._of_checkpoint(Put(config, checkpoint, metadata, new_versions)))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._aput(Put(config, checkpoint, metadata, new_versions))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self._save(self._of_writes(PutWrites(config, writes, task_id, task_path)))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._aput_writes(PutWrites(config, writes, task_id, task_path))

    def _of_checkpoint(self, put: Put) -> Save:
        """A `Save` that is not queued yet. Its `result` is the new checkpoint's config already."""
        return Save(self._codec(), self._database.recent).of_checkpoint(put)

    def _of_writes(self, put: PutWrites) -> Save:
        return Save(self._codec(), self._database.recent).of_writes(put)

    def _save(self, save: Save) -> Any:
        return self._open().writer.write_sync(save)

    async def _aput(self, put: Put) -> RunnableConfig:
        return await self._open().writer.write(self._of_checkpoint(put))

    async def _aput_writes(self, put: PutWrites) -> None:
        await self._open().writer.write(self._of_writes(put))

    def get_next_version(self, current: str | int | None, channel: None) -> str:
        """In the official savers' form, so that an imported thread's versions still compare."""
        number = int(str(current or 0).partition(".")[0])
        return f"{number + 1:032}.{random.getrandbits(24):06x}"

    # Copying and deleting

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._call(self._copy, source_thread_id, target_thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._run(self._copy, source_thread_id, target_thread_id)

    def delete_thread(self, thread_id: str) -> None:
        self._call(self._prune, [thread_id], "delete")

    async def adelete_thread(self, thread_id: str) -> None:
        await self._run(self._prune, [thread_id], "delete")

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._call(self._delete, deletion.delete_for_runs, self.serde, _ids(run_ids, str))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._run(self._delete, deletion.delete_for_runs, self.serde, _ids(run_ids, str))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self._call(self._prune, thread_ids, strategy)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._run(self._prune, thread_ids, strategy)

    def delete_checkpoint(
        self, thread_id: str, checkpoint_id: str, checkpoint_ns: str = ""
    ) -> bool:
        """Delete one checkpoint and its writes. False if there was none."""
        place = Place(thread_key(thread_id), checkpoint_ns, str(checkpoint_id))
        return self._call(self._delete, deletion.delete_checkpoint, self.serde, place)

    # Reaching the database

    def _open(self) -> Database:
        if self._database.is_closed:
            raise RuntimeError("This DjangoSaver is closed.")
        return self._database

    def _codec(self) -> Codec:
        return Codec(self.serde, self._open().alias)

    def _call(self, work: Callable[..., T], *args: Any) -> T:
        return self._open().bridge.call(work, *args)

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        return await self._open().bridge.run(work, *args)

    def _read(self, method: Callable[..., Any], *args: Any) -> Any:
        codec = self._codec()
        # A graph reads before it writes, and the writer cannot wait for a key.
        codec.keyring.prefetch(codec.customer)
        reader = Reader(self._database.alias, codec, self._database.recent)
        return retry_if_deleted(method, reader, *args)

    def _transcript(self, place: Place, pointer: Any) -> Any:
        return transcripts.read(self._database.alias, self._codec(), place, pointer)

    def _copy(self, source: str, target: str) -> None:
        with atomic(self._database.alias):
            copies.copy_thread(self._database.alias, thread_key(source), thread_key(target))

    def _prune(self, thread_ids: Sequence[str], strategy: str) -> None:
        keys = _ids(thread_ids, thread_key)
        if strategy == "delete":
            self._delete(deletion.delete_threads, keys)
        elif strategy == "keep_latest":
            self._delete(deletion.keep_latest, self.serde, keys)
        else:
            raise ValueError(f'The strategy is "keep_latest" or "delete", not {strategy!r}.')

    def _delete(self, work: Callable[..., T], *args: Any) -> T:
        with atomic(self._database.alias):
            result = work(self._database.alias, *args)
        erase_old_pages(self._database.alias)
        return result


def project_saver() -> DjangoSaver:
    """On the project's database, with the project's serializer."""
    return DjangoSaver(serde=project_serde())


def _keyring(key: Keys) -> Keyring | None:
    if key is None:
        return None
    if not (secrets := [parse_key(x) for x in ([key] if isinstance(key, str | bytes) else key)]):
        raise ValueError("`key` is an empty list.")
    return Keyring(secrets[0], secrets[1:])


def _ids(ids: Sequence[str], key: Callable[[Any], str]) -> list[str]:
    if isinstance(ids, str):
        raise TypeError(f"Expected a list of ids, not the string {ids!r}.")
    return [key(each) for each in ids]


def _selection(
    config: RunnableConfig | None,
    filter: dict[str, Any] | None,
    before: RunnableConfig | None,
    limit: int | None,
) -> Selection:
    configurable = (config or {}).get("configurable") or {}
    before_id = ((before or {}).get("configurable") or {}).get("checkpoint_id")
    return Selection(
        place=Place.of(config) if config else None,
        in_any_namespace=configurable.get("checkpoint_ns") is None,
        metadata=filter,
        before=column_text(str(before_id or "")),
        limit=sys.maxsize if limit is None else limit,
    )
