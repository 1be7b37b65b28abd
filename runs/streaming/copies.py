"""Events whose data is kept as a copy of the state (see `threads.state_copies`). All synchronous.

In the log, such an event has a NUL and the blob's id for its data. Notifications carry it whole.
"""

from collections.abc import Collection, Sequence
from functools import partial
from uuid import UUID

from django.db.models import BinaryField, Q
from django.db.models.functions import Substr

from agentseek.core.config.options import options
from agentseek.core.db.packing import as_packed, pack, unpack
from agentseek.core.db.sealed_fields import unless_unreadable, update_row
from checkpoints import blobs
from checkpoints.tables import blob_rows
from runs.models import Run
from runs.streaming.frames import SEPARATOR, Batch, Frame
from threads import state_copies
from threads.models import Thread
from threads.state_copies import Reference, key_of

_MARK = b"\0"


def short_text(text: bytes, copy: blobs.NewBlob) -> bytes:
    """The event's text for the log, once its data has been stored."""
    return b"%b%b%d" % (text[: -len(copy.value.data)], _MARK, copy.value.blob_id)


def whole(thread_id: UUID, batches: Sequence[Batch]) -> list[Batch]:
    """With each event's data put back. Raises BlobGone if the log has been deleted meanwhile."""
    frames = [batch.frames() for batch in batches]
    ids = {blob_id for some in frames for frame in some if (blob_id := _blob_of(frame))}
    copies = state_copies.load(thread_id, ids)

    def text_of(frame: Frame) -> bytes:
        blob_id = _blob_of(frame)
        return frame.text.rpartition(_MARK)[0] + copies[blob_id] if blob_id else frame.text

    return [
        batch._replace(data=as_packed(SEPARATOR.join(map(text_of, some))))
        for batch, some in zip(batches, frames, strict=True)
    ]


def trim(thread_ids: Collection[UUID]) -> None:
    """After logs have expired. A copy stays for as long as one that is needed is built on it."""
    for thread_id in _having_copies(thread_ids):
        blobs.trim(options().database, key_of(thread_id), partial(_used, thread_id))


def erase_unused(thread_ids: Collection[UUID]) -> None:
    """With the threads locked. Nothing is left that only a deleted log or an old state held."""
    alias = options().database
    for thread_id in _having_copies(thread_ids):
        if _in_summary(thread_id):
            # The summary's copy may belong to a run that is being withdrawn.
            thread = Thread.objects.only("packed_values", "config").get(pk=thread_id)
            with unless_unreadable():
                update_row(thread, packed_values=pack(unpack(thread.packed_values)))
        bases = blobs.lock_all(alias, key_of(thread_id))
        blobs.collect(alias, state_copies.codec(), key_of(thread_id), bases, _used(thread_id))


def _blob_of(frame: Frame) -> int:
    _, mark, blob_id = frame.text[-24:].rpartition(_MARK)
    return int(blob_id) if mark else 0


def _having_copies(thread_ids: Collection[UUID]) -> list[UUID]:
    by_key = {key_of(thread_id): thread_id for thread_id in thread_ids}
    rows = blob_rows(options().database).filter(thread_id__in=by_key)
    return [by_key[key] for key in sorted(rows.values_list("thread_id", flat=True).distinct())]


def _used(thread_id: UUID) -> set[int]:
    # In this order, so that a run that starts or ends meanwhile is not missed.
    rows = blob_rows(options().database).filter(thread_id=key_of(thread_id))
    runs_of = dict(rows.values_list("blob_id", "kind"))
    has_log = Q(ended_at=None) | Q(log_expires_at__isnull=False)
    runs = Run.objects.filter(has_log, thread_id=thread_id).values_list("pk", flat=True)
    with_log = {run_id.hex for run_id in runs}
    used = {blob_id for blob_id, run_id in runs_of.items() if run_id in with_log}
    return used | {blob_id} if (blob_id := _in_summary(thread_id)) else used


def _in_summary(thread_id: UUID) -> int:
    start = Substr("packed_values", 1, Reference.LENGTH, output_field=BinaryField())
    stored = Thread.objects.filter(pk=thread_id).values_list(start, flat=True).first()
    reference = Reference.read(stored)
    return reference.blob_id if reference else 0
