"""Running a graph, and turning what it yields into the events of the stream modes."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any, Protocol, cast

from langchain_core.messages import (
    BaseMessage,
    BaseMessageChunk,
    RemoveMessage,
    message_chunk_to_message,
)
from langchain_core.runnables import RunnableConfig

from agentseek.core.compat.pregel import TOOL_CALL_KEY, GraphDrained
from agentseek.core.compat.withdrawals import Withdrawal, is_withdrawal
from agentseek.core.config.sizes import check_before_encoding
from agentseek.core.encoding import describe_error, dumps
from agentseek.core.secrets import cleared, cleared_error
from assistants.graphs import Graph
from runs.spec import RunSpec
from runs.streaming.frames import now_in_milliseconds
from threads.snapshots import checkpoint_json

Namespace = tuple[str, ...]
# A namespace, a mode, and what the graph yielded in that mode.
Part = tuple[Namespace, str, Any]
INTERRUPT = "__interrupt__"
TOOL_EVENTS = {
    "tool-started": "on_tool_start",
    "tool-output-delta": "on_tool_event",
    "tool-finished": "on_tool_end",
    "tool-error": "on_tool_error",
}
TOOL_FIELDS = {"input": "input", "delta": "data", "output": "output", "message": "error"}


class Sink(Protocol):
    """Where a run's events go."""

    def emit(self, name: str, data: bytes, may_wait: bool = False) -> None:
        """An event that `may_wait` is held for up to 30 ms, to share a commit with others."""

    async def emit_question(self, name: str, data: bytes, is_root: bool) -> None:
        """Log an event that shows an interrupt, but only once the interrupt can be answered."""

    def saw_values(self, values: Any, encoded: bytes | None = None) -> None:
        """The root graph's newest output. It spares reading the state back at the end."""

    async def keep_pace(self) -> None:
        """Wait if too much is still unsaved."""


async def stream_modes(
    graph: Graph,
    given: Any,
    config: RunnableConfig,
    arguments: dict[str, Any],
    spec: RunSpec,
    sink: Sink,
) -> None:
    """`arguments` are for `astream`."""
    asked: set[str] = set(spec.stream_mode)
    needed = {mode.removesuffix("-tuple") for mode in asked - {"events", "lifecycle"}} | {"values"}
    subgraphs = Subgraphs() if "lifecycle" in asked else None
    is_nested = spec.subgraphs or subgraphs is not None
    modes = list(needed | {"tasks"} if subgraphs else needed)
    arguments = arguments | {"stream_mode": modes, "subgraphs": is_nested}
    parts: Any
    if "events" in asked:
        parts = _with_callback_events(graph, given, config, arguments, sink)
    else:
        parts = graph.astream(given, config, **arguments)
    translator = _Translator(asked, sink)
    # Closed here, or a cancellation between two parts would leave the graph's nodes running.
    async with aclosing(parts):
        async for part in subgraphs.announce(parts) if subgraphs else parts:
            namespace, mode, data = part if is_nested else cast(Part, ((), *part))
            if namespace and not spec.subgraphs and mode != "lifecycle":
                continue
            suffix = "|".join(("", *namespace))
            if is_withdrawal(mode, data):
                translator.withdraw(data[0])
            elif mode == "messages":
                translator.message(suffix, *data)
            else:
                await translator.other(suffix, mode, data)
            await sink.keep_pace()


