"""What an A2A client sends, in version 0.3 or 1.0, and what that means to a graph."""

from collections.abc import Collection
from typing import Any, Literal, Self

from pydantic import AliasChoices, AliasPath, Field, model_validator

from agentseek.core.encoding import dumps
from agentseek.core.errors import Invalid
from agentseek.core.http.schemas import Metadata, Name
from agentseek.gateways.inputs import takes_messages, takes_object
from agentseek.gateways.jsonrpc import Params, RpcError
from runs.spec import is_by_id

_CONTENT_TYPE_NOT_SUPPORTED = -32005


def _or_in_file(name: str, old_name: str) -> Any:
    """Version 0.3 keeps a file's fields in an object of their own."""
    return Field(None, validation_alias=AliasChoices(name, AliasPath("file", old_name)))


class Part(Params):
    text: str | None = None
    data: Any = None
    raw: str | None = _or_in_file("raw", "bytes")
    url: str | None = _or_in_file("url", "uri")
    media_type: str | None = _or_in_file("mediaType", "mimeType")
    filename: str | None = _or_in_file("filename", "name")

    @model_validator(mode="after")
    def _one_content(self) -> Self:
        if sum(one is not None for one in (self.text, self.data, self.raw, self.url)) != 1:
            raise ValueError("a part holds one of text, data and a file")
        return self

    def as_block(self) -> dict[str, Any]:
        """The part as a LangChain message's block. A file's URL is passed on, never fetched."""
        if self.raw is None and self.url is None:
            text = dumps(self.data).decode() if self.text is None else self.text
            return {"type": "text", "text": text}
        kind = (self.media_type or "").partition("/")[0]
        block = {
            "type": kind if kind in ("image", "audio", "video") else "file",
            "base64": self.raw,
            "url": self.url,
            "mime_type": self.media_type,
            "extras": self.filename and {"filename": self.filename},
        }
        return {name: value for name, value in block.items() if value is not None}


class Message(Params):
    message_id: Name = Field(min_length=1)
    role: Literal["user", "ROLE_USER"]
    parts: list[Part] = Field(min_length=1)
    context_id: Name = ""
    task_id: Name = ""

    def as_input(self, schema: dict[str, Any]) -> Any:
        """Data that names the graph's input fields sets them. The rest is the user's message."""
        if not takes_object(schema):
            return _value_of(self.parts)
        known = schema.get("properties")
        given: dict[str, Any] = {}
        said = []
        for part in self.parts:
            if isinstance(part.data, dict) and (not known or part.data.keys() <= known.keys()):
                given |= part.data
            else:
                said.append(part)
        if not said:
            return given
        if not takes_messages(schema):
            advice = f"Send a data part with its fields: {', '.join(known or ())}."
            raise RpcError(_CONTENT_TYPE_NOT_SUPPORTED, f"This agent takes no messages. {advice}")
        if "messages" in given:
            raise Invalid("Give `messages` in a data part or as other parts, not both.")
        return given | {"messages": [{"role": "user", "content": _content_of(said)}]}

    @property
    def names_its_questions(self) -> bool:
        value = _value_of(self.parts)
        return bool(value) and is_by_id(value)

    def as_answers(self, asked: Collection[str]) -> dict[str, Any]:
        """The answers by interrupt id, so that none can reach any question but the task's own."""
        value = _value_of(self.parts)
        if self.names_its_questions:
            if unknown := value.keys() - set(asked):
                raise Invalid(f"The task is not waiting on interrupt {', '.join(sorted(unknown))}.")
            return value
        if len(asked) > 1:
            ids = ", ".join(asked)
            raise Invalid(f"Several questions wait. Send a data part keyed by their ids: {ids}.")
        return dict.fromkeys(asked, value)


class Configuration(Params):
    # Version 0.3 has `blocking`, and 1.0 has `return_immediately`.
    blocking: bool = True
    return_immediately: bool = False
    push_notification_config: Any = None
    task_push_notification_config: Any = None


class Sending(Params):
    message: Message
    configuration: Configuration = Configuration()
    metadata: Metadata = {}


class TaskQuery(Params):
    id: Name


def _value_of(parts: list[Part]) -> Any:
    return parts[0].data if len(parts) == 1 and parts[0].data is not None else _content_of(parts)


def _content_of(parts: list[Part]) -> str | list[dict[str, Any]]:
    blocks = [part.as_block() for part in parts]
    is_text = all(block["type"] == "text" for block in blocks)
    return "\n".join(block["text"] for block in blocks) if is_text else blocks
