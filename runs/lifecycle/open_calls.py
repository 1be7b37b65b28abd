"""What a chat lacks when its step was cut short. A provider refuses a tool call with no result."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langgraph.channels import BaseChannel, LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from agentseek.core.compat.snapshots import EMPTY_CHANNEL, newest_try
from agentseek.core.compat.tool_calls import Update, is_tool_node, saved_results
from assistants.graphs import Graph
from runs.streaming.messages import Message

MESSAGES = "messages"
STOPPED = {"stopped": True}
_NO_RESULT = "The run was stopped before this tool gave its result. It may have had its effect."


def chat_of(values: Any) -> list[BaseMessage]:
    """The messages of a state or an input. Empty if it holds something else under that name."""
    given = values.get(MESSAGES) if isinstance(values, dict) else None
    return as_messages(given) if given else []


def as_messages(given: Any) -> list[BaseMessage]:
    with suppress(ValueError, NotImplementedError, KeyError, TypeError):
        return convert_to_messages(given if isinstance(given, list) else [given])
    return []


def open_calls(chat: Sequence[BaseMessage]) -> Iterator[tuple[BaseMessage, Any]]:
    """Each open call and its message. A result must follow its call, so only the newest count."""
    answered = {None, ""}
    for message in reversed(chat):
        if not isinstance(message, ToolMessage):
            calls = getattr(message, "tool_calls", []) + getattr(message, "invalid_tool_calls", [])
            yield from ((message, call) for call in calls if call["id"] not in answered)
            return
        answered.add(message.tool_call_id)


@dataclass
class Closing:
    """Works out what to add to the root graph's state, so that its chat can go on."""

    saver: BaseCheckpointSaver[Any]
    # What the run's clients were sent in its last step.
    streamed: Collection[Message] = ()
    # The ids of the calls that are about to get their result from elsewhere.
    answered: Collection[str] = ()
    # What finished tools wrote beside their results.
    _updates: Update = field(default_factory=list)

    async def missing(self, graph: Graph, state: StateSnapshot) -> list[BaseMessage]:
        """The results of the open calls, and then the steps that subgraphs have finished."""
        chat = chat_of(state.values)
        known, steps = {message.id for message in chat}, []
        for task in state.tasks:
            node = graph.nodes[task.name] if task.name in state.next else None
            if node is None or (inner := _agent_of(node)) is None:
                continue
            inner_state = await newest_try(self.saver, inner, state, task)
            if inner_state and (inner is node.bound or _continues(inner_state, chat)):
                whole = [*chat_of(inner_state.values), *await self.missing(inner, inner_state)]
                steps += self._without_drafts([x for x in whole if x.id and x.id not in known])
                known |= {message.id for message in steps}
        given = {x.tool_call_id for x in steps if isinstance(x, ToolMessage)}.union(self.answered)
        if not (calls := [pair for pair in open_calls(chat) if pair[1]["id"] not in given]):
            return steps
        saved = await self.saver.aget_tuple(state.config)
        results = saved_results((saved and saved.pending_writes) or ())
        return [*(self._result(*pair, results, known) for pair in calls), *steps]

    def writes(self, graph: Graph, state: StateSnapshot, added: list[BaseMessage]) -> Update:
        others = [pair for pair in self._updates if pair[0] in graph.stream_channels_list]
        if isinstance(graph.channels[MESSAGES], LastValue):
            return [*others, (MESSAGES, [*state.values[MESSAGES], *added])]
        return [*others, (MESSAGES, added)]

    def values(self, graph: Graph, state: StateSnapshot) -> dict[str, Any]:
        """The keys of the state that `writes` changes, other than its messages."""
        values: dict[str, Any] = {}
        for name, value in self._updates:
            if name in graph.stream_channels_list:
                earlier = values.get(name, state.values.get(name, EMPTY_CHANNEL))
                channel = cast(BaseChannel, graph.channels[name]).from_checkpoint(earlier)
                channel.update([value])
                values[name] = channel.get()
        return values

    def _without_drafts(self, steps: list[BaseMessage]) -> list[BaseMessage]:
        """A guardrail may have been about to check the last reply, so an unread one goes."""
        read = {message.id for message in self.streamed}
        last = steps[-1] if steps else None
        if isinstance(last, AIMessage) and not last.tool_calls and last.id not in read:
            return self._without_drafts(steps[:-1])
        return steps

    def _result(
        self, asking: BaseMessage, call: Any, results: dict[str, Update], known: Collection[Any]
    ) -> BaseMessage:
        about = {"tool_call_id": call["id"], "name": call["name"]}
        own_id = f"stopped-{asking.id}-{call['id']}"
        update = results.get(call["id"], [])
        if real := _answer_in((x for name, x in update if name == MESSAGES), call["id"]):
            self._updates += [(name, value) for name, value in update if name != MESSAGES]
            return real.model_copy(update={"id": real.id or own_id})
        # A worker that has died has saved no result, but may have streamed one.
        for shown in self.streamed:
            if shown.tool_call_id == call["id"] and not shown.namespace and shown.id not in known:
                status = "error" if shown.is_error else "success"
                return ToolMessage(shown.text, status=status, id=own_id, **about)
        mark = dict(STOPPED)
        return ToolMessage(_NO_RESULT, status="error", response_metadata=mark, id=own_id, **about)


def _agent_of(node: Any) -> Any:
    """The graph with messages that the node is, or that its function calls."""
    graphs = () if is_tool_node(node.bound) else (node.bound, *node.subgraphs)
    return next(
        (x for x in graphs if isinstance(x, Pregel) and MESSAGES in x.output_channels), None
    )


def _continues(inner: StateSnapshot, chat: list[BaseMessage]) -> bool:
    """A node may also give an agent a task of its own, whose messages are not the user's."""
    return any(x.id and x.id == last.id for last in chat[-1:] for x in chat_of(inner.values))


def _answer_in(writes: Iterable[Any], call_id: str) -> BaseMessage | None:
    written = (message for value in writes for message in as_messages(value))
    return next((x for x in written if getattr(x, "tool_call_id", None) == call_id), None)
