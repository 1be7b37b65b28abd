"""LangGraph's state snapshots as the API shows them."""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Interrupt, PregelTask, StateSnapshot

from agentseek.core.compat.pregel import response_schema
from agentseek.core.secrets import printed

EMPTY = StateSnapshot({}, (), {"configurable": {}}, None, None, None, (), ())


def state_json(state: StateSnapshot, select: Sequence[str] | None = None) -> dict[str, Any]:
    checkpoint = checkpoint_json(state.config) if state.created_at else None
    parent = checkpoint_json(state.parent_config)
    fields = {
        "values": state.values,
        "next": state.next,
        "tasks": [_task_json(task) for task in state.tasks],
        "interrupts": interrupts_json(state.interrupts),
        "metadata": state.metadata,
        "created_at": state.created_at,
        "checkpoint": checkpoint,
        "parent_checkpoint": parent,
        "checkpoint_id": checkpoint and checkpoint["checkpoint_id"],
        "parent_checkpoint_id": parent and parent["checkpoint_id"],
    }
    if not select:
        return fields
    keys = {name.removeprefix("values.") for name in select if name.startswith("values.")}
    whole = state.values if isinstance(state.values, dict) else {}
    some = {"values": {key: value for key, value in whole.items() if key in keys}} if keys else {}
    return some | {name: fields[name] for name in select if name in fields}


def checkpoint_json(config: RunnableConfig | None) -> dict[str, Any] | None:
    if config is None:
        return None
    names = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")
    return {name: config["configurable"][name] for name in names if name in config["configurable"]}


def _task_json(task: PregelTask) -> dict[str, Any]:
    inner = task.state
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": printed(task.error, repr) if isinstance(task.error, BaseException) else task.error,
        "interrupts": interrupts_json(task.interrupts),
        "checkpoint": None if isinstance(inner, StateSnapshot) else checkpoint_json(inner),
        "state": state_json(inner) if isinstance(inner, StateSnapshot) else None,
        "result": task.result,
    }


def interrupts_json(interrupts: Sequence[Interrupt]) -> list[dict[str, Any]]:
    return [
        {"id": one.id, "value": one.value}
        | ({"response_schema": schema} if (schema := response_schema(one)) else {})
        for one in interrupts
    ]
