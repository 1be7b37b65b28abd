"""Reading a database of LangGraph's official SQLite or Postgres saver, and copying its threads."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import ormsgpack
import psycopg
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from psycopg.rows import dict_row, tuple_row

from agentseek.core.config.file import Serde
from agentseek.core.db.urls import database_settings
from agentseek.core.db.writer import Fence, Operation, Writer
from agentseek.core.secrets import split_credentials
from checkpoints.codec import Codec
from checkpoints.operations import Put, PutWrites, Save
from checkpoints.recent import Recent
from checkpoints.serde import serde_for
from checkpoints.tables import Place

# Queued operations hold their values whole, so a long thread waits for its commits this often.
_CHECKPOINTS_PER_COMMIT = 25


class SourceError(Exception):
    """The source cannot be read. The message says why, and holds no password."""


class _Dialect(NamedTuple):
    mark: str
    writes_table: str
    value_column: str
    payloads: dict[str, str]


_SQLITE = _Dialect(
    "?",
    "writes",
    "value",
    {"checkpoints": "length(checkpoint) + length(metadata)", "writes": "length(value)"},
)
_POSTGRES = _Dialect(
    "%s",
    "checkpoint_writes",
    "blob",
    {
        "checkpoints": "octet_length(checkpoint::text) + octet_length(metadata::text)",
        "checkpoint_blobs": "length(blob)",
        "checkpoint_writes": "length(blob)",
    },
)


class OfficialDatabase:
    """The official saver reads the checkpoints, since it knows their older formats."""

    def __init__(self, saver: BaseCheckpointSaver[str], connection: Any, dialect: _Dialect) -> None:
        self._saver, self._connection, self._dialect = saver, connection, dialect
        columns = self._cursor(f"SELECT * FROM {dialect.writes_table} LIMIT 0").description
        self._task_path = "task_path" if any(x[0] == "task_path" for x in columns) else "''"

    def thread_ids(self) -> list[str]:
        return [x for (x,) in self._cursor("SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1")]

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Reads inside the block see one moment, though the source may be in use."""
        self._connection.rollback()
        if self._dialect is _SQLITE:
            self._connection.execute("BEGIN")
        try:
            yield
        finally:
            self._connection.rollback()

    def places(self, thread_id: str) -> list[Place]:
        """The thread's checkpoints, oldest first."""
        sql = "SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?"
        return sorted(map(Place._make, self._cursor(sql, thread_id)), key=lambda x: x.checkpoint_id)

    def stored_bytes(self, thread_id: str) -> int:
        total = 0
        for table, size in self._dialect.payloads.items():
            sql = f"SELECT coalesce(sum({size}), 0) FROM {table} WHERE thread_id = ?"
            total += self._cursor(sql, thread_id).fetchone()[0]
        return total

    def read(self, place: Place) -> CheckpointTuple:
        if (found := self._saver.get_tuple(place.config())) is None:
            raise SourceError(f"Checkpoint {place.checkpoint_id} was deleted meanwhile.")
        return found

    def copy(self, places: list[Place], thread_id: str, writer: Writer) -> None:
        """Save these checkpoints under another thread id. Doing it again does no harm."""
        codec, recent, fence = Codec(self._saver.serde, writer.bridge.alias), Recent(), _Together()
        try:
            for count, place in enumerate(places, 1):
                for operation in self._operations(place, thread_id, codec, recent):
                    writer.post(operation.behind(fence))
                if count % _CHECKPOINTS_PER_COMMIT == 0:
                    writer.write_sync(Operation().behind(fence))
        finally:
            writer.write_sync(Operation().behind(fence))

    def _operations(
        self, place: Place, thread_id: str, codec: Codec, recent: Recent
    ) -> Iterator[Operation]:
        found, target = self.read(place), place._replace(thread_id=thread_id)
        parent_id = Place.of(found.parent_config).checkpoint_id if found.parent_config else ""
        parent: RunnableConfig = target._replace(checkpoint_id=parent_id).config()
        metadata: Any = split_credentials(found.metadata)[0]
        if "thread_id" in metadata:
            metadata["thread_id"] = thread_id
        versions = found.checkpoint["channel_versions"]
        yield Save(codec, recent).of_checkpoint(Put(parent, found.checkpoint, metadata, versions))
        # A saver's own answer leaves out each write's path and position, which order the writes.
        sql = f"""
            SELECT task_id, {self._task_path}, idx, channel, type, {self._dialect.value_column}
            FROM {self._dialect.writes_table}
            WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"""
        for task_id, path, idx, channel, kind, data in self._cursor(sql, *place).fetchall():
            write = channel, codec.serde.loads_typed((kind, data))
            put = PutWrites(target.config(), [write], task_id, path)
            yield Save(codec, recent).of_writes(put, idx)

    def _cursor(self, sql: str, *parameters: str) -> Any:
        options = {"row_factory": tuple_row} if self._dialect is _POSTGRES else {}
        cursor = self._connection.cursor(**options)
        return cursor.execute(sql.replace("?", self._dialect.mark), parameters)


