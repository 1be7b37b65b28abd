"""The text of a stream. It can only grow, so the stream fails if the graph takes any of it back."""

import json
from collections.abc import Sequence
from typing import Any

from agentseek.gateways.openai.answer_nodes import AnswerNodes
from agentseek.gateways.openai.errors import ChatError
from agentseek.gateways.replies.kept import BLANK_LINE, Reply
from agentseek.gateways.replies.tokens import TokenReader
from agentseek.gateways.waiting import Question
from runs.streaming.frames import Frame
from runs.streaming.messages import Message, NewAttempt, TakenBack
from runs.streaming.modes import INTERRUPT
from threads.messages import messages_written, role_of, text_of, tool_calls_of


class Preview:
    """The messages that models stream, one after another, and at last the reply."""

    def __init__(self, answer_nodes: AnswerNodes | None = None) -> None:
        # Questions come from the log: the state lacks them if a repeat comes after their answer.
        self.questions: list[Question] = []
        self.answer_nodes = answer_nodes
        self._tokens = TokenReader()
        self._messages: list[Message] = []
        # The ids of the messages whose nodes have not returned yet.
        self._pending: set[str] = set()
        # By a tool call's id, the id of the message that made it.
        self._callers: dict[Any, Any] = {}
        # The ids of the messages whose tools have run.
        self._steps: set[Any] = set()
        # How far `take` has come: the number of messages begun, and the length of the last one.
        self._begun = self._length = 0
        # The messages of failed tries. If the run then fails, its own error is told instead.
        self._cut_off: list[Message] = []

    def read(self, frame: Frame) -> None:
        if frame.name.partition("|")[0] == "updates":
            # The token reader would take an update for the end of the node's other `Send`s too.
            self._read_update(frame)
            return
        read = self._tokens.read(frame)
        if isinstance(read, NewAttempt):
            self.questions = []
        if isinstance(read, TakenBack):
            self._cut_off += read.cut_off
        elif read and read.text == read.message.text:
            self._add(read.message)

    def take(self) -> str:
        """The text that has not been taken yet. Of two models at once, the later one waits."""
        text = ""
        while True:
            if self._begun:
                current = self._messages[self._begun - 1]
                text, self._length = text + current.text[self._length :], len(current.text)
                is_cut_off = any(current is message for message in self._cut_off)
                if is_cut_off and not text and self._messages[self._begun :]:
                    self._withdraw([current])
                if is_cut_off or not current.is_finished:
                    return text
            if self._begun == len(self._messages):
                return text
            text += BLANK_LINE if self._begun else ""
            self._begun, self._length = self._begun + 1, 0

    def finish(self, reply: Reply, question: str | None) -> None:
        """For a run that has succeeded. `question` is what the run has paused with, if anything."""
        self._withdraw(self._cut_off)
        self._withdraw(self._not_kept(reply, has_paused=question is not None))
        for message in self._messages:
            message.is_finished = True
        self._end_with(reply.text)
        self._messages += [_whole(question)] if question else []

    def _add(self, message: Message) -> None:
        nodes = self.answer_nodes
        if not (message.nodes[0] in nodes.names if nodes else message.is_reply):
            return
        # What an earlier one of the nodes has returned whole comes first in the reply.
        shown = {x.text for x in self._messages}
        earlier = nodes.texts_besides(message.nodes[0]) if nodes else []
        self._messages += [*(_whole(text) for text in earlier if text not in shown), message]
        self._pending.add(message.id)

    def _read_update(self, frame: Frame) -> None:
        update = json.loads(frame.data)
        if frame.name == "updates":
            known = {question["id"] for question in self.questions}
            self.questions += [x for x in update.get(INTERRUPT, ()) if x["id"] not in known]
            if self.answer_nodes:
                self.answer_nodes.read(update)
        for node, values in update.items():
            if written := messages_written(values):
                self._pending -= {x.id for x in self._messages if x.node == node}
            for message in written:
                for call in tool_calls_of(message, with_invalid=False):
                    self._callers[call.get("id")] = message.get("id")
                if role_of(message) == "tool":
                    self._steps.add(self._callers.get(message.get("tool_call_id")))

    def _not_kept(self, reply: Reply, has_paused: bool) -> list[Message]:
        """Messages are compared by text, since a node often returns a copy under another id."""
        kept = [text_of(x).strip() for x in reply.added if role_of(x) == "assistant"]
        kept = kept if reply.added else _texts_in(reply)
        ids, changed = {x.get("id") for x in reply.added}, []
        for message in self._messages:
            try:
                kept.remove(message.text.strip())
            except ValueError:
                changed.append(message)

        def stands(message: Message) -> bool:
            # A summary replaces the first steps of a long turn, which does not take them back.
            is_summarized = message.id in self._steps and message.id not in ids and bool(reply.text)
            is_waiting = has_paused and message.id in self._pending
            is_part = any(message.text.strip() in text for text in kept)
            return message.is_finished and (is_summarized or is_waiting or is_part)

        return [message for message in changed if not stands(message)]

    def _withdraw(self, messages: Sequence[Message]) -> None:
        gone = {id(message) for message in messages}
        if any(id(message) in gone for message in self._messages[: self._begun]):
            detail = "The agent has taken back text that was already sent. Discard this reply."
            raise ChatError(500, "reply_restarted", detail)
        self._messages = [message for message in self._messages if id(message) not in gone]

    def _end_with(self, text: str) -> None:
        """Add as much of the text as the last messages lack."""
        for start in range(len(self._messages)):
            shown = BLANK_LINE.join(message.text for message in self._messages[start:])
            if shown.strip() == text.strip():
                return
            if text.startswith(shown):
                self._messages[-1].text += text.removeprefix(shown)
                return
        self._messages += [_whole(text)] if text else []


def _whole(text: str) -> Message:
    return Message("", text=text, is_finished=True)


def _texts_in(reply: Reply) -> list[str]:
    """The texts of an output without messages."""
    data = json.loads(reply.text) if reply.is_data else None
    fields = data.values() if isinstance(data, dict) else ()
    return [text.strip() for text in (reply.text, *fields) if isinstance(text, str)]
