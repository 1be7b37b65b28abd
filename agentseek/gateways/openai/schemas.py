"""The body of a request for a chat completion."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, Json, field_validator, model_validator

from agentseek.core.http.schemas import Body, Name
from agentseek.gateways.openai.errors import ChatError

_OWN_TOOLS = "The agent runs its own tools, and cannot call the client's."
# For each field that asks for something that no graph can give: its harmless values, and why.
_LIMITED: dict[str, tuple[tuple[Any, ...], str]] = {
    "tool_choice": (("none", "auto"), _OWN_TOOLS),
    "function_call": (("none", "auto"), _OWN_TOOLS),
    "web_search_options": ((), "The agent chooses its own tools."),
    "n": ((1,), "An agent gives one reply."),
    "response_format": (({"type": "text"},), "The graph decides the form of its reply."),
    "modalities": ((["text"],), "The reply is text."),
    "audio": ((), "The reply is text."),
    "logprobs": ((False,), "The reply has no log probabilities."),
    "top_logprobs": ((0,), "The reply has no log probabilities."),
    "store": ((False,), "To keep a conversation, send the header X-Thread-Id."),
}
# A model is free to call none of these. Chat apps offer theirs with every message.
_OFFERED = ("tools", "functions")


class Part(Body):
    model_config = ConfigDict(extra="allow")

    type: str
    text: str | None = None

    @model_validator(mode="after")
    def _has_its_content(self) -> Self:
        if self.type not in self.model_fields_set:
            raise ValueError(f"a part of the type {self.type!r} needs a field of that name")
        return self


class Function(Body):
    name: str
    # A JSON object, as text. Read here, so that a faulty one is refused before a run fails on it.
    arguments: Json[dict[str, Any]]

    @field_validator("arguments", mode="before")
    @classmethod
    def _empty_means_none(cls, given: Any) -> Any:
        """Some models call a tool that has no parameters with an empty string."""
        return "{}" if isinstance(given, str) and not given.strip() else given


class ToolCall(Body):
    id: str
    type: Literal["function"] = "function"
    function: Function


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] = ""
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.role == "tool" and not self.tool_call_id:
            raise ValueError("a tool's message needs a `tool_call_id`")
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError("the message has no `content`")
        return self

    def as_input(self) -> dict[str, Any]:
        """LangChain reads OpenAI's form as it is."""
        return self.model_dump(exclude_none=True, round_trip=True)


class StreamOptions(Body):
    include_usage: bool = False


class ChatRequest(Body):
    """Any other field, such as `temperature`, reaches the graph under `configurable["openai"]`."""

    model_config = ConfigDict(extra="allow")

    model: Name = Field(description="A graph's id, or an assistant's id or name")
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    def settings(self) -> dict[str, Any]:
        """The fields that are the graph's business. Raises for one that cannot be obeyed."""
        given = {name: x for name, x in (self.model_extra or {}).items() if name not in _OFFERED}
        match given.get("tool_choice"):
            case {"type": "allowed_tools", "allowed_tools": {"mode": mode}}:
                given["tool_choice"] = mode
        for name, (harmless, reason) in _LIMITED.items():
            if name in given and given[name] not in harmless:
                detail = f"This value of `{name}` is not supported. {reason}"
                raise ChatError(400, "unsupported_parameter", detail, name)
        return {name: value for name, value in given.items() if name not in _LIMITED}
