"""The URLs for a run's `feedback_keys`: LangSmith's while it traces, and otherwise our own."""

import asyncio
from dataclasses import replace

import langsmith
from django.http import HttpRequest
from langsmith.utils import tracing_is_enabled

from agentseek.core.auth.access import Caller
from agentseek.core.config.options import options
from agentseek.core.db.bridge import db
from agentseek.core.errors import Invalid
from agentseek.core.http.addresses import api_url_of
from agentseek.core.http.schemas import validated
from runs.feedback import tokens
from runs.feedback.schemas import FeedbackKeys
from runs.models import Run


def with_api_url(caller: Caller, request: HttpRequest, keys: list[str] | None) -> Caller:
    """The caller of a new run. The worker that makes the run's URLs has no request to go by."""
    if not keys or tracing_is_enabled():
        return caller
    validated(FeedbackKeys, {"feedback_keys": keys})
    if api_url := options().feedback_base_url or api_url_of(request) or caller.api_url:
        return replace(caller, api_url=api_url)
    raise Invalid(
        "feedback_keys: a request from inside the server does not tell the server's address."
        " Set FEEDBACK_BASE_URL."
    )


async def feedback_urls(run: Run) -> dict[str, str]:
    """For each of the run's `feedback_keys`, a URL that lets a browser rate it."""
    if tracing_is_enabled():
        create = langsmith.run_trees.get_cached_client().create_presigned_feedback_token
        keys = run.spec.feedback_keys or ()
        return {key: (await asyncio.to_thread(create, run.pk, key)).url for key in keys}
    start = (run.caller.api_url or options().feedback_base_url) + tokens.PATH
    return {key: f"{start}{token}" for key, token in (await db(tokens.issue, run)).items()}
