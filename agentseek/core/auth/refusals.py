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
        headers = dict(error.headers or {})
        raise RequestError(str(error.detail), headers, error.status_code) from None
    except AssertionError as error:
        raise RequestError(str(error) or "Not allowed.", status=assertion_status) from None
