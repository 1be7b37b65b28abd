"""What a thread's graph knows about one of its tools."""

from agentseek.core.auth.access import SERVER
from agentseek.core.errors import RequestError
from assistants.graphs import FactoryError
from threads.models import Thread
from threads.state import thread_graph


async def parameters_of(thread: Thread, tool_name: str) -> list[str]:
    """The tool's parameters, if a `ToolNode` of the graph or of its subgraphs has the tool."""
    try:
        async with thread_graph(SERVER, thread) as root:
            graphs = [root, *(inner for _, inner in root.get_subgraphs(recurse=True))]
    except (FactoryError, RequestError):
        return []
    nodes = [node for graph in graphs for node in getattr(graph, "nodes", {}).values()]
    tools = [getattr(node.bound, "tools_by_name", {}).get(tool_name) for node in nodes]
    return [name for tool in tools if tool for name in tool.args]
