"""Tasks and their events as JSON. Versions 0.3 and 1.0 of A2A say the same things differently."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from agentseek.core.errors import Gone
from agentseek.gateways.a2a.tasks import REPLY, WORKING, Task
from agentseek.gateways.replies.tokens import TokenReader
from runs.api.streams import ThreadAccess
from runs.streaming.messages import NewAttempt, TakenBack
from runs.streaming.readers import RunReader

_WRAPPERS = {"task": "task", "status-update": "statusUpdate", "artifact-update": "artifactUpdate"}


@dataclass(frozen=True)
class Wire:
    # Version 0.3 tags each object with its `kind`. 1.0 is protobuf's JSON, which wraps it instead.
    is_old: bool

    def task(self, task: Task) -> dict[str, Any]:
        """The task as `get` and `cancel` answer with it."""
        artifacts = [self._artifact(name, part) for name, part in task.artifacts.items()]
        fields = {"id": task.id, "contextId": task.context_id, "status": self._status(task)}
        return self._tagged("task", {**fields, "artifacts": artifacts})

    def sent(self, task: Task) -> dict[str, Any]:
        """The task as `send` answers with it, and as a stream's first event."""
        return self._wrapped("task", self.task(task))

    async def events(
        self, access: ThreadAccess, task: Task, reader: RunReader
    ) -> AsyncGenerator[Any]:
        """Through each sleep and wake-up, until the task is over or asks something."""
        yield self.sent(task)
        streamed = ""
        while task.is_running or task.is_asleep:
            if task.is_asleep:
                task = await task.woken(access)
            else:
                with closing(reader if reader.run_id == task.run.pk else task.follow()) as own:
                    async for text, is_more in _tokens(own):
                        if text:
                            streamed = streamed + text if is_more else text
                            yield self._artifact_update(task, REPLY, text, is_more, is_last=False)
                        else:
                            yield self._status_update(replace(task, state=WORKING), is_last=False)
                task = await task.reread(access.caller)
            if task.is_running:
                continue
            # An empty reply replaces streamed text that the graph has not kept.
            for name, part in (({REPLY: ""} if streamed else {}) | task.artifacts).items():
                # A client that only joins the pieces must not get the reply twice.
                is_sent = bool(streamed) and part == streamed
                yield self._artifact_update(task, name, "" if is_sent else part, is_sent, True)
            if task.is_asleep:
                streamed = task.artifacts.get(REPLY, "")
                yield self._status_update(task, is_last=False)
        yield self._status_update(task, is_last=True)

    def _status_update(self, task: Task, is_last: bool) -> dict[str, Any]:
        final = {"final": is_last} if self.is_old else {}
        return self._update("status-update", task, {"status": self._status(task), **final})

    def _artifact_update(
        self, task: Task, name: str, part: Any, append: bool, is_last: bool
    ) -> dict[str, Any]:
        fields = {"artifact": self._artifact(name, part), "append": append, "lastChunk": is_last}
        return self._update("artifact-update", task, fields)

    def _update(self, kind: str, task: Task, fields: dict[str, Any]) -> dict[str, Any]:
        return self._wrapped(kind, self._tagged(kind, _ids(task) | fields))

    def _status(self, task: Task) -> dict[str, Any]:
        state = task.state if self.is_old else f"TASK_STATE_{task.state.upper().replace('-', '_')}"
        message = {
            **_ids(task),
            "messageId": f"{task.run.pk}:{task.state}",
            "role": "agent" if self.is_old else "ROLE_AGENT",
            "parts": [self._part(part) for part in task.says],
        }
        said = {"message": self._tagged("message", message)} if task.says else {}
        timestamp = task.run.updated_at.isoformat().replace("+00:00", "Z")
        return {"state": state, "timestamp": timestamp, **said}

    def _artifact(self, name: str, part: Any) -> dict[str, Any]:
        return {"artifactId": name, "name": name, "parts": [self._part(part)]}

    def _part(self, part: Any) -> dict[str, Any]:
        kind = "text" if isinstance(part, str) else "data"
        return self._tagged(kind, {kind: part})

    def _tagged(self, kind: str, fields: dict[str, Any]) -> dict[str, Any]:
        return {"kind": kind, **fields} if self.is_old else fields

    def _wrapped(self, kind: str, fields: dict[str, Any]) -> dict[str, Any]:
        return fields if self.is_old else {_WRAPPERS[kind]: fields}


def _ids(task: Task) -> dict[str, Any]:
    return {"taskId": task.id, "contextId": task.context_id}


async def _tokens(reader: RunReader) -> AsyncIterator[tuple[str, bool]]:
    """The newest message's text, and whether that adds to the piece before.

    So a retry's message replaces the broken one, and parallel models are not mixed together.
    An empty text says that an attempt has begun.
    """
    tokens, begun = TokenReader(), list[str]()
    # A log that has expired belongs to a run that has ended, whose whole reply comes next.
    with suppress(Gone):
        async for frames in reader.frames():
            for read in map(tokens.read, frames):
                if isinstance(read, TakenBack):
                    is_shown = any([x.id] == begun[-1:] for x in read.cut_off)
                    if is_shown or isinstance(read, NewAttempt):
                        yield "", False
                elif read:
                    if read.message.id not in begun:
                        begun.append(read.message.id)
                        yield read.text, False
                    elif read.message.id == begun[-1]:
                        yield read.text, True
