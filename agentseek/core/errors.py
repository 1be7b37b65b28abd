"""Errors that a user can act on. The API answers each with its status and its message."""

from django.core.exceptions import ImproperlyConfigured
from pydantic import ValidationError


class ConfigError(ImproperlyConfigured):
    """The project cannot start. The message names the file, the key and the cause."""


class RequestError(Exception):
    """A request that was refused and changed nothing."""

    status = 400

    def __init__(self, detail: str, headers: dict[str, str] | None = None, status: int = 0) -> None:
        super().__init__(detail)
        self.headers, self.status = headers or {}, status or self.status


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


class HandlerFailed(RequestError):
    """One of the project's handlers is at fault, and not the request."""

    status = 500


class TenantRefused(RequestError):
    """`limit` is the name of the limit, or "suspended"."""

    tenant: str
    limit: str


class LimitExceeded(TenantRefused):
    status = 429

    def __init__(self, tenant: str, limit: str, detail: str, retry_after: int) -> None:
        super().__init__(f"{limit}: {detail}.", {"Retry-After": str(retry_after)})
        self.tenant, self.limit, self.retry_after = tenant, limit, retry_after


class Suspended(TenantRefused, Forbidden):
    def __init__(self, tenant: str) -> None:
        super().__init__("This tenant is suspended, and can start no run.")
        self.tenant, self.limit = tenant, "suspended"


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    where, what = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    return f"{where}: {what}" if where else what
