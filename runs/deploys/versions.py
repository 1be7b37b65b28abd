"""Which version of a graph is loaded: hashes of its structure, its state and its nodes' code."""

from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from agentseek.core.compat.runnables import structure_of
from agentseek.core.fingerprints import fingerprint
from assistants.factories import Factory
from assistants.graphs import Graph, graphs
from runs.deploys.code import code_hash, note_as_loaded


class Version(NamedTuple):
    whole: str
    state: str
    nodes: dict[str, str]


# By one of the graph's nodes, since each run gets a copy of the graph itself.
_known: WeakKeyDictionary[Any, Version] = WeakKeyDictionary()


@cache
def note_graphs() -> None:
    """Read the graphs' constants now, before a run, a factory or a route can change them."""
    code: list[Any] = []
    for graph in graphs().values():
        code += [graph.build] if isinstance(graph, Factory) else [graph, structure_of(graph)]
    note_as_loaded(code)


def version_of(graph: Graph) -> Version:
    note_graphs()
    key = next(iter(graph.nodes.values()))
    if key not in _known:
        nodes = {name: code_hash(node.bound) for name, node in graph.nodes.items()}
        state = fingerprint(
            {name: _kind(graph.channels[name]) for name in graph.stream_channels_list}
        )
        edges = {fingerprint([*ends, code_hash(route)]) for *ends, route in structure_of(graph)}
        _known[key] = Version(fingerprint([nodes, state, edges])[:16], state[:16], nodes)
    return _known[key]


def _kind(channel: Any) -> list[str]:
    held = channel.ValueType
    return [type(channel).__name__, getattr(held, "__name__", type(held).__name__)]
