"""A run's messages and tool calls, read from its log.

The log holds tokens in one of three formats: `messages` events, `messages/partial` events, or the
thread protocol's. It holds none of a model tagged `nostream`, since LangGraph does not yield them.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from agentseek.core.compat.pregel import graph_namespace, is_inside_tool, task_of
from runs.models import Run
from runs.streaming import log
from runs.streaming.frames import Frame
from runs.streaming.modes import INTERRUPT, Namespace
from runs.streaming.protocol import PREFIX, WITHDRAWN
from threads.messages import text_of, tool_calls_of, type_of


@dataclass
class Message:
    """A message, as far as it has been read."""

    id: str
    # "ai", "tool", "human" or "system".
    role: str = "ai"
    # The namespace of the graph whose node wrote the message. The root graph's is empty.
    namespace: Namespace = ()
    node: str = ""
    # Equal for the messages of one execution of a node, and for those of its retry. The thread
    # protocol does not log it.
    task: str = ""
    is_inside_tool: bool = False
    text: str = ""
    # The names of the tools that the message calls, by each call's place in it.
    tool_calls: dict[Any, str] = field(default_factory=dict)
    # For a tool's result: the call that it answers, and whether that failed.
    tool_call_id: str | None = None
    is_error: bool = False
    # The last token has come. The message is in the thread's state only once its node has ended.
    is_finished: bool = False

    @property
    def is_spoken(self) -> bool:
        """Whether a graph says the message, and not a tool's own model."""
        return self.role == "ai" and not self.is_inside_tool

    @property
    def is_reply(self) -> bool:
        """Whether the root graph says the message to the user."""
        return self.is_spoken and not self.namespace

    @property
    def nodes(self) -> list[str]:
        """The nodes that the message was written in, from the root graph's down to its own."""
        return [*(level.partition(":")[0] for level in self.namespace), self.node]


@dataclass(frozen=True)
class Piece:
    """An event has added to a message. `text` is the new text, and may be empty."""

    message: Message
    text: str


@dataclass(frozen=True)
class TakenBack:
    """Messages of a try that has failed. They will never reach the state."""

    cut_off: list[Message]


@dataclass(frozen=True)
class NewAttempt(TakenBack):
    """The run's first attempt or a retry. A retry writes an unfinished node's messages anew."""


