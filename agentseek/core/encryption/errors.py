"""What can go wrong with a sealed value."""

from agentseek.core.errors import Invalid, RequestError


class CannotOpen(RequestError):
    """A stored value is damaged or was moved, or its key is not to be had."""

    status = 500


class HandlerFailed(CannotOpen):
    """One of the project's encryption handlers raised, took too long, or broke its contract."""

    status = 503


class SealedSearch(Invalid, ValueError):
    """A ValueError to a graph, and 422 to a client."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The database cannot search {what}, because encryption seals it.")
