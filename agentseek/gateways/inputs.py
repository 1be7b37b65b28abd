"""What an assistant takes as input, and on which thread, for the protocols that shape it."""

import logging
from typing import Any
from uuid import UUID, uuid5

from agentseek.core.auth.access import Caller
from agentseek.core.encoding import dumps
from agentseek.core.lifetime import per_runtime
from assistants import describe
from assistants.factories import Factory
from assistants.graphs import graphs
from assistants.models import Assistant

logger = logging.getLogger("agentseek.graphs")


@per_runtime
def _fixed_schemas() -> dict[str, dict[str, Any]]:
    """The input schemas by graph id. Describing a chat graph costs more than running it."""
    return {}


async def input_schema(caller: Caller, assistant: Assistant) -> dict[str, Any]:
    """The schema is empty, which allows anything, if the graph cannot say. Do not change it."""
    graph_id = assistant.graph_id
    if graph_id in _fixed_schemas():
        return _fixed_schemas()[graph_id]
    try:
        schema = (await describe.schemas(caller, assistant))["input_schema"] or {}
    except Exception as error:
        # One factory that fails must not hide the other assistants of a list.
        logger.warning("Assistant %s cannot be described: %r", assistant.pk, error)
        return {}
    # Pydantic describes a recursive type as a bare reference, which hides its fields.
    if root := schema.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2]):
        schema = root | {"$defs": schema["$defs"]}
    if not isinstance(graphs()[graph_id], Factory):
        _fixed_schemas()[graph_id] = schema
    return schema


def takes_object(schema: dict[str, Any]) -> bool:
    """False for the likes of an `@entrypoint` that takes a string."""
    return schema.get("type", "object") == "object"


def takes_messages(schema: dict[str, Any]) -> bool:
    """A graph that names no fields may take any."""
    fields = schema.get("properties")
    return takes_object(schema) and (not fields or "messages" in fields)


def thread_named(caller: Caller, assistant: Assistant, name: str) -> UUID:
    """Two users who both say "chat-1", or one who says it to two agents, mean different threads."""
    try:
        return UUID(name)
    except ValueError:
        return uuid5(assistant.pk, dumps([caller.user and caller.user.identity, name]).decode())
