"""Loading the project's graphs, and opening one with our saver and our store attached."""

import asyncio
import copy
import logging
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import fields, is_dataclass
from typing import Any

from django.db import Error as DatabaseError
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel
from pydantic import BaseModel

from agentseek.core.compat.parts import NotInstalled
from agentseek.core.compat.pregel import ambient_config
from agentseek.core.compat.sdk import AccessContext, server_runtime
from agentseek.core.config.imports import import_object
from agentseek.core.config.project import project
from agentseek.core.db.thread_pools import factory_threads
from agentseek.core.encoding import describe_error
from agentseek.core.errors import Invalid, NotFound, RequestError
from agentseek.core.lifetime import per_runtime
from agentseek.core.secrets import also_known
from agentseek.store.store import project_store
from assistants.factories import Factory
from assistants.graph_config import factory_config

logger = logging.getLogger("agentseek.graphs")

Graph = Pregel[Any, Any, Any, Any]
# Ending a run reads its state, so a factory that hangs must not hang that too.
_READ_SECONDS = 30


class FactoryError(RequestError):
    """Outside a run, a factory gave no graph. Most often it refused a client's context."""


@per_runtime
def graphs() -> dict[str, Graph | Factory]:
    """Every graph of the project. The first call imports them, and raises ConfigError."""
    return {graph_id: _load(graph_id, spec.path) for graph_id, spec in project().graphs.items()}


def check_graph_id(graph_id: str) -> None:
    if graph_id not in project().graphs:
        known = ", ".join(project().graphs)
        raise NotFound(f"There is no graph {graph_id!r}. This server has: {known}.")


def check_nodes(graph_id: str, names: Collection[str]) -> None:
    """LangGraph passes over a node that it lacks, so a misspelt breakpoint would stop nothing.

    A factory's nodes are not known before its run.
    """
    graph = graphs().get(graph_id) if names else None
    if isinstance(graph, Pregel) and (unknown := set(names) - {*graph.nodes, START, END}):
        known = ", ".join(name for name in graph.nodes if name != START)
        raise Invalid(f"Graph {graph_id!r} has no node {min(unknown)!r}. It has: {known}.")


@asynccontextmanager
async def open_graph(
    graph_id: str,
    purpose: AccessContext,
    config: RunnableConfig,
    saver: BaseCheckpointSaver[Any] | None = None,
    context: Any = None,
) -> AsyncIterator[Graph]:
    """A factory's resources stay open until the block ends."""
    check_graph_id(graph_id)
    source = graphs()[graph_id]
    if not isinstance(source, Factory):
        yield _attach(source, saver)
        return
    user = config["configurable"].get("langgraph_auth_user")
    runtime = source.takes_runtime and server_runtime(purpose, user, project_store(), context)
    config = factory_config(config, is_for_execution=purpose == "threads.create_run")
    async with AsyncExitStack() as stack:
        stack.enter_context(also_known(config["configurable"]))
        if purpose != "threads.create_run":  # A run has connections of its own.
            stack.enter_context(factory_threads.activated())
        try:
            async with asyncio.timeout(None if purpose == "threads.create_run" else _READ_SECONDS):
                with ambient_config(config, project_store(), context):
                    made = await source.call(config, runtime, stack)
            if not isinstance(made, Pregel | StateGraph):
                kind = type(made).__name__
                raise TypeError(f"The factory of {graph_id!r} gave {kind}, not a graph.")
            graph = _compiled(graph_id, made)
        except Exception as error:
            if purpose == "threads.create_run" or isinstance(error, DatabaseError):
                raise
            logger.warning("The factory of %r failed", graph_id, exc_info=error)
            cause = ": ".join(describe_error(error).values())
            raise FactoryError(f"The factory of {graph_id!r} failed with {cause}") from error
        yield _attach(graph, saver)


def fit_context(schema: Any, context: dict[str, Any]) -> Any:
    """The context as the graph takes it. It mirrors `configurable`, which may hold other keys."""
    if is_dataclass(schema) and isinstance(schema, type):
        names = {field.name for field in fields(schema) if field.init}
        context = {name: value for name, value in context.items() if name in names}
    elif not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return context if schema or context else None
    try:
        return schema(**context)
    except (TypeError, ValueError):
        if context:
            raise
        return None


def _load(graph_id: str, spec: str) -> Graph | Factory:
    config, key = project(), f"graphs.{graph_id}"
    found = import_object(config, key, spec)
    try:
        if isinstance(found, Pregel | StateGraph):
            return _compiled(graph_id, found)
        if not callable(found):
            raise TypeError(f"it is {type(found).__name__}, not a graph or a factory of graphs")
        return Factory(found)
    except (TypeError, ValueError, NotInstalled) as error:
        raise config.error(key, f"{spec}: {error}") from error


def _compiled(graph_id: str, graph: Graph | StateGraph[Any]) -> Graph:
    if isinstance(graph, StateGraph):
        return graph.compile()
    if isinstance(graph.checkpointer, BaseCheckpointSaver):
        _warn_of_own(graph_id, "checkpointer")
    if graph.store is not None and graph.store is not project_store():
        _warn_of_own(graph_id, "store")
    return graph


@per_runtime
def _warn_of_own(graph_id: str, part: str) -> None:
    logger.warning("Graph %r brings its own %s. It runs on the server's instead.", graph_id, part)


def _attach(graph: Graph, saver: BaseCheckpointSaver[Any] | None) -> Graph:
    # Not graph.copy(), which loses the allowlist that strict deserialisation needs.
    attached = copy.copy(graph)
    attached.checkpointer, attached.store = saver, project_store().for_this_run()
    return attached
