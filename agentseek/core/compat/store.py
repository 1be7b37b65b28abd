"""What LangGraph's own store accepts as a value."""

from functools import cache

from langgraph.store.memory import InMemoryStore


@cache
def takes_any_value() -> bool:
    """Older releases store a string or a list as it is. Newer ones pass each value to `dict`."""
    try:
        InMemoryStore().put(("probe",), "key", "text")  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return True
