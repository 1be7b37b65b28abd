"""Running a graph for the thread protocol (v2), and how that protocol's events are logged.

An event's name is `v2/<topic>|<namespace...>` and its data is its `params`, so a reader can
filter it and send it on without parsing it. The root's lifecycle is not logged: readers take
it from the run's first and last events, which are there however the run ends.
"""

from collections import deque
from collections.abc import AsyncGenerator, Iterator
from itertools import count
from typing import Any
from urllib.parse import quote

import orjson
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Interrupt

from agentseek.core.compat import thread_protocol as compat
from agentseek.core.compat.pregel import TOOL_CALL_KEY
from agentseek.core.compat.withdrawals import Withdrawal, is_withdrawal
from agentseek.core.config.sizes import check_before_encoding
from agentseek.core.encoding import dumps
from assistants.graphs import Graph
from runs.spec import RunSpec, is_by_id
from runs.streaming.frames import now_in_milliseconds
from runs.streaming.modes import INTERRUPT, Namespace, Part, Sink, Subgraphs, with_cleared_errors

PREFIX = "v2/"
# The name of an event that lists the ids of messages which a later try replaces.
WITHDRAWN = "withdrawn"
MODES = ("values", "updates", "messages", "tools", "checkpoints", "tasks", "custom")

# A topic is an event's method, or `custom:<name>`. With it goes the event's `data`.
Payload = tuple[str, Any]


async def stream_protocol(
    graph: Graph,
    given: Any,
    config: RunnableConfig,
    arguments: dict[str, Any],
    spec: RunSpec,
    sink: Sink,
) -> None:
    """As `stream_modes`, but on every channel: who will subscribe to what is not known yet."""
    compat.THREAD_PROTOCOL.require()
    translator = _Translator(sink)
    if (resume := spec.resume) and is_by_id(resume):
        sink.emit(*_logged((), "input.answered", {"interrupt_ids": list(resume)}))
    parts = _parts(graph, given, config, arguments, sink)
    try:
        async for namespace, mode, data in Subgraphs().announce(parts):
            await translator.log(namespace, mode, data)
            await sink.keep_pace()
    finally:
        translator.release_values(())
        # Or a cancellation between two parts would leave the graph's nodes running.
        await parts.aclose()


def event_params(
    namespace: Namespace, data: Any, timestamp: int | None = None, **more: Any
) -> bytes:
    """`timestamp` is when the event happened, in milliseconds since 1970. The default is now."""
    timestamp = timestamp or now_in_milliseconds()
    return dumps({"namespace": namespace, "timestamp": timestamp, **more, "data": data})


def custom_topic(name: str) -> str:
    return f"custom:{quote(name, safe='', errors='replace')}"


def payloads(namespace: Namespace, mode: str, data: Any) -> Iterator[Payload]:
    """The protocol's form of a part, in the modes where that depends on no other part."""
    if mode == "updates":
        for node, update in data.items():
            if node not in (INTERRUPT, "__metadata__"):
                yield mode, {"node": node, "values": {} if update is None else update}
    elif mode == "custom":
        if name := _name_of(data):
            yield custom_topic(name), data if "payload" in data else {"name": name, "payload": data}
        else:
            yield mode, {"payload": data}
    elif mode == "tools" and not isinstance(data.get("delta", ""), str):
        yield mode, data | {"delta": dumps(data["delta"]).decode()}
    elif mode == "lifecycle":
        yield mode, _subgraph_status(namespace, data)
    elif mode in ("tools", "tasks"):
        yield mode, data


def question(interrupt_id: str, value: Any) -> Payload:
    # The protocol and the JS SDK say `payload`. The Python SDK reads `value`.
    return "input.requested", {"interrupt_id": interrupt_id, "payload": value, "value": value}


