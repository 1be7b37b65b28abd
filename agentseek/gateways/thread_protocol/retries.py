"""Taking back the messages of a try that a crash or an error cut off. A retry writes them anew."""

import json
from collections.abc import Iterator
from typing import Any

from runs.models import Run
from runs.streaming import log
from runs.streaming.frames import Frame
from runs.streaming.messages import Message, MessageReader
from runs.streaming.modes import Namespace
from runs.streaming.protocol import PREFIX, WITHDRAWN, event_params
from threads.messages import is_langchain_message


def begins_a_retry(frame: Frame) -> bool:
    return frame.name == WITHDRAWN or (frame.id > 0 and frame.name == "metadata")


class CutOff:
    """The messages that are withdrawn, or else those after the last states of an attempt's graphs.

    Making a `CutOff` queries the database.
    """

    def __init__(self, run: Run, retry: Frame) -> None:
        self._states: dict[Namespace, Any] = {}
        withdrawn = json.loads(retry.data) if retry.name == WITHDRAWN else None
        unsaved = []
        for frame in log.newest_first(run, before_id=retry.id):
            name, *levels = frame.name.split("|")
            if name == "metadata" or () in self._states:
                break
            if not withdrawn and any(_is_inside(tuple(levels), outer) for outer in self._states):
                continue
            if name in (f"{PREFIX}messages", WITHDRAWN):
                unsaved.append(frame)
            elif name == f"{PREFIX}values" and tuple(levels) not in self._states:
                self._states[tuple(levels)] = json.loads(frame.data)["data"]
        messages = MessageReader.of(reversed(unsaved)).messages.values()
        self._messages = [x for x in messages if not withdrawn or x.id in withdrawn]
        # The JS SDK finds a message by this label, which may differ from its node's name.
        logged = (json.loads(frame.data) for frame in unsaved if frame.name != WITHDRAWN)
        self._labels = {params["data"]["id"]: params["node"] for params in logged}

    def events(self, timestamp: int | None) -> Iterator[tuple[str, Namespace, bytes]]:
        """Each event's topic, namespace and params."""
        # The Python SDK holds back every later message until this one has ended.
        for message in (x for x in self._messages if not x.is_finished):
            data = {"event": "message-finish", "id": message.id, "metadata": {"cut_off": True}}
            params = event_params(message.namespace, data, timestamp, node=self._labels[message.id])
            yield "messages", message.namespace, params
        # The protocol has no event that removes a message. `useStream` drops one only when a
        # state has held it and the next state does not.
        for namespace, state in self._states.items():
            inside = [x for x in self._messages if _is_inside(x.namespace, namespace)]
            if inside and (extended := _with_messages(state, inside)):
                for values in (state | extended, state):
                    yield "values", namespace, event_params(namespace, values, timestamp)


def _is_inside(namespace: Namespace, outer: Namespace) -> bool:
    return namespace[: len(outer)] == outer


def _with_messages(state: Any, messages: list[Message]) -> dict[str, Any]:
    """The state's lists of messages, each with these added. A client may read any one of them."""
    extended = {}
    for key, items in state.items() if isinstance(state, dict) else ():
        if isinstance(items, list) and items and all(map(is_langchain_message, items)):
            held = {item["id"] for item in items}
            added = [x for x in messages if x.id not in held]
            extended[key] = items + [{"type": x.role, "id": x.id, "content": x.text} for x in added]
    return extended
