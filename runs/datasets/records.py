"""A run as one line of JSON. See docs/datasets.md for its fields."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from cachetools import FIFOCache
from django.db import Error as DatabaseError

from agentseek.core.db.writer import group_by
from agentseek.core.encoding import describe_error, dumps
from agentseek.core.errors import ConfigError, RequestError
from checkpoints.serde import project_serde
from runs.datasets.chats import Chat, chat_in, is_reply
from runs.datasets.openai_shape import Mask, openai_messages
from runs.datasets.saved import MESSAGES, Saved
from runs.datasets.shared_messages import SharedMessages
from runs.datasets.turns import Outline, Turn, TurnReader, given_by, outlines_of
from runs.feedback.models import Feedback
from runs.models import Run, RunStatus
from threads.messages import Message, parsed_json, text_of

logger = logging.getLogger("agentseek.runs")

Record = dict[str, Any]

_PLAIN = (
    *("run_id", "thread_id", "parent_run_id", "graph_id", "graph_version"),
    *("assistant_id", "assistant_version", "rollout", "status", "has_paused"),
    *("created_at", "started_at", "ended_at"),
)
_ALSO_READ = ("cancel_reason", "rejections", "usage", "children_usage", "checkpoint_id")
_IF_READABLE = (
    *("error", "metadata", "context", "input", "command", "history"),
    *("messages", "tool_calls", "reply", "output", "interrupts"),
)
_REMEMBERED_BYTES = 8 * 1024 * 1024
# JSON allows these in a string, and some readers end a line at each.
_LINE_ENDS = {x.encode(): b"\\u%04x" % ord(x) for x in "\x85\u2028\u2029"}


def as_line(record: Record) -> bytes:
    line = dumps(record)
    for character, escape in _LINE_ENDS.items():
        line = line.replace(character, escape)
    return line + b"\n"


class Records:
    """Serves one export. Whatever a user wrote or a graph made goes through `mask`."""

    def __init__(self, mask: Mask) -> None:
        self._mask, self._serde = mask, SharedMessages(project_serde())
        # Each turn of a thread repeats the turns before it, and masking is most of their cost.
        self._converted = FIFOCache[bytes, tuple[Chat, int]](_REMEMBERED_BYTES, lambda x: x[1])

    def of(self, run_ids: Sequence[UUID]) -> Iterator[Record]:
        """In this order. A run that has been deleted since it was chosen is left out."""
        runs = Run.objects.undeleted().only(*_PLAIN, *_ALSO_READ).in_bulk(run_ids)
        outlines = outlines_of(list(runs.values()))
        feedback = Feedback.objects.filter(run__in=list(runs)).order_by("created_at", "pk")
        scores = group_by(feedback, lambda x: x.run_id)
        for key in (x for x in run_ids if x in runs):
            # One run's input is in memory at a time.
            yield self._record(runs.pop(key), outlines[str(key)], scores.get(key, []))

    def _record(self, run: Run, own: list[Outline], scores: list[Feedback]) -> Record:
        gaps: list[str] = []
        record = {name: getattr(run, name) for name in _PLAIN} | {
            "graph_version": run.graph_version or None,
            "cancel_reason": run.cancel_reason or None,
            "rejections": run.rejections or 0,
            "usage": run.total_usage,
            **dict.fromkeys(_IF_READABLE),
            "scores": [self._score(x, gaps) for x in scores],
        }
        turn, saved = Turn(), Saved(run, self._serde)
        with _noting(gaps, "The run"):
            run.refresh_from_db(fields=["kwargs", "metadata", "failure"])
            record |= self._asked(run)
            with _noting(gaps, "Its conversation"):
                turn = TurnReader(run, own, saved).read()
                record |= self._made(run, turn)
        if turn.output_at:
            with _noting(gaps, "Its output"):
                record["output"] = self._mask(_without_chat(saved.output(turn.output_at)))
        return record | {"gaps": turn.gaps + self._mask(gaps)}

    def _asked(self, run: Run) -> Record:
        spec, chat = run.spec, given_by(run)
        given = spec.input if spec.has_input else None
        if chat and isinstance(given, dict) and MESSAGES in given:
            given = self._mask(given | {MESSAGES: None}) | {MESSAGES: self._shown(chat)}
        else:
            given = self._mask(given)
        others = {"error": run.error, "metadata": run.metadata, "context": spec.context}
        return self._mask(others | {"command": spec.command or None}) | {"input": given}

    def _made(self, run: Run, turn: Turn) -> Record:
        if turn.history is None or turn.messages is None:
            return {}
        messages = self._shown(turn.messages)
        is_whole = turn.ends_the_chat and run.status == RunStatus.SUCCESS
        has_reply = messages and is_whole and is_reply(messages[-1])
        return {
            "history": self._shown(turn.history),
            "messages": messages,
            "tool_calls": _tool_calls(messages),
            "reply": text_of(messages[-1]) if has_reply else None,
            "interrupts": self._mask(turn.interrupts),
        }

    def _shown(self, chat: Chat) -> Chat:
        return [one for message in chat for one in self._as_openai(message)]

    def _as_openai(self, message: Message) -> Chat:
        if known := self._converted.get(key := dumps(message)):
            return known[0]
        converted = openai_messages(message, self._mask)
        if len(key) < _REMEMBERED_BYTES:
            self._converted[key] = converted, len(key)
        return converted

    def _score(self, feedback: Feedback, gaps: list[str]) -> Record:
        score = {"key": feedback.key, "score": feedback.score, "comment": None}
        with _noting(gaps, "A comment"):
            score["comment"] = self._mask(feedback.comment) or None
        return score | {
            "message_id": feedback.message_id or None,
            "made_by": feedback.made_by or None,
            "created_at": feedback.created_at,
        }


@contextmanager
def _noting(gaps: list[str], what: str) -> Iterator[None]:
    """One bad run must not end an export. The loss of the database must."""
    try:
        yield
    except DatabaseError:
        raise
    except (RequestError, ConfigError) as error:
        gaps.append(f"{what} cannot be read. {error}")
    except Exception as error:
        logger.warning("%s cannot be exported", what, exc_info=error)
        gaps.append(f"{what} cannot be read. {': '.join(describe_error(error).values())}")


def _without_chat(output: Any) -> Any:
    if isinstance(output, dict) and MESSAGES in output and chat_in(output):
        return {name: value for name, value in output.items() if name != MESSAGES} or None
    return output


def _tool_calls(messages: Chat) -> list[Record]:
    """A call that the run left open has no result."""
    calls: list[Record] = []
    waiting: list[Record] = []
    for message in messages:
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], parsed_json(call["function"]["arguments"])
            calls.append({"id": call["id"], "name": name, "args": arguments, "result": None})
            waiting.append(calls[-1])
        asking = next((x for x in waiting if x["id"] == message.get("tool_call_id")), None)
        if asking is not None:
            waiting.remove(asking)
            asking["result"] = message["content"]
    return calls
