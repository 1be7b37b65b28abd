"""Errors that a user can act on. The API answers each with its status and its message."""

from django.core.exceptions import ImproperlyConfigured
from pydantic import ValidationError


class ConfigError(ImproperlyConfigured):
    """The project cannot start. The message names the file, the key and the cause."""


class RequestError(Exception):
    """A request that was refused and changed nothing."""

    status = 400

    def __init__(self, detail: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.headers = headers or {}


class Unauthenticated(RequestError):
    status = 401


class Forbidden(RequestError):
    status = 403


class NotFound(RequestError):
    status = 404


class Conflict(RequestError):
    status = 409


class Gone(RequestError):
    status = 410


class TooLarge(RequestError):
    status = 413


class Invalid(RequestError):
    status = 422


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    where, what = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    return f"{where}: {what}" if where else what
