"""Signals as rows of the outbox: one for each receiver, so that each is tried again on its own."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from datetime import datetime, timedelta
from functools import partial

from asgiref.sync import async_to_sync, iscoroutinefunction
from django.db.models import Max, Q

from agentseek.core import clock
from agentseek.core.compat.django import Receiver, receivers_of
from agentseek.core.config.options import options
from agentseek.core.db.bridge import bridge, on_commit
from agentseek.core.db.thread_pools import NodeThreads
from runs.ending import Ending
from runs.models import Run
from runs.signals import run_ended, run_paused
from runs.streaming.hub import Topic, hub
from runs.webhooks.models import Delivery, DeliveryStatus, SignalName

logger = logging.getLogger("agentseek.signals")

_SIGNALS = {SignalName.RUN_PAUSED.value: run_paused, SignalName.RUN_ENDED.value: run_ended}
# How long a process that lacks a receiver leaves its signal to the processes that may have it.
_UNCLAIMED = timedelta(minutes=5)
_MOMENT = timedelta(microseconds=1)

# One operating-system thread, so that a receiver needs no locks.
_sender = NodeThreads(1, thread_name_prefix="agentseek-signals")


def record_signals(endings: Sequence[Ending], now: datetime) -> None:
    deliveries = [
        Delivery(
            run_id=ending.run.pk,
            thread_id=ending.run.thread_id,
            is_stateless=ending.run.spec.temporary,
            signal=signal,
            receiver=name,
            next_attempt_at=clock.now(),
        )
        for ending in sorted(endings, key=lambda ending: ending.run.created_at)
        for signal in [SignalName.RUN_PAUSED if ending.has_paused else SignalName.RUN_ENDED]
        for name in _connected(signal)
    ]
    if not deliveries:
        return
    # `created_at` orders a thread's signals, also if the clock has been set back.
    waiting = Delivery.objects.pending_signals().filter(
        thread_id__in={delivery.thread_id for delivery in deliveries}
    )
    latest = max(now, waiting.aggregate(latest=Max("created_at"))["latest"] or now)
    for number, delivery in enumerate(deliveries, 1):
        delivery.created_at = latest + number * _MOMENT
    Delivery.objects.bulk_create(deliveries)
    on_commit(partial(hub().emit, Topic.SIGNAL_DUE))


def claim(in_hand: Collection[Delivery]) -> list[Delivery]:
    """One signal at a time, so that a slow or fatal call costs no other its turn or an attempt."""
    if in_hand:
        return []
    is_ours = Q(next_attempt_at__lt=clock.now() - _UNCLAIMED)
    for signal in _SIGNALS:
        is_ours |= Q(signal=signal, receiver__in=list(_connected(signal)))
    due = Delivery.objects.next_signals().due().filter(is_ours)
    # Several, since other processes reach for the same first one.
    for key in due.values_list("pk", flat=True)[:8]:
        if won := Delivery.objects.filter(pk=key).claim(_claim_length()):
            return won
    return []


async def deliver(delivery: Delivery) -> None:
    """Make the attempt that was claimed. A receiver may take any time, so its claim is renewed."""
    sending = asyncio.wrap_future(_sender.submit(_send, delivery))
    while not sending.done():
        await asyncio.wait([sending], timeout=options().lease_seconds / 3)
        if not sending.done():
            # Not awaited: if an outage ended this task, the next signal would queue behind it.
            bridge().submit(delivery.renew, _claim_length())
    await sending


def deliver_all_due() -> Future[None]:
    """For a process with no periodic tasks, such as a project's tests."""

    def send_each() -> None:
        while any(map(_connected, _SIGNALS)) and (won := claim([])):
            _send(*won)

    return _sender.submit(send_each)


def _send(delivery: Delivery) -> None:
    """The outcome is recorded here, so a call that outlasts the server's stop is not repeated."""
    receivers = _connected(delivery.signal).get(delivery.receiver)
    if not receivers:
        delivery.fail("No receiver of this name is connected.")
        return
    if delivery.is_last_attempt:
        # Beforehand, or a receiver that kills its process would be tried for ever.
        delivery.finish(DeliveryStatus.FAILED, "The last attempt has not returned.")
    run = Run.objects.select_related("thread").filter(pk=delivery.run_id).first()
    if run is None:
        delivery.fail("The run has been deleted.", may_pass=False)
        return
    problem = None
    for receiver in receivers:
        call = async_to_sync(receiver) if iscoroutinefunction(receiver) else receiver
        try:
            call(signal=_SIGNALS[delivery.signal], sender=Run, run=run)
        # Also `sys.exit()`, which would otherwise stop the server's event loop.
        except BaseException as error:
            logger.exception("%s raised for run %s", delivery.receiver, run.pk)
            # The message may quote the run's data, and this column is not encrypted.
            problem = f"The receiver raised {type(error).__name__}."
    if problem:
        delivery.fail(problem)
    else:
        delivery.succeed()


def _connected(signal: str) -> dict[str, list[Receiver]]:
    """The receivers, by the name that every process knows. A module's lambdas share a name."""
    found: dict[str, list[Receiver]] = {}
    for receiver in receivers_of(_SIGNALS[signal], Run):
        function = receiver.func if isinstance(receiver, partial) else receiver
        named = function if hasattr(function, "__qualname__") else type(function)
        found.setdefault(f"{named.__module__}.{named.__qualname__}", []).append(receiver)
    return found


def _claim_length() -> timedelta:
    return timedelta(seconds=options().lease_seconds)
