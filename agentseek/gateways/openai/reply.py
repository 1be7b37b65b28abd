"""Which of a run's text is its reply, and in what order that is sent."""

import json
from collections.abc import Collection
from typing import Any

from agentseek.gateways.openai.errors import ChatError
from agentseek.gateways.openai.questions import Question
from runs.streaming.frames import Frame
from runs.streaming.messages import Message, MessageReader, NewAttempt
from runs.streaming.modes import INTERRUPT
from threads.messages import text_of

STREAM_MODES = ("messages-tuple", "updates")


class Reply:
    """The messages that answer the user, one after another, with a blank line between them."""

    def __init__(self, answer_nodes: Collection[str]) -> None:
        self.questions: list[Question] = []
        self._answer_nodes = answer_nodes
        self._reader = MessageReader()
        self._messages: list[Message] = []
        # Those of earlier attempts, which a retry may write again.
        self._earlier: list[Message] = []
        # How far `take` has come: the number of messages begun, and the length of the last one.
        self._begun = self._length = 0

    def read(self, frame: Frame) -> None:
        if frame.name == "updates":
            # Not for the reader, which would take it for the end of the node's other `Send`s too.
            self._read_update(json.loads(frame.data))
            return
        read = self._reader.read(frame)
        if isinstance(read, NewAttempt):
            self._withdraw(read.cut_off)
            self._earlier, self.questions = list(self._messages), []
        elif read and read.text and read.text == read.message.text:
            self._add(read.message)

    def finish(self, last_words: str = "") -> None:
        """Call it once the run has succeeded."""
        # A node's retry policy or a model's fallback has replaced a message that broke off.
        newest = {message.task: message for message in self._messages}
        self._withdraw([x for x in self._messages if not x.is_finished and newest[x.task] is not x])
        self._messages += [Message("", text=last_words)] if last_words else []
        for message in self._messages:
            message.is_finished = True

    def take(self) -> str:
        """The text that has not been taken yet. Of two models at once, the later one waits."""
        text = ""
        while True:
            if self._begun:
                current = self._messages[self._begun - 1]
                text, self._length = text + current.text[self._length :], len(current.text)
                if not current.is_finished:
                    return text
            if self._begun == len(self._messages):
                return text
            text += "\n\n" if self._begun else ""
            self._begun, self._length = self._begun + 1, 0

    def _add(self, message: Message) -> None:
        if not self._answers(message):
            return
        self._withdraw([x for x in self._earlier if x.task == message.task])
        # A node often returns a copy of what a model has just streamed, under another id.
        said = (x.text.strip() for x in self._messages)
        if not (message.is_finished and message.text.strip() in said):
            self._messages.append(message)

    def _answers(self, message: Message) -> bool:
        if not self._answer_nodes:
            return message.is_reply
        is_spoken = message.role == "ai" and not message.is_inside_tool
        return is_spoken and message.nodes[0] in self._answer_nodes

    def _withdraw(self, messages: list[Message]) -> None:
        gone = {message.id for message in messages}
        if any(message.id in gone for message in self._messages[: self._begun]):
            detail = "The agent had to begin its reply again, after a part of it had been sent."
            raise ChatError(500, "reply_restarted", detail)
        self._messages = [message for message in self._messages if message.id not in gone]

    def _read_update(self, update: dict[str, Any]) -> None:
        known = {question["id"] for question in self.questions}
        self.questions += [x for x in update.get(INTERRUPT, ()) if x["id"] not in known]
        for node, values in update.items():
            if text := _plain_reply(values):
                name = f"{node}:{len(self._messages)}"
                self._add(Message(name, node=node, task=name, text=text, is_finished=True))


def _plain_reply(values: Any) -> str:
    """LangGraph streams message objects, but not a message that is a dict or a (role, text)."""
    given = values.get("messages") if isinstance(values, dict) else None
    last: Any = given[-1] if given and isinstance(given, list) else given
    for pair in (given, last):
        if isinstance(pair, list) and len(pair) == 2 and pair[0] in ("assistant", "ai"):
            return text_of({"content": pair[1]})
    # A newer LangGraph has made an object of it by now, but one without a model's metadata.
    is_plain = isinstance(last, dict) and not last.get("response_metadata")
    is_spoken = is_plain and last.get("role", last.get("type")) in ("assistant", "ai")
    return text_of(last) if is_spoken else ""
