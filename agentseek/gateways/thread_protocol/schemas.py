"""What clients of the thread protocol (v2) send, and the form of a refusal."""

from typing import Annotated, Any, Literal, Self

from langchain_protocol import ErrorCode
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, model_validator

from agentseek.core.compat.parts import NotInstalled
from agentseek.core.errors import LimitExceeded, RequestError
from agentseek.core.http.schemas import (
    Body,
    GraphDict,
    GraphValue,
    M,
    Metadata,
    Name,
    Text,
    validated,
)
from assistants.schemas import GraphConfig
from runs.schemas import Breakpoints, MultitaskStrategy, Tracing
from runs.streaming.protocol import MODES, custom_topic
from threads.schemas import SendIn

CHANNELS = (*MODES, "lifecycle", "input")
Count = Annotated[int, Field(ge=0, le=2**53, strict=True)]


class ProtocolError(RequestError):
    """A refusal with one of the protocol's codes."""

    def __init__(self, code: ErrorCode, detail: str) -> None:
        super().__init__(detail)
        self.code = code


def refusal(command_id: int | None, error: RequestError) -> dict[str, Any]:
    code = "permission_denied" if error.status in (401, 403) else "invalid_argument"
    code = "not_supported" if isinstance(error, NotInstalled) else code
    code = error.code if isinstance(error, ProtocolError) else code
    wait = {"meta": {"retry_after": error.retry_after}} if isinstance(error, LimitExceeded) else {}
    return {"type": "error", "id": command_id, "error": code, "message": str(error), **wait}


def parse(model: type[M], data: Any) -> M:
    """Unlike the rest of the API, this protocol answers a malformed request with 400."""
    return validated(model, data, RequestError)


def _topic(channel: str) -> str:
    kind, _, name = channel.partition(":")
    if kind == "custom" and name:
        return custom_topic(name)
    if channel not in CHANNELS:
        raise ValueError(f"there is no channel {channel!r}. Use {', '.join(CHANNELS)}, custom:NAME")
    return channel


class Subscription(Body):
    channels: list[Annotated[Text, AfterValidator(_topic)]] = Field(min_length=1, max_length=100)
    namespaces: list[list[str]] = Field([], max_length=1000)
    depth: Count | None = Field(None, description="How many levels below one of `namespaces`")
    since: Count = Field(0, description="Send only the events with a higher `seq`")

    def wants(self, topic: str, namespace: list[str]) -> bool:
        family = topic.partition(":" if topic.startswith("custom") else ".")[0]
        if topic not in self.channels and family not in self.channels:
            return False
        return any(self._reaches(prefix, namespace) for prefix in self.namespaces or [[]])

    def _reaches(self, prefix: list[str], namespace: list[str]) -> bool:
        below = len(namespace) - len(prefix)
        if below < 0 or (self.depth is not None and below > self.depth):
            return False
        pairs = zip(prefix, namespace, strict=False)
        return all(wanted in (level, level.partition(":")[0]) for wanted, level in pairs)


class Unsubscription(Body):
    subscription_id: str


class Command(Body):
    id: Count
    method: Text
    params: dict[str, Any] = {}


class RunStart(Body):
    assistant_id: Name
    input: GraphValue = None
    config: GraphConfig = GraphConfig()
    context: GraphDict | None = None
    metadata: Metadata = {}
    langsmith_tracer: Tracing | None = None
    interrupt_before: Breakpoints | None = None
    interrupt_after: Breakpoints | None = None
    multitask_strategy: MultitaskStrategy = Field(
        "enqueue", validation_alias=AliasChoices("multitask_strategy", "multitaskStrategy")
    )


class Answer(BaseModel):
    """Not a `Body`, since null is an answer, and a missing one is a mistake."""

    interrupt_id: Name
    response: GraphValue


class InputRespond(Body):
    responses: list[Answer] = Field(min_length=1)
    update: GraphValue = None
    goto: Text | SendIn | list[Text | SendIn] = []
    config: GraphConfig = GraphConfig()
    metadata: Metadata = {}

    @model_validator(mode="before")
    @classmethod
    def _one_or_many(cls, data: dict[str, Any]) -> dict[str, Any]:
        return data if data.get("responses") is not None else data | {"responses": [data]}

    @model_validator(mode="after")
    def _once_each(self) -> Self:
        if len({answer.interrupt_id for answer in self.responses}) < len(self.responses):
            raise ValueError("an interrupt is answered twice")
        return self


class CommandOut(BaseModel):
    type: Literal["success", "error"]
    id: int
    result: dict[str, Any] | None = None
    meta: dict[str, int] | None = None
    error: ErrorCode | None = None
    message: str | None = None
