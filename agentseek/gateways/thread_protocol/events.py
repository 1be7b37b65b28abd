"""A run's logged events as the thread protocol's."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple
from uuid import UUID

import orjson

from agentseek.gateways.thread_protocol.retries import CutOff
from runs.models import Run
from runs.streaming.frames import END, Frame
from runs.streaming.modes import INTERRUPT, TOOL_EVENTS, TOOL_FIELDS, Namespace
from runs.streaming.protocol import PREFIX, Payload, event_params, payloads, question

_INTERRUPT_KEY = f'"{INTERRUPT}"'.encode()
_PROTOCOL_TOOL_EVENTS = {classic: own for own, classic in TOOL_EVENTS.items()}


class Event(NamedTuple):
    topic: str
    namespace: list[str]
    seq: int
    # Clients drop an id that they have seen. `seq` would repeat on a thread that is made again.
    id: str
    params: bytes

    @property
    def method(self) -> str:
        return self.topic.partition(":")[0]

    def as_json(self) -> bytes:
        form = b'{"type":"event","event_id":"%b","seq":%d,"method":"%b","params":%b}'
        return form % (self.id.encode(), self.seq, self.method.encode(), self.params)


class RunEvents:
    """Translates one run's frames, in their order."""

    def __init__(self, run_id: UUID) -> None:
        self.run_id = run_id
        # None once the run has been rolled back.
        self.row: Run | None = None
        # An event that was logged without its time is given that of the last one that has one.
        self._timestamp: int | None = None
        self.is_superseded = False
        # What each retry cuts off, by the id of the frame that begins the retry.
        self.cut_off: dict[int, CutOff] = {}
        self._asked: set[str] = set()

    def of(self, frame: Frame) -> Iterator[Event]:
        name, *namespace = frame.name.split("|")
        event_id = f"{self.run_id}:{frame.id}"
        if name.startswith(PREFIX):
            yield Event(name.removeprefix(PREFIX), namespace, frame.seq, event_id, frame.data)
            return
        place = tuple(namespace)
        for index, (topic, data) in enumerate(self._translate(name, place, frame.data)):
            params = event_params(place, data, self._timestamp or self._began(1))
            yield Event(topic, namespace, frame.seq, f"{event_id}.{index}", params)
        if cut_off := self.cut_off.pop(frame.id, None):
            for index, (topic, place, params) in enumerate(cut_off.events(self._timestamp), 1):
                yield Event(topic, list(place), frame.seq, f"{event_id}.{index}", params)

    def _translate(self, name: str, namespace: Namespace, text: bytes) -> Iterator[Payload]:
        """The events that every run has, and the stream modes of one from the classic API."""
        if name == "metadata":
            self._timestamp = self._began(json.loads(text)["attempt"])
            yield "lifecycle", {"event": "running", "graph_name": self.row and self.row.graph_id}
        elif name == END:
            yield "lifecycle", self._ending(self._timed(text))
        elif name == "tasks" or (name == "values" and _INTERRUPT_KEY not in text):
            yield name, orjson.Fragment(text)
        elif name in ("values", "updates"):
            yield from self._state(name, namespace, json.loads(text))
        elif name == "tools":
            yield from payloads(namespace, name, _tool_event(json.loads(text)))
        elif name == "custom":
            yield from payloads(namespace, name, json.loads(text))
        elif name == "lifecycle":
            yield from payloads(namespace, name, self._timed(text))

    def _timed(self, text: bytes) -> dict[str, Any]:
        data = json.loads(text)
        self._timestamp = data.get("timestamp", self._timestamp)
        return data

    def _began(self, attempt: int) -> int | None:
        """A later attempt is taken to begin when the one before it was given up."""
        if self.row is None or self.row.started_at is None:
            return None
        ends = {past.attempt: past.ended_at for past in self.row.earlier_attempts or ()}
        return int(ends.get(attempt - 1, self.row.started_at).timestamp() * 1000)

    def _state(self, mode: str, namespace: Namespace, data: Any) -> Iterator[Payload]:
        if not (isinstance(data, dict) and INTERRUPT in data):
            yield from payloads(namespace, mode, data) if mode == "updates" else [(mode, data)]
            return
        # A subgraph's interrupt comes again from the root, and in each of the two modes.
        for one in () if namespace else data[INTERRUPT]:
            if one["id"] not in self._asked:
                self._asked.add(one["id"])
                yield question(one["id"], one["value"])

    def _ending(self, end: dict[str, Any]) -> dict[str, Any]:
        about = {"graph_name": end["graph_id"]}
        if end["status"] == "success":
            return {"event": "interrupted" if end["has_paused"] else "completed"} | about
        if end["status"] != "interrupted":
            error = end["error"] or {"error": end["status"], "message": ""}
            return {"event": "failed", "error": error["message"] or error["error"]} | about
        if self.is_superseded:
            # A page would show a failure as that of the run that it has just started.
            return {"event": "interrupted"} | about
        # After `interrupted` the Python SDK would go on waiting, for an answer that nobody owes.
        return {"event": "failed", "error": "The run was cancelled."} | about


def _tool_event(data: dict[str, Any]) -> dict[str, Any]:
    event = {"event": _PROTOCOL_TOOL_EVENTS[data["event"]], "tool_call_id": data["toolCallId"]}
    details = {own: data[classic] for own, classic in TOOL_FIELDS.items() if classic in data}
    return event | {"tool_name": data["name"]} | details
