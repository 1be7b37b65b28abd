"""The store's errors, which serve both a graph and the API."""

from agentseek.core.errors import Invalid, RequestError


class Refused(Invalid, ValueError):
    """A ValueError to a graph, as from LangGraph's own stores, and 422 to a client."""


class EmbeddingFailed(RequestError):
    status = 502
