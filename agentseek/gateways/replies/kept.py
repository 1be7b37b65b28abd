"""The reply: what the graph kept at the end of a run, whatever its models wrote on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from langgraph.constants import END

from agentseek.core.auth.access import Caller
from agentseek.core.compat.checkpoint import last_node
from agentseek.core.encoding import dumps
from agentseek.gateways.replies.added import added_by, graph_of
from assistants.graphs import Graph
from runs.models import Run
from threads.messages import Message, messages_in, role_of, text_of
from threads.schemas import CheckpointRef
from threads.state import at

# Between two messages of one reply.
BLANK_LINE = "\n\n"


@dataclass(frozen=True)
class Reply:
    text: str = ""
    # The model's message that the text ends with, if it does.
    message: Message = field(default_factory=dict)
    # All the messages that the run added and the graph kept.
    added: Sequence[Message] = ()
    # The output holds neither messages nor a text, and so `text` is its JSON.
    is_data: bool = False


async def reply_of(
    caller: Caller,
    run: Run,
    output: Any,
    since: Run | None = None,
    chosen: Sequence[Message] | None = None,
) -> Reply:
    """The last message that the run added to `output`, which is in its JSON form.

    What was added from the start of `since`, an earlier run, counts too. With `chosen` the reply
    is those messages instead, each as the graph kept it.
    """
    first, messages = since or run, messages_in(output)
    # A run that begins with a command is a chat client's answer to a question.
    is_chat = bool(messages_in(first.spec.input) or first.spec.command)
    if messages is None or not (messages or is_chat):
        return Reply() if run.has_paused else _without_messages(output, is_chat)
    added = await added_by(caller, first, messages, run.has_paused)
    # A system message is a note to the model, and no turn of the chat.
    turns = [x for x in added if role_of(x) != "system"]
    ends = [len(turns)] if chosen is None else sorted({_end_of(x, turns) for x in chosen})
    texts, message = [], {}
    for end in filter(None, ends):
        if role_of(turns[end - 1]) == "assistant":
            message = turns[end - 1]
            texts.append(text_of(message))
        elif role_of(turns[end - 1]) == "tool":
            message = {}
            texts.append(await _from_tools(caller, run, output, turns[:end]))
    return Reply(BLANK_LINE.join(filter(None, texts)), message, added)


def lone_text(value: Any) -> Any:
    """The text in the likes of {"answer": "At nine."}. Any other value is returned as it is."""
    fields = list(value.values()) if isinstance(value, dict) else []
    return fields[0] if len(fields) == 1 and isinstance(fields[0], str) else value


def _without_messages(output: Any, is_chat: bool) -> Reply:
    output = lone_text(output) if is_chat else output
    if isinstance(output, str):
        return Reply(output)
    if is_chat and output in (None, [], {}):
        return Reply()
    return Reply(dumps(output).decode(), is_data=True)


def _end_of(written: Message, turns: list[Message]) -> int:
    """How many turns there are up to this message. 0 if the graph has not kept it."""
    key = (lambda x: x.get("id")) if written.get("id") else text_of
    return max((n for n, x in enumerate(turns, 1) if key(x) == key(written)), default=0)


async def _from_tools(caller: Caller, run: Run, output: Any, turns: list[Message]) -> str:
    """A chat also ends with tools' results if a guardrail has removed the reply to them.

    So only the graph can tell whether the results are meant for the user.
    """
    results = [*takewhile(lambda x: role_of(x) == "tool", reversed(turns))][::-1]
    async with graph_of(caller, run) as graph:
        final = _final_tools(graph, None if run.has_paused else await _last_node(graph, run))
    if all(result.get("name") in final for result in results):
        return BLANK_LINE.join(filter(None, map(text_of, results)))
    # With `ToolStrategy`, the model gives its structured response by calling a tool.
    structured = output.get("structured_response") if isinstance(output, dict) else None
    return "" if structured is None else dumps(structured).decode()


async def _last_node(graph: Any, run: Run) -> str | None:
    place = at(run.thread_id, CheckpointRef(checkpoint_id=run.checkpoint_id))
    saved = await graph.checkpointer.aget_tuple(place)
    return saved and last_node(saved.checkpoint)


def _final_tools(graph: Graph, last: str | None) -> set[str]:
    """The tools with `return_direct`, and the tools of a `ToolNode` with which the graph ends."""
    names = set()
    for one in (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))):
        edges = getattr(getattr(one, "builder", None), "edges", ())
        for node_name, node in getattr(one, "nodes", {}).items():
            tools = getattr(node.bound, "tools_by_name", {})
            is_last = one is graph and (node_name == last or (node_name, END) in edges)
            names |= {name for name, tool in tools.items() if is_last or tool.return_direct}
    return names
