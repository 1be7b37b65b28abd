"""Whoever wants what goes into a model's or a tool's call, and what comes out of it."""

from typing import Any, Protocol

from runs.tracing.spans import Span


class Watcher(Protocol):
    """It is called in the graph's own task or operating-system thread, and must not block it.

    The values are the graph's own objects, which may be changed in place after the call.
    """

    def began(self, span: Span, given: Any, started: dict[str, Any]) -> None:
        """`given` is a model's messages or its prompt, or a tool's arguments.

        `started` has the callback's keyword arguments, such as `invocation_params`.
        """

    def ended(self, span: Span, result: Any) -> None:
        """Before the span ends. `result` is an `LLMResult`, a tool's output, or else None."""
