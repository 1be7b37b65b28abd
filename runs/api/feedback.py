"""The routes of feedback. Whoever may read a run may rate it."""

import json
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from ninja import Query, Router

from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.http.lists import reply_rows
from agentseek.core.http.responses import Request, no_content, reply
from agentseek.core.http.schemas import MAX_OFFSET, Page, validated
from runs import service
from runs.feedback import giving, tokens
from runs.feedback.authors import run_that_wrote
from runs.feedback.models import Feedback, FeedbackQuerySet, Giver, is_a_customer
from runs.feedback.schemas import DETAILS, FeedbackIn, FeedbackOut, MessageFeedbackIn, Place, Rating
from threads import service as threads

router = Router(tags=["Feedback"])

_OF_RUN = "/threads/{thread_id}/runs/{run_id}/feedback"
_OF_THREAD = "/threads/{thread_id}/feedback"


@router.post(_OF_RUN, response=FeedbackOut)
async def give_feedback(
    request: Request, thread_id: UUID, run_id: UUID, body: FeedbackIn
) -> HttpResponse:
    """Rate a run. This replaces the caller's feedback with the same key and message."""
    await service.get(request.auth, thread_id, run_id)
    giver = Giver.of(request.auth)
    return reply(_shown(giver, await db(giving.give, run_id, giver, body.key, body)))


@router.get(_OF_RUN, response=list[FeedbackOut])
async def list_feedback(
    request: Request,
    thread_id: UUID,
    run_id: UUID,
    limit: int = Query(1000, ge=1, le=1000),
    offset: int = Query(0, ge=0, le=MAX_OFFSET),
) -> HttpResponseBase:
    """Oldest first. With `auth`, without judges' feedback and other people's words."""
    await service.get(request.auth, thread_id, run_id)
    return await _listed(request.auth, Feedback.objects.of_run(run_id), limit, offset)


@router.delete(_OF_RUN, response={204: None})
async def withdraw_feedback(
    request: Request, thread_id: UUID, run_id: UUID, key: str, message_id: str = ""
) -> HttpResponse:
    """Take back the caller's feedback with this key and message."""
    await service.get(request.auth, thread_id, run_id)
    place = validated(Place, {"key": key, "message_id": message_id})
    await db(giving.withdraw, run_id, Giver.of(request.auth), place)
    return no_content()


@router.post(_OF_THREAD, response=FeedbackOut)
async def give_feedback_on_message(
    request: Request, thread_id: UUID, body: MessageFeedbackIn
) -> HttpResponse:
    """Rate the run that wrote a message."""
    thread = await threads.get(request.auth, thread_id)
    run_id = await run_that_wrote(request.auth, thread, body.message_id)
    return await give_feedback(request, thread_id, run_id, body)


@router.get(_OF_THREAD, response=list[FeedbackOut])
async def list_thread_feedback(
    request: Request,
    thread_id: UUID,
    limit: int = Query(1000, ge=1, le=1000),
    offset: int = Query(0, ge=0, le=MAX_OFFSET),
) -> HttpResponseBase:
    """The feedback of all the thread's runs, as for one run."""
    await threads.get(request.auth, thread_id)
    return await _listed(request.auth, Feedback.objects.of_thread(thread_id), limit, offset)


@router.post(tokens.PATH + "{token}", response=FeedbackOut, auth=None)
async def give_feedback_by_token(request: HttpRequest, token: UUID, body: Rating) -> HttpResponse:
    """A URL of a run's `feedback` event. It needs no credentials."""
    row = await db(tokens.give, token, body)
    return reply(_shown(row.giver, row), headers={"Cache-Control": "no-store"})


@router.get(tokens.PATH + "{token}", response=FeedbackOut, auth=None)
async def give_feedback_by_link(
    request: HttpRequest,
    token: UUID,
    score: str | None = None,
    value: str | None = None,
    comment: str | None = None,
    correction: str | None = None,
    message_id: str | None = None,
) -> HttpResponse:
    """As the `POST`, for a plain link."""
    fields = {"value": value, "comment": comment, "correction": correction}
    fields |= {"score": _as_score(score) if score else None, "message_id": message_id}
    return await give_feedback_by_token(request, token, validated(Rating, fields))


def _as_score(text: str) -> Any:
    """A number, `true` or `false`. Other text is left for the schema to refuse."""
    with suppress(ValueError):
        return float(text)
    return json.loads(text.lower()) if text.lower() in ("true", "false") else text


def _shown(to: Giver, row: Feedback) -> dict[str, Any]:
    return row.as_json() | {"is_own": row.giver == to}


def _listed_for(caller: Caller, row: Feedback) -> dict[str, Any]:
    shown = _shown(Giver.of(caller), row)
    hides_words = is_a_customer(caller) and not shown["is_own"]
    return shown | dict.fromkeys(("comment", *DETAILS)) if hides_words else shown


async def _listed(
    caller: Caller, rows: FeedbackQuerySet, limit: int, offset: int
) -> HttpResponseBase:
    page, show = Page(limit=limit, offset=offset), partial(_listed_for, caller)
    return await reply_rows(rows.shown_to(caller).oldest_first(), page, show)