async def _parts(
    graph: Graph, given: Any, config: RunnableConfig, arguments: dict[str, Any], sink: Sink
) -> AsyncGenerator[Part]:
    """What the graph yields once its own transformers have seen it, and its interrupts."""
    transformers = _Transformers(graph) if graph.stream_transformers else None
    modes = list({*MODES, *(transformers.modes if transformers else ())})
    arguments = arguments | {"stream_mode": modes, "subgraphs": True}
    parts = compat.stream_parts(graph, given, config, arguments)
    try:
        async for part in parts:
            part["data"] = with_cleared_errors(part["type"], part["data"])
            namespace, mode, data = part["ns"], part["type"], part["data"]
            if part.get("interrupts"):
                # This part's values only repeat the last ones.
                yield namespace, INTERRUPT, part["interrupts"]
            elif mode == "values" and not namespace:
                sink.saw_values(data)
            if transformers and not is_withdrawal(mode, data):
                for shown in await transformers.apply(part):
                    yield shown
            elif not part.get("interrupts"):
                yield namespace, mode, data
    except BaseException as error:
        if transformers:
            await transformers.mux.afail(error)
        raise
    finally:
        await parts.aclose()
    if transformers:
        await transformers.mux.aclose()
        for shown in transformers.drain():
            yield shown


class _Transformers:
    """Only the transformers that the graph was compiled with: the channels need none."""

    def __init__(self, graph: Graph) -> None:
        self._passed: deque[Any] = deque()
        self.mux, self.modes, self._channels = compat.open_transformers(graph, self._passed.append)

    async def apply(self, part: dict[str, Any]) -> list[Part]:
        params = {"namespace": list(part["ns"]), "timestamp": now_in_milliseconds()}
        params |= {name: part[name] for name in ("data", "interrupts") if name in part}
        event: Any = {"type": "event", "method": part["type"], "params": params}
        await self.mux.apush(event)
        # Transformers that follow subgraphs swallow these, and our lifecycle needs them too.
        if part["type"] == "tasks" and not any(passed is event for passed in self._passed):
            self._passed.append(event)
        return list(self.drain())

    def drain(self) -> Iterator[Part]:
        while self._passed:
            event = self._passed.popleft()
            method, params = event["method"], event["params"]
            namespace, data = tuple(params["namespace"]), params["data"]
            if method not in (*MODES, "debug"):
                yield namespace, "custom", {"name": method.removeprefix("custom:"), "payload": data}
            elif method == "custom" and _name_of(data) in self._channels:
                # That channel is the transformer's. Sent there too, this event would come twice.
                yield namespace, method, orjson.Fragment(dumps(data))
            elif not params.get("interrupts"):
                yield namespace, method, data


