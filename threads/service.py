"""What a caller can do with threads. Each function asks the auth handlers first."""

import json
import re
from typing import Any
from uuid import UUID, uuid4

from django.db.models import Q
from langchain_core.runnables import RunnableConfig
from langgraph.types import StateUpdate as GraphUpdate

from agentseek.core.auth.access import Caller
from agentseek.core.auth.refusals import rechecking
from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic, db
from agentseek.core.db.packing import pack, unpack
from agentseek.core.db.sealed_fields import seal_like
from agentseek.core.encoding import describe_error, dumps
from agentseek.core.encryption.errors import CannotOpen
from agentseek.core.errors import Conflict
from agentseek.core.http.responses import ordering
from agentseek.core.http.schemas import stamped_metadata, validated
from checkpoints import sizes
from checkpoints.copies import copy_thread
from threads.edits import edit_state
from threads.models import Thread, ThreadQuerySet, ThreadStatus, default_ttl, thread_copied
from threads.schemas import (
    SeedUpdate,
    StateUpdate,
    ThreadCreate,
    ThreadFilter,
    ThreadPatch,
    ThreadSearch,
    Ttl,
    as_command,
)
from threads.state import refresh_summary


async def permitted(caller: Caller, verb: str, thread_id: UUID | None, **value: Any) -> Q:
    """The filter that a thread must pass for this action on it."""
    return await caller.authorize("threads", verb, {"thread_id": thread_id, **value})


async def get(caller: Caller, thread_id: UUID, with_values: bool = False) -> Thread:
    threads = Thread.objects.kept().filter(await permitted(caller, "read", thread_id))
    return await db((threads if with_values else threads.light()).find, thread_id)


async def draft(
    caller: Caller, thread_id: UUID, body: ThreadPatch, if_exists: str = "raise"
) -> tuple[Thread, Q]:
    """An unsaved thread that the caller may create, and the handler's filter."""
    value = {"thread_id": thread_id, "metadata": dict(body.metadata), "if_exists": if_exists}
    value |= {"ttl": body.ttl.model_dump()} if body.ttl else {}
    allowed = await caller.authorize("threads", "create", value)
    return Thread.new(thread_id, stamped_metadata(value), caller, _ttl_in("create", value)), allowed


async def create(caller: Caller, body: ThreadCreate) -> Thread:
    call_id = None
    if (call := caller.call) and call.key:
        call_id = await db(call.id_of_what_it_makes, caller.tenant, caller.customer)
    thread, allowed = await draft(
        caller, body.thread_id or call_id or uuid4(), body, body.if_exists
    )
    thread.made_by_call = call_id
    if await db(Thread.objects.add, thread):
        return await _seed(caller, thread, body) if body.supersteps else thread
    # A run that is retried finds the thread that it had made.
    own = Thread.objects.filter(pk=thread.pk, made_by_call=call_id)
    if body.if_exists == "do_nothing" or (call_id and await db(own.exists)):
        allowed &= await permitted(caller, "read", thread.pk)
        if found := await db(Thread.objects.kept().filter(allowed, pk=thread.pk).first):
            return found
    raise Conflict(f"Thread {thread.pk} already exists.")


async def update(caller: Caller, thread_id: UUID, body: ThreadPatch) -> Thread:
    value = {"thread_id": thread_id, "metadata": dict(body.metadata)}
    value |= (asked := body.model_dump(include={"ttl"} & body.model_fields_set))
    allowed = await caller.authorize("threads", "update", value)
    ttl = (_ttl_in("update", value) or default_ttl()) if "ttl" in value else None
    if asked and ttl and ttl[0] is not None:
        # A time to live is a deletion that comes later.
        allowed &= await permitted(caller, "delete", thread_id)
    threads = Thread.objects.kept().filter(allowed)
    return await db(threads.patch, thread_id, stamped_metadata(value), ttl)


async def update_state(
    caller: Caller, thread_id: UUID, body: StateUpdate, revision: int | None = None
) -> RunnableConfig:
    await _check_editable(caller, thread_id)
    chosen = {"checkpoint_id": body.checkpoint.checkpoint_id or body.checkpoint_id}
    updates = [[GraphUpdate(body.values, body.as_node)]]
    checkpoint = body.checkpoint.model_copy(update=chosen)
    return await edit_state(caller, thread_id, updates, checkpoint, revision)


async def search(caller: Caller, query: ThreadSearch) -> ThreadQuerySet:
    """The threads that match, in order, with the columns that `as_found` needs."""
    found = await _matching(caller, query, query.limit, query.offset)
    found = found.for_json(query.select, also=_roots(query.extract))
    return found.order_by(*ordering(query.sort_by, query.sort_order))


