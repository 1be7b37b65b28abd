"""Keeping a run's counts from one of its attempts to the next.

LangGraph saves no `UntrackedValue`, and that is where LangChain counts a run's model and tool
calls against their limits. Only numbers are saved here: any other value may be a secret.
"""

from contextvars import ContextVar
from typing import Any

from langgraph.channels import UntrackedValue

from agentseek.core.compat.parts import installer, patch

# The id of a run, and the number of its attempt.
_attempt: ContextVar[tuple[str, int] | None] = ContextVar("attempt", default=None)


def keep_counts(run_id: str, attempt: int) -> None:
    """Call this in the asyncio task that is about to run the graph."""
    _save_counts()
    _attempt.set((run_id, attempt))


def restore_counts(loop: Any) -> None:
    """Give a graph that goes on from its checkpoint the counts of the run's earlier attempts."""
    run_id, attempt = _attempt.get() or ("", 0)
    for name, channel in loop.channels.items() if attempt > 1 else ():
        saved = loop.checkpoint["channel_values"].get(name)
        if isinstance(channel, UntrackedValue) and isinstance(saved, dict):
            is_earlier = saved.get("run_id") == run_id and saved["attempt"] < attempt
            if is_earlier and not channel.is_available():
                channel.update([saved["count"]])


@installer
def _save_counts() -> None:
    """LangGraph never reads what this saves, so every other reader finds the channel empty."""
    nothing = UntrackedValue.checkpoint

    def checkpoint(channel: UntrackedValue[Any]) -> Any:
        if (attempt := _attempt.get()) and _is_count(channel.value):
            return {"run_id": attempt[0], "attempt": attempt[1], "count": channel.value}
        return nothing(channel)

    patch(UntrackedValue, "checkpoint", checkpoint)


def _is_count(value: Any) -> bool:
    """A whole number, or a dict of them by name."""
    named = value if type(value) is dict else {"": value}
    return all(type(key) is str and type(x) is int and abs(x) < 2**31 for key, x in named.items())
