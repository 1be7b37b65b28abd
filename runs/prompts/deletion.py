"""Deleting pages, so that the rest still open and nothing stays that only the deleted ones held.

All of this is synchronous. A thread's pages go with its runs, and need none of it.
"""

import logging
from collections.abc import Collection
from uuid import UUID

from django.db.models import Max, Min, Q, QuerySet

from agentseek.core.config.options import options
from agentseek.core.db import dialects
from agentseek.core.db.bridge import atomic, db
from agentseek.core.db.sealed_fields import update_row
from agentseek.core.db.sweeps import paced
from agentseek.core.encryption.errors import CannotOpen, ContextNeeded
from agentseek.core.encryption.waiting import KeyNotLoaded
from runs.prompts.models import PromptPage, cutoff, lifetime
from runs.prompts.pages import Contents, Piece, Pieces
from runs.prompts.volumes import new_volume_id
from threads.models import Thread

logger = logging.getLogger("agentseek.sweeper")

_PAGES_A_LOOK = 200
_SELDOM_SECONDS = 600
# A key is not to be had, or a piece is missing, as while a large thread is being deleted.
_UNREADABLE = (CannotOpen, ContextNeeded, KeyError)


def delete_for_runs(run_ids: Collection[UUID]) -> None:
    """With the runs' threads locked."""
    doomed = Q(run_id__in=run_ids)
    volumes = PromptPage.objects.filter(doomed).values_list("thread_id", "volume").distinct()
    for thread_id, volume in list(volumes):
        pages = PromptPage.objects.filter(thread_id=thread_id, volume=volume)
        try:
            _delete(pages, doomed)
        except KeyNotLoaded:
            raise
        except _UNREADABLE:
            # Nobody can tell what the later pages need, and the runs' text must go.
            first = pages.aggregate(first=Min("number", filter=doomed))["first"]
            pages.filter(number__gte=first).delete()


def sweep_seconds() -> float:
    """A sweep rewrites a part of each volume that it shortens, so it had better be seldom."""
    wanted = lifetime().total_seconds() / 10 or _SELDOM_SECONDS
    return min(max(wanted, options().tick_seconds), _SELDOM_SECONDS)


async def sweep() -> None:
    unreadable: set[int] = set()
    has_deleted = False
    while await db(expire, unreadable):
        has_deleted = True
    if has_deleted:
        await db(dialects.erase_old_pages, options().database)


def expire(unreadable: set[int]) -> bool:
    """Shorten some volumes, and say if there were any. It adds to and skips `unreadable`."""
    doomed = Q(created_at__lte=cutoff())
    due = PromptPage.objects.filter(doomed).exclude(volume__in=unreadable).order_by("created_at")
    volumes = dict.fromkeys(due.values_list("thread_id", "volume")[:_PAGES_A_LOOK])
    for thread_id, volume in paced(volumes):
        try:
            with atomic():
                Thread.objects.filter(pk=thread_id).lock()
                _delete(PromptPage.objects.filter(thread_id=thread_id, volume=volume), doomed)
        except KeyNotLoaded:
            raise
        except _UNREADABLE as error:
            # The key may come back. If not, the volume goes once all of it has expired.
            logger.warning("The expired calls of thread %s are kept: %s", thread_id, error)
            unreadable.add(volume)
    return bool(volumes)


def _delete(volume: QuerySet[PromptPage], doomed: Q) -> None:
    ends = volume.aggregate(first=Min("number", filter=doomed), last=Max("number", filter=~doomed))
    if ends["first"] is None:
        return
    if builds_on_them := ends["last"] is not None and ends["last"] > ends["first"]:
        _make_independent(volume, set(volume.filter(doomed).values_list("number", flat=True)))
    volume.filter(doomed).delete()
    if builds_on_them:
        # Writers know a volume by its id and its last page, and must not rely on this one now.
        volume.update(volume=new_volume_id())


def _make_independent(volume: QuerySet[PromptPage], doomed: set[int]) -> None:
    """Move each piece that is still needed to the first page that needs it and stays."""
    pages = [(page, Contents.of(bytes(page.data))) for page in volume.order_by("number")]
    pieces = Pieces(contents for _, contents in pages)
    kept: set[bytes] = set()
    seen: set[bytes] = set()
    for page, contents in pages:
        if page.number in doomed:
            continue
        own: list[Piece] = []
        needed = (digest for entry in contents.entries for digest in pieces.needed_by(entry, seen))
        for piece in (pieces.stored[digest] for digest in needed if digest not in kept):
            if piece.base and piece.base not in kept:
                piece = piece._replace(data=pieces.whole(piece.digest), base=b"")
            kept.add(piece.digest)
            own.append(piece)
        if set(own) != set(contents.pieces):
            update_row(page, data=Contents(contents.entries, own).packed())
