"""Removing credentials from the errors that LangGraph reports in a stream."""

from typing import Any

from agentseek.core.secrets import cleared, cleared_error


def with_cleared_errors(mode: str, data: Any) -> Any:
    """A part's data. What changes is copied, since a node may be reading the same stream."""
    if mode in ("tasks", "events") and data.get("error"):
        return data | {"error": _cleared(data["error"])}
    if mode == "tools" and data.get("event") == "tool-error":
        return data | {"message": cleared(data["message"])}
    if mode == "checkpoints" and any(task.get("error") for task in data["tasks"]):
        return data | {"tasks": [with_cleared_errors("tasks", task) for task in data["tasks"]]}
    if mode == "debug":
        inner = "checkpoints" if data["type"] == "checkpoint" else "tasks"
        return data | {"payload": with_cleared_errors(inner, data["payload"])}
    if mode == "messages" and isinstance(data[0], dict) and data[0].get("event") == "error":
        return cleared(data[0]), *data[1:]
    return data


def _cleared(error: Any) -> Any:
    return cleared_error(error) if isinstance(error, BaseException) else cleared(error)
