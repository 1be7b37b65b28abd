"""Copying a thread inside the database."""

from django.db.models import BinaryField, Case, Q, TextField, Value, When
from django.db.models.functions import Concat, Substr

from agentseek.core.db.sql import copy_rows
from agentseek.core.encryption.project import keyring_at
from agentseek.core.encryption.sealing import key_id_of
from checkpoints import blobs, tables
from checkpoints.resealing import reseal_copy


def copy_thread(alias: str, source: str, target: str) -> None:
    """The copy's rows belong to no run, so deleting the original's runs leaves it alone."""
    both = tables.checkpoint_rows(alias).filter(thread_id__in=(source, target))
    first_byte = Substr("inline", 1, 1, output_field=BinaryField())
    starts = list(both.values_list("thread_id", first_byte).distinct())
    if any(thread_id == target for thread_id, _ in starts):
        raise ValueError(f"Thread {target!r} has checkpoints already. Delete it, or pick another.")
    new_thread, no_run = Value(target), Value("")
    # `checkpoints.questions` must still tell which interrupts and answers came from the same run.
    status_of_run = When(
        Q(idx__lt=0) & ~Q(run_id=""),
        then=Concat(Value("copy of "), "run_id", output_field=TextField()),
    )
    run_of_write = Case(status_of_run, default=no_run, output_field=TextField())

    blobs.lock_all(alias, source)
    # In this order, whatever a row refers to is copied too, though a run is adding to the source.
    copy_rows(
        tables.checkpoint_rows(alias).filter(thread_id=source), thread_id=new_thread, run_id=no_run
    )
    writes = tables.outline_writes(alias, source)
    kept = {write.id for write in tables.current_writes(writes)} | {
        x.id for x in writes if x.idx < 0
    }
    for ids in tables.chunks(sorted(kept)):
        some = tables.write_rows(alias).filter(pk__in=ids).order_by("pk")
        copy_rows(some, thread_id=new_thread, run_id=run_of_write)
    for rows in (tables.blob_rows(alias), tables.transcript_rows(alias)):
        copy_rows(rows.filter(thread_id=source), thread_id=new_thread)
    # Without its key this refuses a sealed thread, whose copy nobody could open.
    if keyring_at(alias).is_on or any(key_id_of(start) for _, start in starts):
        reseal_copy(alias, source, target)
