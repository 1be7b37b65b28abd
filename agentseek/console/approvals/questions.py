"""The interrupts that wait on a thread, and turning a filled-in form into an answer."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from zlib import crc32

from asgiref.sync import async_to_sync
from django.http import QueryDict

from agentseek.console.shared.markup import tree, when
from agentseek.console.shared.redaction import redacted
from agentseek.console.shared.restoring import has_mask, restored
from agentseek.console.shared.waits import OpenWaits, open_waits, problem_of
from agentseek.core.auth.access import SERVER
from agentseek.core.config.options import options
from agentseek.core.db.fields import same_json
from agentseek.core.encoding import dumps, jsonable, parse_body
from agentseek.core.errors import Invalid, RequestError
from assistants.graphs import FactoryError
from checkpoints.questions import Questions
from checkpoints.serde import project_serde
from runs.models import paused_threads
from runs.waits.models import Wait
from runs.waits.tool_approvals import as_answer, tool_requests
from threads.models import Thread, ThreadStatus
from threads.state import thread_graph
from threads.summary import is_for_the_server

_DECISIONS = ("approve", "edit", "reject", "respond")


def typed_text(form: QueryDict, name: str) -> str:
    """A browser sends each line break of a text area as CRLF."""
    return form.get(name, "").replace("\r\n", "\n").strip()


def typed_json(text: str, what: str) -> Any:
    try:
        return parse_body(text.encode())
    except Invalid as error:
        raise Invalid(str(error).replace("The body", what, 1)) from None


@dataclass(frozen=True)
class ToolRequest:
    """A tool call that LangChain's human-in-the-loop middleware holds for review."""

    name: str
    args: dict[str, Any]
    description: str
    allowed: list[str]

    @classmethod
    def of(cls, request: dict[str, Any], allowed: Any) -> "ToolRequest":
        description = str(redacted(request).get("description") or "")
        decisions = [name for name in _DECISIONS if name in allowed]
        return cls(str(request["name"]), dict(request["args"]), description, decisions)

    def arguments(self) -> str:
        return tree(self.args, open_levels=4)

    def editable(self) -> str:
        return json.dumps(redacted(self.args), indent=2, ensure_ascii=False)

    def decision(self, form: QueryDict, number: int, thread: Thread) -> dict[str, Any]:
        kind = form.get(f"decision-{number}")
        message = typed_text(form, f"{kind}-{number}")
        if kind not in self.allowed:
            raise Invalid(f"Choose a decision for {self.name}: {', '.join(self.allowed)}.")
        if kind == "approve" and self._is_changed(typed_text(form, f"edit-{number}")):
            raise Invalid(
                f"You changed the arguments of {self.name}, and Approve would run the original "
                "ones. Approve with your arguments, or undo your changes."
            )
        if kind == "edit":
            args = typed_json(message, "The text of the arguments")
            if not isinstance(args, dict):
                raise Invalid("A tool's arguments must be a JSON object.")
            self._check_names(args, thread)
            edited = {"name": self.name, "args": restored(args, self.args)}
            return {"type": kind, "edited_action": edited}
        if kind == "respond" and not message:
            raise Invalid(f"Write the reply to give in place of {self.name}.")
        return {"type": kind, "message": message} if message else {"type": kind}

    def _is_changed(self, text: str) -> bool:
        with suppress(Invalid):
            return bool(text) and not same_json(typed_json(text, ""), redacted(self.args))
        return True

    def _check_names(self, args: dict[str, Any], thread: Thread) -> None:
        """A tool ignores an argument that it does not know, and uses its default instead."""
        if args.keys() <= self.args.keys():
            return
        known = dict.fromkeys([*self.args, *async_to_sync(_parameters_of)(thread, self.name)])
        if unknown := [name for name in args if name not in known]:
            names = ", ".join(known) or "none"
            raise Invalid(f"{self.name} has no argument {unknown[0]!r}. It has: {names}.")


async def _parameters_of(thread: Thread, tool_name: str) -> list[str]:
    """The tool's parameters, if a `ToolNode` of the graph or of its subgraphs has the tool."""
    try:
        async with thread_graph(SERVER, thread) as root:
            graphs = [root, *(inner for _, inner in root.get_subgraphs(recurse=True))]
    except (FactoryError, RequestError):
        return []
    nodes = [node for graph in graphs for node in getattr(graph, "nodes", {}).values()]
    tools = [getattr(node.bound, "tools_by_name", {}).get(tool_name) for node in nodes]
    return [name for tool in tools if tool for name in tool.args]


@dataclass(frozen=True)
class Question:
    id: str
    value: Any
    schema: dict[str, Any] | None
    # None for a plain `interrupt()`.
    wait: Wait | None = None

    @property
    def deadline(self) -> str:
        return when(self.wait.due_at) if self.wait and self.wait.due_at else ""

    @property
    def problem(self) -> str:
        return problem_of(self.wait) if self.wait else ""

    @property
    def key(self) -> str:
        """Tells this question from its node's next question, which has the same id."""
        return f"{self.id}-{crc32(dumps(redacted(self.value)))}"

    @property
    def requests(self) -> list[ToolRequest]:
        """Empty unless the question has one of the two forms in which LangChain asks."""
        try:
            return [ToolRequest.of(*pair) for pair in tool_requests(self.value, self.schema)]
        except (AttributeError, KeyError, TypeError, ValueError):
            return []

    def details(self) -> str:
        return tree(self.value, open_levels=4)

    def expected(self) -> str:
        return tree(self.schema) if self.schema else ""

    def answer(self, form: QueryDict, thread: Thread) -> tuple[Any, str]:
        """What the graph gets, and a summary for the log. The log outlives the thread, so it
        holds nothing that was typed.
        """
        if requests := self.requests:
            decisions = [one.decision(form, number, thread) for number, one in enumerate(requests)]
            pairs = zip(decisions, requests, strict=True)
            summary = ", ".join(f"{decision['type']} {one.name}" for decision, one in pairs)
            return as_answer(self.value, decisions), summary
        if not (text := typed_text(form, "answer")):
            raise Invalid("The answer is empty.")
        is_text = form.get("format") == "text"
        given = text if is_text else typed_json(text, "The answer")
        # The operator may have copied the question, masks and all, to hand it back corrected.
        if has_mask(given) and has_mask(redacted(self.value)):
            given = restored(given, jsonable(self.value))
        return given, "text" if is_text else "JSON"


def is_paused(thread: Thread) -> bool:
    return paused_threads().filter(pk=thread.pk).exists()


def questions_of(thread: Thread) -> list[Question]:
    listed = listed_questions(thread, open_waits([thread]))
    if listed and thread.status == ThreadStatus.ERROR:
        # If a node failed on its answer, a new answer replaces that one.
        waiting = Questions(options().database, project_serde(), str(thread.pk)).waiting
        return [question for question in listed if question.id in waiting]
    return listed if is_paused(thread) else []


def listed_questions(thread: Thread, waits: OpenWaits) -> list[Question]:
    """The questions that the thread's last run left. Only a paused thread's can be answered."""
    listed = (one for some in thread.interrupts.values() for one in some)
    return [
        Question(x["id"], x["value"], x.get("response_schema"), waits.get((thread.pk, x["id"])))
        for x in listed
        if not is_for_the_server(x["value"])
    ]