class _Decrypting(SerializerProtocol):
    """Reads what `EncryptedSerializer.from_pycryptodome_aes` wrote. It encrypts nothing."""

    def __init__(self, serde: SerializerProtocol, keys: Sequence[bytes]) -> None:
        self._serde, self._keys = serde, keys

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, _, cipher = data[0].partition("+")
        return self._serde.loads_typed((kind, self._decrypted(*data)) if cipher else data)

    def _decrypted(self, kind: str, data: bytes) -> bytes:
        if not kind.endswith("+aes"):
            raise SourceError(f"It is encrypted as {kind}, and only LangGraph's AES can be read.")
        for key in self._keys:
            with suppress(ValueError):
                cipher = EncryptedSerializer.from_pycryptodome_aes(key=key).cipher
                return cipher.decrypt("aes", bytes(data))
        raise SourceError(
            f"It is encrypted as {kind}, and neither LANGGRAPH_AES_KEY nor any of"
            " LANGGRAPH_AES_FALLBACK_KEYS opens it."
        )


class _Together(Fence):
    """A fence that is never lost. It tells of the first failure, and stops later operations."""

    @classmethod
    def still_held(cls, fences: list[Self]) -> list[Self]:
        return fences


@contextmanager
def open_official(
    source: str, config: Serde, keys: Sequence[bytes] = ()
) -> Iterator[OfficialDatabase]:
    """A SQLite file or a Postgres URL, on a connection that cannot write.

    `keys` are tried on the values that an `EncryptedSerializer` wrote.
    """
    try:
        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.checkpoint.sqlite import SqliteSaver
    except ImportError:
        advice = "pip install '/path/to/agentseek[import]'"
        raise SourceError(f"Importing needs the official savers: {advice}") from None
    # Objects stay serialised, so one whose class cannot be imported here is still copied exactly.
    serde = _Decrypting(serde_for(config, __unpack_ext_hook__=ormsgpack.Ext), keys)
    where = database_settings(source, Path.cwd()) if "://" in source else {"NAME": source}
    connection: Any
    with ExitStack() as stack:
        try:
            if "postgresql" in where.get("ENGINE", ""):
                connection = stack.enter_context(closing(_connect(where)))
                postgres = PostgresSaver(connection, serde=serde)
                opened = OfficialDatabase(postgres, connection, _POSTGRES)
            else:
                uri = f"{Path(where['NAME']).resolve().as_uri()}?mode=ro"
                connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
                connection.set_authorizer(_skip_pragmas)
                saver = SqliteSaver(connection, serde=serde)
                opened = OfficialDatabase(saver, connection, _SQLITE)
                # Here `setup` changes nothing, but it notes which columns there are.
                saver.setup()
        except (sqlite3.Error, psycopg.Error) as error:
            cause = str(error).splitlines()[0]
            raise SourceError(f"Cannot read the source as an official saver's: {cause}") from None
        yield opened


def _skip_pragmas(action: int, *_: str | None) -> int:
    """The saver switches its file to WAL mode, which a read-only connection may not do."""
    return sqlite3.SQLITE_IGNORE if action == sqlite3.SQLITE_PRAGMA else sqlite3.SQLITE_OK


def _connect(where: dict[str, Any]) -> psycopg.Connection[Any]:
    names = {"dbname": "NAME", **{x: x.upper() for x in ("user", "password", "host", "port")}}
    given = {name: where[key] for name, key in names.items() if where.get(key)}
    connection = psycopg.connect(
        **given | where["OPTIONS"], prepare_threshold=None, row_factory=dict_row
    )
    connection.read_only = True
    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    return connection
