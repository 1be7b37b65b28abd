"""The project's own webhook, which hears of all runs. Its calls have their own queue in the outbox.

A row holds neither the URL nor the secret. So no client's data can choose where a signed call goes,
and a call that is waiting follows a change of either.
"""

import logging
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from functools import partial

from agentseek.core import clock
from agentseek.core.auth.access import SERVER
from agentseek.core.config.file import Config
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db import sql
from agentseek.core.db.bridge import atomic, on_commit
from agentseek.core.errors import Invalid
from agentseek.core.http.loopback import Loopback
from runs.ending import Ending
from runs.streaming.hub import Topic, hub
from runs.webhooks import outbox
from runs.webhooks.models import Delivery, DeliveryStatus
from runs.webhooks.payload import payload_of
from runs.webhooks.policy import parse_url
from runs.webhooks.sender import Transport, fill_in
from runs.webhooks.signing import Signer

logger = logging.getLogger("agentseek.webhooks")

_KEY = "agentseek.webhook"
_AT_ONCE = 16
# A call that has waited this long for its turn is given up, if so many others are ahead of it.
_LONGEST_WAIT, _SPARED = timedelta(days=1), 1000


def record_project_webhook(endings: Sequence[Ending], now: datetime) -> None:
    webhook = project().agentseek.webhook
    if wanted := [ending for ending in endings if webhook and ending.kind in webhook.endings]:
        sql.insert_objects(options().database, [_delivery(ending, now) for ending in wanted])
        on_commit(partial(hub().emit, Topic.PROJECT_WEBHOOK_DUE))


def _delivery(ending: Ending, now: datetime) -> Delivery:
    payload = {"type": f"run.{ending.kind}", "timestamp": now} | payload_of(ending, now)
    delivery = outbox.new_delivery(ending, payload, now, _KEY)
    delivery.ending = ending.kind
    return delivery


def claim(in_hand: Collection[Delivery]) -> list[Delivery]:
    due = Delivery.objects.project_webhooks().due().exclude(pk__in=[x.pk for x in in_hand])
    chosen = list(due.values_list("pk", flat=True)[: _AT_ONCE - len(in_hand)])
    return Delivery.objects.filter(pk__in=chosen).claim(outbox.CLAIM) if chosen else []


class Endpoint:
    """The operator's URL, which no policy limits, and its secrets. It may raise ConfigError."""

    def __init__(self, config: Config, url: str, loopback: Loopback) -> None:
        key = f"{_KEY}.url"
        try:
            self._url = parse_url(fill_in(config, key, url))
        except Invalid as error:
            raise config.error(key, str(error).removeprefix("webhook: ")) from None
        if self._url.is_relative_url and config.http.app is None:
            raise config.error(key, "a path needs an `http.app` to receive it")
        self._transport, self._signer = Transport(loopback), Signer()

    async def deliver(self, delivery: Delivery) -> None:
        async def post(body: bytes) -> int:
            headers = self._signer.headers(str(delivery.pk), body)
            return await self._transport.post(self._url, body, headers, SERVER)

        await outbox.attempt(delivery, post)


def give_up_backlog(limit: int) -> int:
    """A receiver that is slower than the runs end would otherwise have an endless backlog.

    The first calls are spared, since they may only have waited for a server that was stopped.
    """
    now, spared = clock.now(), _SPARED if project().agentseek.webhook else 0
    overdue = Delivery.objects.project_webhooks().due(now - _LONGEST_WAIT)
    if ids := list(overdue.values_list("pk", flat=True)[spared : spared + limit]):
        with atomic():
            count = overdue.filter(pk__in=ids).update(
                status=DeliveryStatus.FAILED,
                last_error="The call has waited a day for its turn.",
                next_attempt_at=None,
                finished_at=now,
            )
        logger.warning("Giving up %d calls of %s, which have waited a day", count, _KEY)
    return len(ids)
