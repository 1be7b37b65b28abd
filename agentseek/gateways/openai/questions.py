"""Interrupts, for a client that can only show text and send text."""

import json
from typing import Any
from uuid import UUID

from agentseek.gateways.replies.kept import Reply, lone_text
from agentseek.gateways.waiting import Pause, Question
from threads.messages import tool_calls_of

# LangChain's ways to ask for a review of tool calls.
_REVIEW_KEYS = {"action_requests", "action_request"}


def takes_text(questions: list[Question]) -> bool:
    """Whether one message can answer all that is being asked."""
    if len(questions) != 1:
        return False
    value, schema = questions[0]["value"], questions[0].get("response_schema")
    parts = [x for x in (value if isinstance(value, list) else [value]) if isinstance(x, dict)]
    is_review = any(x.keys() & _REVIEW_KEYS or x.get("type") == "tool_approval" for x in parts)
    return not is_review and (not schema or schema.get("type") == "string")


def describe_pause(pause: Pause, reply: Reply, thread_id: UUID, is_stateless: bool) -> str:
    """What follows the reply so far."""
    questions = pause.questions
    texts = [_text_of(question["value"]) for question in questions]
    if is_stateless and pause.goes_on:
        advice = pause.describe(thread_id)
    elif takes_text(questions):
        return texts[0]
    elif pause.waits and not questions:
        # An agent that has replied, and sleeps until it follows up, owes its user nothing more.
        has_replied = reply.text and not tool_calls_of(reply.message)
        return "" if has_replied else pause.describe()
    elif is_stateless:
        advice = (
            "The agent cannot go on without a decision, and this call has no thread to wait on."
        )
    else:
        how = "for a decision that a message cannot give" if questions else "at a breakpoint"
        advice = f"The agent waits on thread {thread_id} {how}. Go on in the admin, or by the API."
    return "\n\n".join([*texts, advice])


def _text_of(value: Any) -> str:
    if isinstance(value := lone_text(value), str):
        return value
    return f"```json\n{json.dumps(value, indent=2, ensure_ascii=False)}\n```"
