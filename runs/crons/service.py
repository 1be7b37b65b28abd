"""What a caller can do with crons. Each function asks the auth handlers first."""

from dataclasses import replace
from typing import Any
from uuid import UUID, uuid4

from django.db.models import F

from agentseek.core import clock
from agentseek.core.auth.access import Caller, check_metadata
from agentseek.core.auth.refusals import checked_json, rechecking
from agentseek.core.db.bridge import atomic, db
from agentseek.core.errors import Invalid
from agentseek.core.http.responses import ordering, page_of
from agentseek.core.http.schemas import stamped_metadata, validated
from assistants import service as assistants
from runs.crons.firing import submission_for
from runs.crons.models import Cron, CronQuerySet, missing_cron
from runs.crons.schemas import CronCreate, CronFilter, CronPatch, CronSearch
from runs.lifecycle.enqueue import find_assistants, hold_assistants, refuse_a_stateless_thread
from runs.schemas import RunCreate
from runs.submission import Submission
from runs.webhooks.policy import check_url
from threads.models import Thread

_TIMING = {"schedule", "timezone", "end_time", "enabled"}


async def create(caller: Caller, thread_id: UUID | None, body: CronCreate) -> Cron:
    cron = Cron(
        cron_id=uuid4(),
        assistant_id=assistants.assistant_id_of(body.assistant_id),
        thread_id=thread_id,
        user_id=caller.user.identity if caller.user else None,
        on_run_completed="" if thread_id else body.on_run_completed,
        secrets={"caller": caller.stored()},
        created_at=clock.now(),
        **body.model_dump(include=_TIMING),
    )
    value = {x: getattr(cron, x) for x in ("cron_id", "thread_id", "user_id", "end_time")}
    payload = body.run_options() | {"assistant_id": str(cron.assistant_id)}
    value |= _handler_value(body, payload)
    await caller.authorize("crons", "create", value)
    cron.run_options, cron.metadata = _handler_result("create", value, body)
    cron.updated_at = cron.created_at
    cron.next_run_date = cron.firing_after(cron.created_at)
    first_run = await submission_for(caller, cron)
    cron.made_by, cron.tenant = caller.maker, first_run.tenant
    await db(_add, cron, first_run)
    return cron


async def get(caller: Caller, cron_id: UUID) -> Cron:
    allowed = await caller.authorize("crons", "read", {"cron_id": cron_id})
    return await db(Cron.objects.filter(allowed).find, cron_id)


async def update(caller: Caller, cron_id: UUID, body: CronPatch) -> Cron:
    value = {"cron_id": cron_id, **_handler_value(body, body.run_options())}
    crons = Cron.objects.filter(await caller.authorize("crons", "update", value))
    options, metadata = _handler_result("update", value, body)
    fields = body.model_dump(include=_TIMING | {"on_run_completed"}, exclude_unset=True)
    if options or "on_run_completed" in fields:
        # Whoever changes what runs must be allowed to start that run.
        proposed = await db(crons.find, cron_id)
        _change(proposed, caller, fields, options, metadata)
        await db(_check_targets, await submission_for(caller, proposed))

    def save() -> Cron:
        with atomic():
            cron = crons.select_for_update().find(cron_id)
            _change(cron, caller, fields, options, metadata)
            cron.updated_at = clock.now()
            cron.save()
        return cron

    return await db(save)


def _change(
    cron: Cron,
    caller: Caller,
    fields: dict[str, Any],
    options: dict[str, Any],
    metadata: dict[str, Any],
) -> None:
    """Whoever changes what a cron runs becomes its user, without the last one's secrets."""
    identity = caller.user.identity if caller.user else None
    is_new_work = any(cron.run_options.get(name) != value for name, value in options.items())
    if identity and identity != cron.user_id and is_new_work:
        cron.user_id, cron.secrets = identity, {}
    cron.change(fields, options, metadata)
    if identity and identity == cron.user_id:
        # This is also how its user hands it a fresh token.
        cron.secrets |= {"caller": caller.stored()}
    elif caller.given_tenant and is_new_work and not cron.user_id:
        # Else one API key could have its own work count for another's tenant.
        cron.secrets |= {"caller": replace(cron.creator, given_tenant=caller.tenant).stored()}


async def delete(caller: Caller, cron_id: UUID) -> None:
    allowed = await caller.authorize("crons", "delete", {"cron_id": cron_id})
    deleted, _ = await db(atomic()(Cron.objects.filter(allowed, pk=cron_id).delete))
    if not deleted:
        raise missing_cron(cron_id)


async def search(caller: Caller, query: CronSearch) -> list[Cron]:
    """One row more than the page holds, if there is another page."""
    found = await _matching(caller, query, query.limit, query.offset)
    _, tie_breaker = ordering(query.sort_by, query.sort_order)
    # The databases disagree on where nulls go.
    column = F(query.sort_by or "created_at")
    order = (column.asc if query.sort_order == "asc" else column.desc)(nulls_last=True)
    return await db(page_of, found.defer("secrets").order_by(order, tie_breaker), query)


async def count(caller: Caller, query: CronFilter) -> int:
    return await db((await _matching(caller, query, 0, 0)).count)


async def _matching(caller: Caller, query: CronFilter, limit: int, offset: int) -> CronQuerySet:
    assistant_id = assistants.assistant_id_of(query.assistant_id) if query.assistant_id else None
    wanted = {"assistant_id": assistant_id, "thread_id": query.thread_id, "enabled": query.enabled}
    value = wanted | {"metadata": dict(query.metadata), "limit": limit, "offset": offset}
    found = Cron.objects.filter(await caller.authorize("crons", "search", value))
    if metadata := stamped_metadata(value):
        found = found.filter(metadata__holds=metadata)
    return found.filter(**{name: x for name, x in wanted.items() if x is not None})


def _handler_value(body: CronCreate | CronPatch, payload: dict[str, Any]) -> dict[str, Any]:
    """A handler may look for the metadata, and stamp it, beside the payload or inside it."""
    shared = {"metadata": dict(body.metadata)}
    return {"schedule": body.schedule, "payload": payload | shared, **shared}


def _handler_result(
    action: str, value: dict[str, Any], body: CronCreate | CronPatch
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The run's options and the metadata, as the handler left them."""
    with rechecking("crons", action):
        if not isinstance(payload := value.get("payload"), dict):
            raise Invalid("payload: expected a dictionary.")
        check_metadata(payload)
        options = {k: x for k, x in payload.items() if k not in ("metadata", "assistant_id")}
        run = validated(RunCreate, checked_json(options, "payload") | {"assistant_id": ""})
        if run.webhook and run.webhook != body.webhook:
            check_url(run.webhook)
    options |= {"config": run.config.given()} if "config" in options else {}
    return options, stamped_metadata(payload) | stamped_metadata(value)


def _add(cron: Cron, first_run: Submission) -> None:
    with atomic():
        _check_targets(first_run)
        cron.save(force_insert=True)


def _check_targets(submission: Submission) -> None:
    """Find the assistant and the thread as queueing the run would, and lock them likewise."""
    with atomic():
        hold_assistants([submission.assistant_id])
        [assistant] = find_assistants([(submission.assistant_id, submission.assistant_filter)])
        # For its refusals, such as of a breakpoint that names no node.
        submission.as_run(assistant)
        if not submission.is_stateless:
            threads = Thread.objects.light().kept().filter(submission.thread_filter)
            threads.select_for_update(no_key=True).find(submission.thread_id)
            refuse_a_stateless_thread(submission.thread_id)