class Subgraphs:
    """Tells from the `tasks` parts when each subgraph starts and ends."""

    def __init__(self) -> None:
        # For each running subgraph, the tool call that it runs under, if any.
        self._running: dict[Namespace, str | None] = {}
        # Only a subgraph's first task names that tool call, so what comes before it must wait.
        self._early: dict[Namespace, list[Part]] = {}

    async def announce(self, parts: AsyncGenerator[Part]) -> AsyncGenerator[Part]:
        """The parts, with `lifecycle` parts around those of each subgraph."""
        try:
            async for part in parts:
                for ready in self._around(part):
                    yield ready
        except (Exception, asyncio.CancelledError) as error:
            is_stopped = isinstance(error, GraphDrained | asyncio.CancelledError)
            for ready in self._end(self._open(), error, is_stopped):
                yield ready
            raise
        for ready in self._end(self._open(), None, False):
            yield ready

    def _around(self, part: Part) -> Iterator[Part]:
        namespace, mode, data = part
        if namespace and namespace not in self._running:
            if mode in ("values", "checkpoints", "debug"):
                self._early.setdefault(namespace, []).append(part)
                return
            if mode == "tasks":
                yield from self._start(namespace, data.get("metadata", {}).get(TOOL_CALL_KEY))
        if mode == "tasks" and "result" in data:
            # A subgraph that keeps its state between calls has no task id in its namespace.
            labels, depth = {f"{data['name']}:{data['id']}", data["name"]}, len(namespace)
            own = [x for x in self._open() if x[:depth] == namespace and labels & {*x[depth:]}]
            yield from self._end(own, data["error"], bool(data["interrupts"]))
        yield part

    def _open(self) -> list[Namespace]:
        return [*self._running, *self._early]

    def _start(self, namespace: Namespace, call_id: str | None) -> Iterator[Part]:
        self._running[namespace] = call_id
        yield self._part(namespace, {"event": "started"})
        yield from self._early.pop(namespace, ())

    def _end(self, namespaces: list[Namespace], error: Any, has_paused: bool) -> Iterator[Part]:
        ending: dict[str, Any] = {"event": "interrupted" if has_paused else "completed"}
        if error and not has_paused:
            cause = error if isinstance(error, BaseException) else Exception(error)
            ending = {"event": "failed", "error": describe_error(cause)}
        for namespace in sorted(namespaces, key=len, reverse=True):
            if namespace not in self._running:
                yield from self._start(namespace, None)
            yield self._part(namespace, ending)
            del self._running[namespace]

    def _part(self, namespace: Namespace, data: dict[str, Any]) -> Part:
        call_id = self._running[namespace]
        # The id is handed down to every level, but the call started only the first. A number
        # marks a sibling: the second subgraph that one task runs.
        outer = range(1, len(namespace) - namespace[-1].isdigit())
        is_cause = call_id and all(self._running.get(namespace[:n]) != call_id for n in outer)
        cause = {"tool_call_id": call_id} if is_cause else {}
        where_and_when = {"namespace": namespace, "timestamp": now_in_milliseconds()}
        return namespace, "lifecycle", data | where_and_when | cause


async def _with_callback_events(
    graph: Graph, given: Any, config: RunnableConfig, arguments: dict[str, Any], sink: Sink
) -> AsyncGenerator[Any]:
    """Log each callback event, and yield the graph's own parts, which are among them."""
    root_id = str(config["run_id"])
    events: Any = graph.astream_events(given, config, version="v2", **arguments)
    # A model's first token can overtake its own callback event. CopilotKit reads tokens from
    # `messages` until it sees such an event, and would then show that one twice.
    has_streamed = False
    held: list[Any] = []
    async with aclosing(events):
        async for event in events:
            is_part = event["run_id"] == root_id and event["event"] == "on_chain_stream"
            part: Any = event["data"].get("chunk") if is_part else None
            if part is not None:
                _hide_configs(*part[-2:])
                event["data"]["chunk"] = (*part[:-1], with_cleared_errors(*part[-2:]))
            elif event["event"].endswith("_error"):
                event["data"] = with_cleared_errors("events", event["data"])
            if part is not None and _asks(*part[-2:]):
                await sink.emit_question("events", dumps(event), is_root=not any(part[:-2]))
            elif part is None or not is_withdrawal(*part[-2:]):
                sink.emit("events", dumps(event))
            has_streamed = has_streamed or event["event"] == "on_chat_model_stream"
            if part is not None:
                held.append(part)
            while held and (has_streamed or not _is_token(*held[-1][-2:])):
                yield held.pop(0)


def _is_token(mode: str, data: Any) -> bool:
    return mode == "messages" and isinstance(data[0], BaseMessageChunk)