def as_found(query: ThreadSearch, thread: Thread) -> dict[str, Any]:
    try:
        extracted = {"extracted": _extract(thread, query.extract)} if query.extract else {}
        return thread.as_json(query.select) | extracted
    except CannotOpen as error:
        # An unreadable thread must neither hide the others, nor pass for an empty one.
        known = thread.as_json(("thread_id", "created_at", "updated_at"))
        return known | {"status": ThreadStatus.ERROR, "error": describe_error(error)}


async def count(caller: Caller, query: ThreadFilter) -> int:
    return await db((await _matching(caller, query, 0, 0)).count)


async def copy(caller: Caller, thread_id: UUID) -> Thread:
    source = await get(caller, thread_id)
    ttl = None
    if source.ttl_minutes is not None:
        ttl = Ttl.model_validate({"ttl": source.ttl_minutes, "strategy": source.ttl_strategy})
    made, _ = await draft(caller, uuid4(), ThreadPatch(metadata=source.metadata, ttl=ttl))
    was_busy = await db(_copy, thread_id, made)
    if was_busy:
        await refresh_summary(caller, made.pk)
    return await db(Thread.objects.find, made.pk)


async def storage(caller: Caller, thread_id: UUID) -> dict[str, Any]:
    await get(caller, thread_id)
    return {"thread_id": thread_id, **await db(sizes.storage, options().database, str(thread_id))}


def _ttl_in(action: str, value: dict[str, Any]) -> tuple[float, str] | None:
    """The time to live in an auth handler's `value`, as the handler left it."""
    with rechecking("threads", action):
        ttl = validated(ThreadPatch, {"ttl": value.get("ttl") or None}).ttl
    return ttl.pair() if ttl else None


async def _check_editable(caller: Caller, thread_id: UUID) -> None:
    allowed = await permitted(caller, "update", thread_id, metadata={})
    await db(Thread.objects.light().filter(allowed).find, thread_id)


def _copy(source_id: UUID, made: Thread) -> bool:
    """Returns whether the source was busy, in which case its summary is behind."""
    with atomic():
        source = Thread.objects.select_for_update(no_key=True).find(source_id)
        for name in ("config", "packed_values", "searchable_values", "interrupts", "error"):
            setattr(made, name, getattr(source, name))
        # The values may have come from a blob, and so not be compressed.
        made.packed_values = made.packed_values and pack(unpack(made.packed_values))
        made.status = made.resting_status = source.resting_status
        made.preview, made.copied_from = source.preview, source.pk
        made.has_paused, made.asks_nobody = source.has_paused, source.asks_nobody
        if made.made_by in ("", source.made_by):
            # An operator's copy is still its user's conversation, and goes when they are erased.
            made.made_by, made.tenant = source.made_by, source.tenant
        seal_like(made, source)
        made.set_baseline()
        made.save(force_insert=True)
        copy_thread(options().database, str(source_id), str(made.pk))
        thread_copied.send(Thread, original=source, copy=made)
    return source.status == ThreadStatus.BUSY


async def _seed(caller: Caller, thread: Thread, body: ThreadCreate) -> Thread:
    def as_update(one: SeedUpdate) -> GraphUpdate:
        values: Any = as_command(one.command.model_dump()) if one.command else one.values
        return GraphUpdate(values, one.as_node)

    try:
        await _check_editable(caller, thread.pk)
        updates = [[as_update(one) for one in step.updates] for step in body.supersteps]
        await edit_state(caller, thread.pk, updates)
    except Exception:
        await db(atomic()(Thread.objects.filter(pk=thread.pk).delete))
        raise
    return await db(Thread.objects.find, thread.pk)


async def _matching(caller: Caller, query: ThreadFilter, limit: int, offset: int) -> ThreadQuerySet:
    value = {name: getattr(query, name) for name in ThreadFilter.model_fields}
    value |= {"limit": limit, "offset": offset}
    found = Thread.objects.kept().filter(await caller.authorize("threads", "search", value))
    if metadata := stamped_metadata(value):
        found = found.filter(metadata__holds=metadata)
    if query.ids is not None:
        found = found.filter(pk__in=query.ids)
    if query.status:
        found = found.filter(status=query.status)
    return await db(found.holding_values, query.values) if query.values else found


def _extract(thread: Thread, paths: dict[str, str]) -> dict[str, Any]:
    whole = json.loads(dumps(thread.as_json(_roots(paths))))
    return {alias: _follow(whole, path) for alias, path in paths.items()}


def _roots(paths: dict[str, str]) -> set[str]:
    return {re.split(r"[.\[]", path)[0] for path in paths.values()}


def _follow(value: Any, path: str) -> Any:
    for index, key in re.findall(r"\[(-?\d+)\]|([^.\[\]]+)", path):
        if key and isinstance(value, dict):
            value = value.get(key)
        elif index and isinstance(value, list) and -len(value) <= int(index) < len(value):
            value = value[int(index)]
        else:
            return None
    return value
