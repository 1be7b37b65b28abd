"""Removing credentials from the errors in a LangSmith trace."""

from functools import cache, wraps
from typing import Any

from langsmith.run_trees import RunTree

from agentseek.core.secrets import cleared
from agentseek.core.secrets.known import is_serving


@cache
def clear_traced_errors() -> None:
    """LangChain's tracer and `@traceable` both report an ending through `RunTree.patch`.

    LangSmith's own hook, an anonymizer, belongs to a client, and a project may make its own.
    """
    send = RunTree.patch

    @wraps(send)
    def patch(self: RunTree, *args: Any, **kwargs: Any) -> None:
        if self.error and is_serving():
            self.error = cleared(self.error)
        send(self, *args, **kwargs)

    RunTree.patch = patch  # type: ignore[method-assign]