class _Translator:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        # Clients pair values with the checkpoint before them. LangGraph yields it after them.
        self._values: dict[Namespace, tuple[str, bytes]] = {}
        self._raised_in: dict[str, Namespace] = {}
        # For each model call that is streaming: its namespace, its `node` and its message's id.
        self._speaking: dict[str, tuple[Namespace, str, str]] = {}
        self._has_spoken: set[str] = set()
        # By each message's id, its call and the metadata with which it came.
        self._sent: dict[str, tuple[str, dict[str, Any]]] = {}

    async def log(self, namespace: Namespace, mode: str, data: Any) -> None:
        sink = self.sink
        if mode == "checkpoints":
            sink.emit(*_logged(namespace, mode, _checkpoint(data)))
        if self._values and mode != "debug":
            self.release_values(namespace)
        if mode == "values":
            self._values[namespace] = _logged(namespace, mode, data)
        elif is_withdrawal(mode, data):
            self._withdraw(data[0])
        elif mode == "messages":
            self._message(namespace, *data)
        elif mode == INTERRUPT:
            await self._ask(namespace, data)
        elif mode == "tasks" and data.get("interrupts"):
            await sink.emit_question(*_logged(namespace, mode, data), is_root=not namespace)
        else:
            for topic, payload in payloads(namespace, mode, data):
                sink.emit(*_logged(namespace, topic, payload))

    def release_values(self, namespace: Namespace) -> None:
        """Log the values that are held for this graph and for the subgraphs inside it."""
        for held in [x for x in self._values if x[: len(namespace)] == namespace]:
            self.sink.emit(*self._values.pop(held))

    async def _ask(self, namespace: Namespace, interrupts: tuple[Interrupt, ...]) -> None:
        """An interrupt rises through each level. It is a question once it has reached the root."""
        for one in interrupts:
            origin = self._raised_in.setdefault(one.id, namespace)
            if not namespace:
                event = _logged(origin, *question(one.id, one.value))
                await self.sink.emit_question(*event, is_root=True)

    def _withdraw(self, withdrawal: Withdrawal) -> None:
        if ids := [key for key, (_, about) in self._sent.items() if withdrawal.covers(about)]:
            for message_id in ids:
                self._speaking.pop(self._sent.pop(message_id)[0], None)
            self.sink.emit(WITHDRAWN, dumps(ids))

    def _message(self, namespace: Namespace, item: Any, metadata: dict[str, Any]) -> None:
        if not isinstance(item, BaseMessage):
            self._message_event(namespace, metadata, str(metadata.get("run_id")), item)
        elif item.type not in ("remove", "tool"):
            start, *rest = compat.message_to_events(item, message_id=item.id)
            role = item.type if item.type in ("human", "system") else "ai"
            for event in (dict(start, role=role), *rest):
                self._message_event(namespace, metadata, f"whole:{item.id}", event)

    def _message_event(
        self, namespace: Namespace, metadata: dict[str, Any], call: str, event: Any
    ) -> None:
        node = metadata.get("langgraph_node", "")
        if call not in self._speaking:
            # The JS SDK tells messages apart by namespace and node, so two at once need two names.
            taken = {name for place, name, _ in self._speaking.values() if place == namespace}
            names = (f"{node}:{n}" if n > 1 else node for n in count(1))
            free = next(name for name in names if name not in taken)
            self._speaking[call] = namespace, free, event.get("id") or call
            self._sent[event.get("id") or call] = call, metadata
        _, label, message_id = self._speaking[call]
        # The Python SDK tells them apart by an id on every event.
        data = event | {"id": message_id}
        if event["event"] == "message-start":
            origin = {TOOL_CALL_KEY: metadata[TOOL_CALL_KEY]} if TOOL_CALL_KEY in metadata else {}
            data["metadata"] = event.get("metadata", {}) | {"langgraph_node": node} | origin
        elif event["event"] in ("message-finish", "error"):
            del self._speaking[call]
        # A reply's first token goes at once. Nobody can see a later one wait.
        is_token = event["event"] == "content-block-delta"
        may_wait = is_token and call in self._has_spoken
        self._has_spoken.update([call] * is_token)
        self.sink.emit(*_logged(namespace, "messages", data, node=label), may_wait)


def _name_of(custom_event: Any) -> str | None:
    name = custom_event.get("name") if isinstance(custom_event, dict) else None
    return name if isinstance(name, str) else None


def _logged(namespace: Namespace, topic: str, data: Any, **more: Any) -> tuple[str, bytes]:
    check_before_encoding("An event", data)
    return "|".join((PREFIX + topic, *namespace)), event_params(namespace, data, **more)


def _checkpoint(data: dict[str, Any]) -> dict[str, Any]:
    """Only the checkpoint's place: the rest repeats the state, and a config with credentials."""
    parent = (data["parent_config"] or {}).get("configurable", {}).get("checkpoint_id")
    return {
        "id": data["config"]["configurable"]["checkpoint_id"],
        **({"parent_id": parent} if parent else {}),
        "step": data["metadata"]["step"],
        "source": data["metadata"]["source"],
    }


def _subgraph_status(namespace: Namespace, data: dict[str, Any]) -> dict[str, Any]:
    label = next(level for level in namespace[::-1] if not level.isdigit() or level == namespace[0])
    name, _, task_id = label.partition(":")
    status = {"event": data["event"], "graph_name": name}
    if data["event"] == "started" and task_id:
        status["trigger_call_id"] = task_id
    if "tool_call_id" in data:
        status["cause"] = {"type": "toolCall", "tool_call_id": data["tool_call_id"]}
    if "error" in data:
        status["error"] = data["error"]["message"]
    return status
