"""Sealing stored rows anew: with the newest key, or for the copy of their thread."""

from typing import Any

from django.db.models import QuerySet
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from agentseek.core.encryption.sealing import key_id_of
from checkpoints.codec import Codec
from checkpoints.metadata import split_readable
from checkpoints.tables import blob_rows, checkpoint_rows, transcript_rows, write_rows

_AT_ONCE = 100


def sealed_columns(alias: str) -> list[tuple[QuerySet[Any], tuple[str, ...]]]:
    return [
        (checkpoint_rows(alias), ("header", "inline")),
        (write_rows(alias), ("value",)),
        (blob_rows(alias), ("data",)),
        (transcript_rows(alias), ("value",)),
    ]


def resealed(alias: str, row: Any, columns: tuple[str, ...], source: str) -> dict[str, Any]:
    """New values for a row's columns, which are sealed for the thread `source` or not at all."""
    codec = Codec(JsonPlusSerializer(), alias)
    stored = {name: bytes(value) for name in columns if (value := getattr(row, name))}
    changes: dict[str, Any] = {}
    header = stored.get("header", b"")
    # A header that a serializer has encrypted is closed to us, so its metadata stays where it is.
    if codec.keyring.seals and header.startswith(b"\0"):
        changes["metadata"], secret = split_readable(row.metadata)
        parts = [*codec.unwrap(source, stored.pop("header")), codec.dump("metadata", secret)]
        # If there is an exact copy of the metadata already, that is the second part.
        changes["header"] = codec.wrap(row.thread_id, parts[:2])
    elif key_id_of(header) and not codec.keyring.seals:
        # Only a sealed header may hold just a part of the metadata.
        checkpoint, secret_part = codec.unwrap(source, stored.pop("header"))
        whole = codec.dump("metadata", row.metadata | codec.load(tuple(secret_part)))
        changes["header"] = codec.wrap(row.thread_id, [checkpoint, whole])
    return changes | {name: codec.reseal(x, source, row.thread_id) for name, x in stored.items()}


def reseal_copy(alias: str, source: str, target: str) -> None:
    """The target's rows were copied byte for byte, and so would open only for the source."""
    for table, columns in sealed_columns(alias):
        rows = table.filter(thread_id=target).order_by("pk")
        page = list(rows[:_AT_ONCE])
        while page:
            changed: set[str] = set()
            for row in page:
                for name, value in resealed(alias, row, columns, source).items():
                    setattr(row, name, value)
                    changed.add(name)
            if changed:
                table.bulk_update(page, sorted(changed))
            page = list(rows.filter(pk__gt=page[-1].pk)[:_AT_ONCE])
