"""The requests of LangChain's `HumanInTheLoopMiddleware`, and rejecting one that has lapsed."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from langgraph.types import Interrupt

from agentseek.core.config.project import project
from runs.wait_values import QUESTION, OpenedWait


def _is_per_call(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") == "tool_approval"


def tool_requests(value: Any, schema: dict[str, Any] | None) -> list[tuple[dict[str, Any], Any]]:
    """Each tool call with its allowed decisions. Empty unless the interrupt is the middleware's."""
    try:
        if _is_per_call(value):
            return [(value, _decisions_in(schema))]
        pairs = zip(value["action_requests"], value["review_configs"], strict=True)
        return [(one, list(review["allowed_decisions"])) for one, review in pairs]
    except (AttributeError, KeyError, TypeError, ValueError):
        return []


def as_answer(value: Any, decisions: list[dict[str, Any]]) -> dict[str, Any]:
    return decisions[0] if _is_per_call(value) else {"decisions": decisions}


def with_deadlines(interrupts: list[dict[str, Any]], now: datetime) -> Iterator[OpenedWait]:
    """A wait for each of the middleware's requests. One that cannot be refused has no deadline."""
    minutes = project().agentseek.approvals.timeout_minutes
    for one in interrupts if minutes else ():
        if requests := tool_requests(one["value"], one.get("response_schema")):
            assert minutes is not None
            refusals = [x for _, allowed in requests if (x := _refusal(allowed, minutes))]
            wait = Interrupt(one["value"], one["id"]), QUESTION, ""
            if len(refusals) < len(requests):
                yield OpenedWait(*wait, None)
            else:
                due_at = now + timedelta(minutes=minutes)
                yield OpenedWait(*wait, due_at, as_answer(one["value"], refusals))


def _refusal(allowed: list[str], minutes: float) -> dict[str, Any] | None:
    reason = f"Nobody approved this call within {minutes:g} minutes, so the tool was not run."
    kind = next((x for x in ("reject", "respond") if x in allowed), None)
    return {"type": kind, "message": reason} if kind else None


def _decisions_in(schema: dict[str, Any] | None) -> list[Any]:
    if not schema:
        return ["approve", "edit", "reject"]
    branches = [schema, *schema.get("$defs", {}).values()]
    return [branch.get("properties", {}).get("type", {}).get("const") for branch in branches]
