"""Turning the ways in which a project's handler says no into our error."""

from collections.abc import Iterator
from contextlib import contextmanager

from langgraph_sdk import Auth
from starlette.exceptions import HTTPException as StarletteHTTPException

from agentseek.core.errors import RequestError


@contextmanager
def refusals(assertion_status: int) -> Iterator[None]:
    try:
        yield
    except (Auth.exceptions.HTTPException, StarletteHTTPException) as error:
        refusal = RequestError(str(error.detail), dict(error.headers or {}))
        refusal.status = error.status_code
        raise refusal from None
    except AssertionError as error:
        refusal = RequestError(str(error) or "Not allowed.")
        refusal.status = assertion_status
        raise refusal from None
