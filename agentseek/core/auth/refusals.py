"""Turning the ways in which a project's handler says no, or goes wrong, into our errors."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph_sdk import Auth
from starlette.exceptions import HTTPException as StarletteHTTPException

from agentseek.core.errors import HandlerFailed, Invalid, RequestError

logger = logging.getLogger("agentseek.auth")


@contextmanager
def refusals(assertion_status: int) -> Iterator[None]:
    try:
        yield
    except (Auth.exceptions.HTTPException, StarletteHTTPException) as error:
        headers = dict(error.headers or {})
        raise RequestError(str(error.detail), headers, error.status_code) from None
    except AssertionError as error:
        raise RequestError(str(error) or "Not allowed.", status=assertion_status) from None


@contextmanager
def rechecking(resource: str, action: str) -> Iterator[None]:
    """Around the checks of what a handler has changed, whose refusal is not the client's fault."""
    try:
        yield
    except RequestError as error:
        problem = f"The auth handler for {resource}.{action} left an invalid value. {error}"
        logger.error("%s", problem)
        raise HandlerFailed(problem) from None


def checked_json(value: Any, name: str) -> dict[str, Any]:
    """A client can send only JSON, but a handler can leave any object."""
    if not isinstance(value, dict):
        raise Invalid(f"{name}: expected a dictionary.")
    try:
        json.dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"{name}: {error}.") from None
    return value
