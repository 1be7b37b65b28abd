"""Webhook calls as rows: recorded with the end of their run, then claimed, tried and purged."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID

import httpx
from django.db.models import Exists, OuterRef, Q

from agentseek.core import clock
from agentseek.core.auth.access import Caller
from agentseek.core.config.project import project
from agentseek.core.db.bridge import bridge, db, on_commit
from agentseek.core.db.packing import pack
from agentseek.core.db.sealed_fields import seal_like
from agentseek.core.db.sweeps import delete_some
from agentseek.core.encoding import column_text, dumps
from agentseek.core.errors import Invalid
from runs.ending import Ending
from runs.models import Run
from runs.streaming.hub import Topic, hub
from runs.webhooks.models import Delivery, DeliveryStatus
from runs.webhooks.payload import body_of, payload_of
from runs.webhooks.policy import parse_url
from runs.webhooks.sender import TIMEOUT_SECONDS, Sender

_AT_ONCE, _AT_ONCE_PER_RECEIVER = 100, 8
CLAIM = timedelta(seconds=2 * TIMEOUT_SECONDS)
_KEPT = timedelta(days=7)
_WORTH_RETRYING = (408, 425, 429)


def record_webhooks(endings: Iterable[Ending], now: datetime) -> None:
    for ending in endings:
        if ending.run.spec.webhook and not project().http.disable_webhooks:
            _record(ending, now)


def _record(ending: Ending, now: datetime) -> None:
    run = ending.run
    url = parse_url(run.spec.webhook or "")
    secrets: dict[str, Any] = {"url": run.spec.webhook}
    if url.is_relative_url:
        secrets["caller"] = run.caller.stored()
    receiver = url.netloc.decode("ascii") or "http.app"
    delivery = new_delivery(ending, payload_of(ending, now), now, receiver)
    delivery.secrets = secrets
    delivery.save(force_insert=True)
    on_commit(partial(hub().emit, Topic.WEBHOOK_DUE))


def new_delivery(ending: Ending, payload: dict[str, Any], now: datetime, receiver: str) -> Delivery:
    """Unsaved, and due at once."""
    run = ending.run
    user = None if ending.lacks_key else run.caller.user
    delivery = Delivery(
        run_id=run.pk,
        thread_id=run.thread_id,
        is_stateless=run.spec.temporary,
        user_id=column_text(user.identity) if user else "",
        receiver=receiver,
        payload=pack(dumps(payload)),
        next_attempt_at=now,
        created_at=now,
    )
    seal_like(delivery, run)
    return delivery


def claim(in_hand: Collection[Delivery]) -> list[Delivery]:
    """Take the deliveries that are due. No receiver gets all the places, however slow it is."""
    load = Counter(delivery.receiver for delivery in in_hand)
    due = Delivery.objects.webhooks().due().exclude(pk__in=[delivery.pk for delivery in in_hand])
    chosen: list[UUID] = []
    # One receiver's backlog may fill a page, so look again behind it.
    while room := _AT_ONCE - len(in_hand) - len(chosen):
        full = [receiver for receiver, count in load.items() if count >= _AT_ONCE_PER_RECEIVER]
        rest = due.exclude(receiver__in=full).exclude(pk__in=chosen)
        page = list(rest.values_list("pk", "receiver")[:room])
        for key, receiver in page:
            load[receiver] += 1
            if load[receiver] <= _AT_ONCE_PER_RECEIVER:
                chosen.append(key)
        if len(page) < room:
            break
    return Delivery.objects.filter(pk__in=chosen).claim(CLAIM) if chosen else []


async def deliver(sender: Sender, delivery: Delivery) -> None:
    async def post(body: bytes) -> int:
        caller = Caller.restore(delivery.secrets.get("caller", {}))
        return await sender.post(delivery.secrets["url"], body, str(delivery.pk), caller)

    await attempt(delivery, post)


async def attempt(delivery: Delivery, post: Callable[[bytes], Awaitable[int]]) -> None:
    """Make the attempt that was claimed, and record how it went."""
    try:
        code = await post(body_of(delivery.payload or b""))
    except asyncio.CancelledError:
        # The process is stopping. Its successor need not wait for the claim to run out.
        bridge().submit(delivery.renew, timedelta(0))
        raise
    except Invalid as refusal:
        await db(delivery.fail, str(refusal), may_pass=False)
    except Exception as error:
        await db(delivery.fail, _describe(error))
    else:
        if httpx.codes.is_success(code):
            await db(delivery.succeed)
        else:
            may_pass = code >= 500 or code in _WORTH_RETRYING
            await db(delivery.fail, f"The receiver answered {code}.", may_pass)


def purge(limit: int) -> int:
    """Delete old deliveries, and failed ones that still hold the text of a deleted run."""
    is_old = Q(finished_at__lt=clock.now() - _KEPT)
    is_orphan = Q(~Exists(Run.objects.filter(pk=OuterRef("run_id"))), is_stateless=False)
    doomed = Delivery.objects.filter(
        Q(is_old, status=DeliveryStatus.DELIVERED)
        | Q(is_old | is_orphan, status=DeliveryStatus.FAILED)
    )
    return delete_some(doomed, limit)


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return "The receiver did not answer in time."
    # Any other message may quote the request, or the receiver's echo of it.
    is_harmless = isinstance(error, httpx.ConnectError | OSError)
    return f"{type(error).__name__}: {error}" if is_harmless else type(error).__name__