class MessageReader:
    """Give `read` a run's frames in order, or make one from a stored log with `of_last_step`."""

    def __init__(self) -> None:
        # The present attempt's messages, by id, in the order in which they began.
        self.messages: dict[str, Message] = {}
        self._has_tuples = False

    @classmethod
    def of(cls, frames: Iterable[Frame]) -> Self:
        reader = cls()
        for frame in frames:
            reader.read(frame)
        return reader

    @classmethod
    def of_last_step(cls, run: Run, most_frames: int | None = None) -> Self:
        """What was written since the log last showed the state, or since the attempt began.

        Reading the log queries the database.
        """
        first_id = None
        for frame in islice(log.newest_first(run), most_frames):
            if frame.name == "metadata" or _shows_state(frame):
                break
            first_id = frame.id
        # Read again and not kept, since each event may repeat the whole reply so far.
        return cls.of(() if first_id is None else log.oldest_first(run, first_id))

    def unfinished(self) -> list[Message]:
        return [message for message in self.messages.values() if not message.is_finished]

    def read(self, frame: Frame) -> Piece | TakenBack | None:
        name, *levels = frame.name.split("|")
        namespace = tuple(levels)
        if name == "metadata":
            cut_off, self.messages = self.unfinished(), {}
            return NewAttempt(cut_off)
        if name == "messages":
            self._has_tuples = True
            return self._read_tuple(namespace, *json.loads(frame.data))
        # A run that asked for both classic formats logs each token twice, the tuple first.
        if name.startswith("messages/") and not self._has_tuples:
            return self._read_partial(name, json.loads(frame.data))
        if name == f"{PREFIX}messages":
            return self._read_block_event(namespace, json.loads(frame.data))
        if name == f"{PREFIX}tools":
            return self._read_tool_event(namespace, json.loads(frame.data)["data"])
        if name == WITHDRAWN:
            return self._take_back(json.loads(frame.data))
        if name in ("values", "updates") and not namespace:
            self._finish_nodes(frame)
        return None

    def _take_back(self, ids: list[str]) -> TakenBack:
        return TakenBack([self.messages.pop(x) for x in ids if x in self.messages])

    def _begin(self, message_id: str, namespace: Namespace, metadata: dict[str, Any]) -> Message:
        if message_id not in self.messages:
            self.messages[message_id] = Message(
                message_id,
                namespace=namespace,
                node=metadata.get("langgraph_node", ""),
                task=task_of(metadata),
                is_inside_tool=is_inside_tool(metadata),
            )
        return self.messages[message_id]

    def _read_tuple(
        self, namespace: Namespace, item: Any, metadata: dict[str, Any]
    ) -> Piece | TakenBack:
        if item["type"] == "remove":
            return self._take_back([item["id"]])
        message = self._begin(self._id_of(item, metadata), namespace, metadata)
        if not item["type"].endswith("Chunk"):
            return _replace(message, item, is_finished=True)
        message.role, message.is_finished = type_of(item), item.get("chunk_position") == "last"
        for chunk in item.get("tool_call_chunks") or ():
            place = chunk.get("id") if chunk.get("index") is None else chunk["index"]
            message.tool_calls[place] = message.tool_calls.get(place, "") + (chunk["name"] or "")
        return _append(message, text_of(item))

    def _id_of(self, item: Any, metadata: dict[str, Any]) -> str:
        """LangChain ends a stream with an empty chunk, without the id that a provider chose."""
        is_mark = item.get("chunk_position") == "last" and not item["content"]
        if not is_mark or item["id"] in self.messages or item.get("tool_call_chunks"):
            return item["id"]
        task = task_of(metadata)
        return next((x.id for x in reversed(self.unfinished()) if x.task == task), item["id"])

    def _read_partial(self, name: str, data: Any) -> Piece | TakenBack | None:
        if name != "messages/metadata":
            if data[0].get("type") == "remove":
                return self._take_back([data[0]["id"]])
            message = self._begin(data[0]["id"], (), {})
            return _replace(message, data[0], is_finished=name == "messages/complete")
        for message_id, about in data.items():
            self._begin(message_id, graph_namespace(about["metadata"]), about["metadata"])
        return None

    def _read_block_event(self, namespace: Namespace, params: dict[str, Any]) -> Piece:
        event = params["data"]
        message = self._begin(event["id"], namespace, event.get("metadata", {}))
        message.role = event.get("role", message.role)
        message.is_finished = event["event"] in ("message-finish", "error")
        block, delta = event.get("content", {}), event.get("delta", {})
        if block.get("type") in ("tool_call", "tool_call_chunk"):
            message.tool_calls[event["index"]] = block.get("name") or ""
        return _append(message, delta["text"] if delta.get("type") == "text-delta" else "")

    def _read_tool_event(self, namespace: Namespace, event: dict[str, Any]) -> Piece | None:
        """The thread protocol sends a tool's result here, and not among the messages."""
        if event["event"] not in ("tool-finished", "tool-error"):
            return None
        result = event.get("output", event.get("message"))
        if not (isinstance(result, dict) and result.get("type") == "tool"):
            text = result if isinstance(result, str) else json.dumps(result)
            status = "error" if event["event"] == "tool-error" else "success"
            result = {"type": "tool", "content": text, "status": status}
        call_id = event["tool_call_id"]
        message = self._begin(result.get("id") or f"result:{call_id}", namespace, {})
        return _replace(message, result | {"tool_call_id": call_id}, is_finished=True)

    def _finish_nodes(self, frame: Frame) -> None:
        """`messages/partial` does not mark a last token, but a node that has ended is silent."""
        if not (unfinished := self.unfinished()):
            return
        updated = json.loads(frame.data) if frame.name == "updates" else ()
        for message in unfinished:
            message.is_finished = _shows_state(frame) or message.nodes[0] in updated


def _shows_state(frame: Frame) -> bool:
    """Whether a step of the root graph ends here. An interrupt comes while other nodes go on."""
    is_values = frame.name in ("values", f"{PREFIX}values")
    return is_values and f'"{INTERRUPT}":'.encode() not in frame.data


def _append(message: Message, text: str) -> Piece:
    message.text += text
    return Piece(message, text)


def _replace(message: Message, item: dict[str, Any], is_finished: bool) -> Piece:
    """Apply an event that holds all of the message so far."""
    earlier, message.text = message.text, text_of(item)
    message.role, message.is_finished = type_of(item), is_finished
    message.tool_calls = {n: x.get("name") or "" for n, x in enumerate(tool_calls_of(item))}
    message.tool_call_id, message.is_error = item.get("tool_call_id"), item.get("status") == "error"
    return Piece(message, message.text[len(earlier) :])