class _Translator:
    def __init__(self, asked: set[str], sink: Sink) -> None:
        self.asked, self.sink = asked, sink
        self.so_far: dict[str | None, BaseMessage] = {}
        self.speaking: set[str | None] = set()
        self.tool_names: dict[str, str] = {}
        # The suffix and the metadata with which each message was sent.
        self.sent: dict[str | None, tuple[str, dict[str, Any]]] = {}
        # Every token of a reply comes with the same metadata.
        self.metadata: dict[str, Any] | None = None
        self.metadata_json = b""

    def message(self, suffix: str, message: BaseMessage, metadata: dict[str, Any]) -> None:
        self.sent[message.id] = suffix, metadata
        # A reply's first token goes at once. Nobody can see a later one wait, or a tool call's.
        is_token = isinstance(message, BaseMessageChunk) and bool(message.content)
        may_wait = not is_token or message.id in self.speaking
        if is_token:
            self.speaking.add(message.id)
        if "messages-tuple" in self.asked:
            if metadata is not self.metadata:
                self.metadata, self.metadata_json = metadata, dumps(metadata)
            pair = b"[%b,%b]" % (dumps(message), self.metadata_json)
            self.sink.emit(f"messages{suffix}", pair, may_wait)
        if "messages" not in self.asked:
            return
        earlier = self.so_far.get(message.id)
        if earlier is None:
            about = {message.id: {"metadata": metadata}}
            self.sink.emit("messages/metadata", dumps(about), may_wait)
        if isinstance(message, BaseMessageChunk):
            message = earlier + message if isinstance(earlier, BaseMessageChunk) else message
            self.sink.emit("messages/partial", dumps([message_chunk_to_message(message)]), may_wait)
        else:
            self.sink.emit("messages/complete", dumps([message]), may_wait)
        self.so_far[message.id] = message

    def withdraw(self, withdrawal: Withdrawal) -> None:
        """In the form in which LangGraph streams a node's removal of a message."""
        for message_id, (suffix, metadata) in list(self.sent.items()):
            if message_id and withdrawal.covers(metadata):
                self.message(suffix, RemoveMessage(id=message_id), metadata)
                del self.sent[message_id]

    async def other(self, suffix: str, mode: str, data: Any) -> None:
        _hide_configs(mode, data)
        encoded = None
        if mode in self.asked:
            check_before_encoding("An event", data)
            data = with_cleared_errors(mode, data)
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
        details = {new: data[old] for old, new in TOOL_FIELDS.items() if old in data}
        if data["event"] == "tool-started":
            # Some models number their calls afresh in each reply.
            self.tool_names[call_id] = data["tool_name"]
            details.setdefault("input", None)
        name = self.tool_names.get(call_id, "")
        return {"event": TOOL_EVENTS[data["event"]], "toolCallId": call_id, "name": name} | details


def _asks(mode: str, data: Any) -> bool:
    if mode == "debug":
        mode, data = "tasks", data["payload"]
    if mode == "tasks":
        return bool(data.get("interrupts"))
    return mode in ("values", "updates") and isinstance(data, dict) and INTERRUPT in data


def with_cleared_errors(mode: str, data: Any) -> Any:
    """Remove credentials from a part's errors, in a copy: a node may be reading the same stream."""
    if mode in ("tasks", "events") and (error := data.get("error")):
        clear = cleared_error if isinstance(error, BaseException) else cleared
        return data | {"error": clear(error)}
    if mode == "tools" and data.get("event") == "tool-error":
        return data | {"message": cleared(data["message"])}
    if mode == "checkpoints" and any(task.get("error") for task in data["tasks"]):
        return data | {"tasks": [with_cleared_errors("tasks", task) for task in data["tasks"]]}
    if mode == "debug":
        inner = "checkpoints" if data["type"] == "checkpoint" else "tasks"
        return data | {"payload": with_cleared_errors(inner, data["payload"])}
    if mode == "messages" and isinstance(data[0], dict) and data[0].get("event") == "error":
        return cleared(data[0]), *data[1:]
    return data


def _hide_configs(mode: str, data: Any) -> None:
    """A checkpoint event repeats the run's whole config, credentials and all."""
    if mode == "debug" and data["type"] == "checkpoint":
        mode, data = "checkpoints", data["payload"]
    for name in ("config", "parent_config") if mode == "checkpoints" else ():
        if config := data[name]:
            data[name] = {"configurable": checkpoint_json(config)}
