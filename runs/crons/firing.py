"""Starting the runs of crons that are due. Every process may try, and one of them wins."""

import asyncio
import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from copy import deepcopy
from datetime import datetime, timedelta

from django.db.models import Q

from agentseek.core import clock
from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import atomic, db
from agentseek.core.db.failures import is_transient
from agentseek.core.db.sealed_fields import for_the_servers_words, seal_like, update_row
from agentseek.core.encoding import column_text
from agentseek.core.encryption.errors import CannotOpen
from agentseek.core.errors import RequestError
from agentseek.core.secrets import also_known, cleared
from runs.crons.models import Cron, missing_cron
from runs.ending import Ending
from runs.lifecycle.enqueue import enqueue
from runs.models import Run, RunStatus
from runs.schemas import RunCreate
from runs.submission import Submission

logger = logging.getLogger("agentseek.crons")

_AT_ONCE = 20
_HANDLER_SECONDS = 30
# How late a firing may be and still count as on time. Also the pause of a cron that is unreadable.
_A_MOMENT = timedelta(minutes=1)


class _Overtaken(Exception):
    """Since it was read, the cron has been changed, deleted, or fired by another process."""


def take_due(in_hand: Collection[Cron]) -> list[Cron]:
    others = Cron.objects.due().exclude(pk__in=[cron.pk for cron in in_hand])
    return list(others[: _AT_ONCE - len(in_hand)])


async def submission_for(caller: Caller, cron: Cron) -> Submission:
    """The run that a firing asks for, as the auth handlers let this caller have it."""
    # A copy, since the handlers may change what they are shown.
    request = deepcopy(cron.run_options | {"metadata": cron.metadata})
    request |= {"assistant_id": str(cron.assistant_id)}
    request |= {"on_completion": cron.on_run_completed or None}
    submission = Submission.of(caller, cron.thread_id, RunCreate.model_validate(request))
    submission.cron_id = cron.pk
    return await submission.authorize()


async def fire(cron: Cron) -> None:
    """Start the cron's run or record why not. Either way the cron moves on to its next time."""
    now = clock.now()
    upcoming: datetime | None = now + _A_MOMENT
    try:
        upcoming = cron.firing_after(now)
        if _has_lapsed(cron, now):
            raise RequestError("Its end time passed while no server was running.")
        async with asyncio.timeout(_HANDLER_SECONDS):
            submission = await submission_for(cron.creator, cron)
        await db(_start, cron, submission, upcoming)
        return
    except _Overtaken:
        return
    except RequestError as error:
        problem, cause = column_text(str(error)), None
        # Not with the customer's key if the error is that it is not to be had.
        is_customers = not isinstance(error, CannotOpen)
    except Exception as error:
        if is_transient(error):
            raise
        problem, cause = f"It failed with {type(error).__name__}. See the log.", error
        is_customers = False
    with suppress(_Overtaken), also_known(*_settings_of(cron)):
        await db(_advance, cron, upcoming, is_customers, last_error=cleared(problem))
        logger.warning("Cron %s started no run: %r", cron.pk, problem, exc_info=cause)


async def fire_now(cron: Cron) -> Run:
    """Start the cron's run, even if the cron is paused, and leave its schedule as it is."""
    # Read in `db`, which waits for the cron's key.
    cron = await db(Cron.objects.find, cron.pk)
    async with asyncio.timeout(_HANDLER_SECONDS):
        submission = await submission_for(cron.creator, cron)

    def start() -> Run:
        with atomic():
            [run] = enqueue([submission])
            outcome = {"last_fired_at": clock.now(), "last_error": "", "last_run_id": run.pk}
            if not Cron.objects.filter(pk=cron.pk).update(**outcome):
                raise missing_cron(cron.pk)
        return run

    return await db(start)


def record_failures(endings: Iterable[Ending], _: datetime) -> None:
    """Note on each cron how its last run ended."""
    by_cron = {
        cron_id: ending
        for ending in endings
        if (cron_id := ending.run.spec.configurable.get("cron_id"))
        and ending.status != RunStatus.INTERRUPTED
    }
    for cron_id, ending in sorted(by_cron.items()):
        seal_like(cron := Cron(pk=cron_id), ending.run)
        update_row(cron, last_failure=ending.failure)


def _settings_of(cron: Cron) -> list[object]:
    """Nothing if the settings cannot be decrypted, and then no error can quote them."""
    with suppress(CannotOpen):
        return [cron.secrets, cron.payload]
    return []


def _has_lapsed(cron: Cron, now: datetime) -> bool:
    due, end = cron.next_run_date, cron.end_time
    return due is not None and end is not None and due <= end < now - _A_MOMENT


def _start(cron: Cron, submission: Submission, upcoming: datetime | None) -> None:
    with atomic():
        # The run first: deleting a thread or an assistant also locks it before its crons.
        [run] = enqueue([submission])
        _advance(cron, upcoming, last_error="", last_run_id=run.pk)


def _advance(
    cron: Cron, upcoming: datetime | None, is_customers: bool = False, **outcome: object
) -> None:
    as_read = Q(next_run_date=cron.next_run_date, updated_at=cron.updated_at)
    row = for_the_servers_words(cron if is_customers else Cron(pk=cron.pk))
    outcome |= {"next_run_date": upcoming, "last_fired_at": clock.now()}
    with atomic():
        if not update_row(row, as_read, **outcome):
            raise _Overtaken
