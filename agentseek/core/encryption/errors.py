"""What can go wrong with a sealed value."""

from agentseek.core.errors import Invalid, RequestError


class CannotOpen(RequestError):
    """A stored value is damaged or was moved, or its key is not to be had."""

    status = 500


class HandlerFailed(CannotOpen):
    """One of the project's encryption handlers raised, took too long, or broke its contract."""

    status = 503


class HandlerRaised(HandlerFailed):
    """Raising may be how the handler says that it does not know what it was given."""


class ContextNeeded(Invalid):
    """Something has no encryption context, and the project's handlers have no key for that."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "This cannot be encrypted: it has no encryption context, and the project's handlers"
            " refuse the empty one. Give it a context, as with X-Encryption-Context, or set"
            " LANGGRAPH_AES_KEY on the server for whatever has none."
        )


class SealedSearch(Invalid, ValueError):
    """A ValueError to a graph, and 422 to a client."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The database cannot search {what}, because encryption seals it.")
