"""What a graph says about itself: its drawing, its schemas and its subgraphs."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from langchain_core.utils.pydantic import create_model_v2
from langgraph.channels import BaseChannel
from langgraph.pregel import Pregel

from agentseek.core.auth.access import Caller
from agentseek.core.compat.pydantic import standard_typed_dicts
from agentseek.core.errors import NotFound
from assistants.graphs import Graph, open_graph
from assistants.models import Assistant

logger = logging.getLogger("agentseek.graphs")


async def drawing(caller: Caller, assistant: Assistant, xray: int | bool = False) -> dict[str, Any]:
    async with _open(caller, assistant) as graph:
        drawn = (await graph.aget_graph(xray=xray)).to_json()
    for node in drawn["nodes"]:
        if isinstance(node.get("data"), dict):
            node["data"].pop("id", None)
    return drawn


async def schemas(caller: Caller, assistant: Assistant) -> dict[str, Any]:
    async with _open(caller, assistant) as graph:
        return {"graph_id": assistant.graph_id, **_schemas_of(graph)}


async def subgraphs(
    caller: Caller, assistant: Assistant, namespace: str | None, recurse: bool
) -> dict[str, Any]:
    async with _open(caller, assistant) as graph:
        found = {
            name: {"graph_id": assistant.graph_id, **_schemas_of(subgraph)}
            async for name, subgraph in graph.aget_subgraphs(namespace=namespace, recurse=recurse)
            if isinstance(subgraph, Pregel)
        }
    if namespace is not None and not found:
        raise NotFound(f"Graph {assistant.graph_id!r} has no subgraph {namespace!r}.")
    return found


def _open(caller: Caller, assistant: Assistant) -> AbstractAsyncContextManager[Graph]:
    ids = {"graph_id": assistant.graph_id, "assistant_id": str(assistant.pk)}
    configurable = {**assistant.context, **ids, **caller.configurable()}
    return open_graph(assistant.graph_id, "assistants.read", {"configurable": configurable})


def _schemas_of(graph: Graph) -> dict[str, Any]:
    with standard_typed_dicts():
        context = _or_none(graph.get_context_jsonschema)
        return {
            "input_schema": _or_none(graph.get_input_jsonschema),
            "output_schema": _or_none(graph.get_output_jsonschema),
            "state_schema": _or_none(lambda: _state_schema(graph)),
            "config_schema": context,
            "context_schema": context,
        }


def _state_schema(graph: Graph) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name in graph.stream_channels_list:
        if isinstance(channel := graph.channels[name], BaseChannel):
            field = {name: (channel.UpdateType, None)}
            is_described = _or_none(partial(_model_schema, name, field))
            fields |= field if is_described else {name: (Any, None)}
    return _model_schema(graph.get_name("State"), fields)


def _model_schema(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    return create_model_v2(name, field_definitions=fields).model_json_schema()


def _or_none(schema: Callable[[], dict[str, Any] | None]) -> dict[str, Any] | None:
    """A graph runs well with types that JSON Schema cannot describe."""
    try:
        return schema()
    except Exception as error:
        logger.info("A schema cannot be described: %s", error)
        return None
