"""Assistants as MCP tools: their names, their descriptions and their results."""

import re
from collections.abc import AsyncIterator
from itertools import count
from typing import Any, NamedTuple

from agentseek.core.auth.access import Caller
from agentseek.core.config.project import project
from agentseek.core.encoding import dumps
from agentseek.core.errors import Invalid, NotFound
from agentseek.gateways.inputs import input_schema, takes_object
from agentseek.gateways.mcp.schemas import with_short_messages
from agentseek.gateways.replies.kept import BLANK_LINE, reply_of
from agentseek.gateways.waiting import pause_of_run
from assistants import service
from assistants.models import Assistant
from assistants.schemas import AssistantSearch
from runs.models import Run, RunStatus
from runs.streaming.modes import INTERRUPT

PAGE = 50
_READ_AT_ONCE = 200
# MCP allows longer names, and periods, but the models that are offered the tools do not.
_LONGEST_NAME = 64
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]+")


class Tool(NamedTuple):
    name: str
    assistant: Assistant

    @property
    def unique_name(self) -> str:
        """This name stays valid when the older assistant that had the plain name is deleted."""
        suffix = f"_{self.assistant.pk.hex}"
        return _plain_name(self.assistant)[: _LONGEST_NAME - len(suffix)] + suffix

    async def as_json(self, caller: Caller) -> dict[str, Any]:
        assistant, schema = self.assistant, await input_schema(caller, self.assistant)
        schema = with_short_messages(schema)
        if not takes_object(schema):
            inner = {key: value for key, value in schema.items() if key != "$defs"}
            shared = {"$defs": schema["$defs"]} if "$defs" in schema else {}
            schema = {"properties": {"input": inner}, "required": ["input"], **shared}
        return {
            "name": self.name,
            "title": assistant.name,
            "description": assistant.description or f"Run the assistant {assistant.name}.",
            "inputSchema": schema | {"type": "object"},
        }

    async def graph_input(self, caller: Caller, arguments: dict[str, Any]) -> Any:
        if takes_object(await input_schema(caller, self.assistant)):
            return arguments
        if "input" not in arguments:
            raise Invalid(f"The tool {self.name} needs the argument `input`.")
        return arguments["input"]


async def page_from(caller: Caller, offset: int) -> tuple[list[Tool], bool]:
    """A page of the caller's tools, and whether there are more."""
    found = []
    async for tool in _tools(caller):
        found.append(tool)
        if len(found) > offset + PAGE:
            return found[offset:-1], True
    return found[offset:], False


async def find(caller: Caller, name: str) -> Tool:
    async for tool in _tools(caller):
        if name in (tool.name, tool.unique_name):
            return tool
    raise NotFound(f"There is no tool {name!r}.")


async def result_of(caller: Caller, run: Run | None, values: Any) -> dict[str, Any]:
    """A tool that fails is a result, which the calling model gets to read, and not an error."""
    if run is None or run.status == RunStatus.INTERRUPTED:
        return _failed("The run was cancelled.")
    if run.error:
        return _failed("{error}: {message}".format_map(run.error))
    notes = []
    if isinstance(values, dict) and INTERRUPT in values:
        pause = await pause_of_run(run, values[INTERRUPT])
        if pause.questions:
            asked = dumps([one["value"] for one in pause.questions]).decode()
            notes.append(f"The graph stopped for an answer, which a tool call cannot give: {asked}")
        notes += [pause.describe(run.thread_id)] if pause.goes_on else []
        # A graph that can still end has not failed. Told that it had, a model would start another.
        if not all("until" in one for one in pause.questions):
            return _failed(BLANK_LINE.join(notes))
    elif run.has_paused:
        return _failed("The graph stopped at a breakpoint, from which a tool call cannot go on.")
    text = BLANK_LINE.join(filter(None, [(await reply_of(caller, run, values)).text, *notes]))
    structured = {"structuredContent": values} if isinstance(values, dict) else {}
    return {"content": [{"type": "text", "text": text}], "isError": False, **structured}


async def _tools(caller: Caller) -> AsyncIterator[Tool]:
    """The oldest tool first, so that a new assistant never takes a name that is in use."""
    taken = set()
    for offset in count(0, _READ_AT_ONCE):
        query = AssistantSearch(limit=_READ_AT_ONCE, offset=offset, sort_order="asc")
        found = await service.search(caller, query)
        for assistant in found[:_READ_AT_ONCE]:
            if assistant.graph_id in project().graphs:
                tool = Tool(_plain_name(assistant), assistant)
                tool = Tool(tool.unique_name, assistant) if tool.name in taken else tool
                taken.add(tool.name)
                yield tool
        if len(found) <= _READ_AT_ONCE:
            return


def _plain_name(assistant: Assistant) -> str:
    return _NOT_IN_A_NAME.sub("_", assistant.name).strip("_")[:_LONGEST_NAME] or "assistant"


def _failed(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "isError": True}
