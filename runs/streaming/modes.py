"""Running a graph, and turning what it yields into the events of the stream modes."""

from collections.abc import AsyncIterator
from typing import Any, Literal, Protocol

from langchain_core.messages import BaseMessage, BaseMessageChunk, message_chunk_to_message
from langchain_core.runnables import RunnableConfig

from agentseek.core.encoding import dumps
from assistants.graphs import Graph

StreamMode = Literal[
    "values",
    "updates",
    "messages",
    "messages-tuple",
    "custom",
    "tasks",
    "checkpoints",
    "debug",
    "events",
    "tools",
]
INTERRUPT = "__interrupt__"
_TOOL_EVENTS = {
    "tool-started": "on_tool_start",
    "tool-output-delta": "on_tool_event",
    "tool-finished": "on_tool_end",
    "tool-error": "on_tool_error",
}
_PLACE = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")


class Sink(Protocol):
    """Where a run's events go."""

    def emit(self, name: str, data: bytes) -> None: ...

    async def emit_question(self, name: str, data: bytes, is_root: bool) -> None:
        """For an event that shows an interrupt. It is logged only once that can be answered."""

    def saw_values(self, values: Any, encoded: bytes | None = None) -> None:
        """The root graph's newest output. It spares reading the state back at the end."""

    async def keep_pace(self) -> None:
        """Wait if too much is still unsaved."""


async def stream_modes(
    graph: Graph,
    given: Any,
    config: RunnableConfig,
    arguments: dict[str, Any],
    kwargs: dict[str, Any],
    sink: Sink,
) -> None:
    """`arguments` are for `astream`, and `kwargs` are the run's."""
    asked = set(kwargs["stream_mode"])
    needed = {mode.removesuffix("-tuple") for mode in asked - {"events"}} | {"values"}
    arguments = arguments | {"stream_mode": list(needed), "subgraphs": kwargs["subgraphs"]}
    if "events" in asked:
        parts = _with_callback_events(graph, given, config, arguments, sink)
    else:
        parts = graph.astream(given, config, **arguments)
    translator = _Translator(asked, sink)
    async for part in parts:
        namespace, mode, data = part if kwargs["subgraphs"] else ((), *part)
        suffix = "".join(f"|{level}" for level in namespace)
        if mode == "messages":
            translator.message(suffix, *data)
        else:
            await translator.other(suffix, mode, data)
        await sink.keep_pace()


async def _with_callback_events(
    graph: Graph, given: Any, config: RunnableConfig, arguments: dict[str, Any], sink: Sink
) -> AsyncIterator[Any]:
    """Log each callback event, and yield the graph's own parts, which are among them."""
    root_id = str(config["run_id"])
    async for event in graph.astream_events(given, config, version="v2", **arguments):
        is_part = event["run_id"] == root_id and event["event"] == "on_chain_stream"
        part: Any = event["data"].get("chunk") if is_part else None
        if part is not None:
            _hide_configs(*part[-2:])
        if part is not None and _asks(*part[-2:]):
            await sink.emit_question("events", dumps(event), is_root=not any(part[:-2]))
        else:
            sink.emit("events", dumps(event))
        if part is not None:
            yield part


class _Translator:
    def __init__(self, asked: set[str], sink: Sink) -> None:
        self.asked, self.sink = asked, sink
        self.so_far: dict[str | None, BaseMessage] = {}
        self.tool_names: dict[str, str] = {}

    def message(self, suffix: str, message: BaseMessage, metadata: dict[str, Any]) -> None:
        if "messages-tuple" in self.asked:
            self.sink.emit(f"messages{suffix}", dumps((message, metadata)))
        if "messages" not in self.asked:
            return
        earlier = self.so_far.get(message.id)
        if earlier is None:
            self.sink.emit("messages/metadata", dumps({message.id: {"metadata": metadata}}))
        if isinstance(message, BaseMessageChunk):
            message = earlier + message if isinstance(earlier, BaseMessageChunk) else message
            self.sink.emit("messages/partial", dumps([message_chunk_to_message(message)]))
        else:
            self.sink.emit("messages/complete", dumps([message]))
        self.so_far[message.id] = message

    async def other(self, suffix: str, mode: str, data: Any) -> None:
        _hide_configs(mode, data)
        encoded = None
        if mode in self.asked:
            encoded = dumps(self._tool_event(data) if mode == "tools" else data)
            if _asks(mode, data):
                await self.sink.emit_question(mode + suffix, encoded, is_root=not suffix)
            else:
                self.sink.emit(mode + suffix, encoded)
        if mode == "values" and not suffix:
            self.sink.saw_values(data, encoded)

    def _tool_event(self, data: dict[str, Any]) -> dict[str, Any]:
        """LangGraph's tool event in the form that the SDKs type."""
        call_id = data["tool_call_id"]
        name = self.tool_names.setdefault(call_id, data.get("tool_name", ""))
        renamed = {"input": "input", "delta": "data", "output": "output", "message": "error"}
        details = {new: data[old] for old, new in renamed.items() if old in data}
        return {"event": _TOOL_EVENTS[data["event"]], "toolCallId": call_id, "name": name} | details


def _asks(mode: str, data: Any) -> bool:
    if mode == "debug":
        mode, data = "tasks", data["payload"]
    if mode == "tasks":
        return bool(data.get("interrupts"))
    return mode in ("values", "updates") and isinstance(data, dict) and INTERRUPT in data


def _hide_configs(mode: str, data: Any) -> None:
    """A checkpoint event repeats the run's whole config, credentials and all."""
    if mode == "debug" and data["type"] == "checkpoint":
        mode, data = "checkpoints", data["payload"]
    for name in ("config", "parent_config") if mode == "checkpoints" else ():
        if config := data[name]:
            whole = config["configurable"]
            data[name] = {"configurable": {key: whole[key] for key in _PLACE if key in whole}}
