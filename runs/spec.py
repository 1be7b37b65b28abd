"""What a caller asked a run to do. It is stored as `Run.kwargs`, which clients see."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from agentseek.core.compat.pregel import is_interrupt_id

StreamMode = Literal[
    "values",
    "updates",
    "messages",
    "messages-tuple",
    "custom",
    "tasks",
    "checkpoints",
    "debug",
    "events",
    "tools",
    "lifecycle",
]
Durability = Literal["sync", "async", "exit"]
# The keys of `configurable` that name a checkpoint.
CHECKPOINT_KEYS = ("checkpoint_ns", "checkpoint_id", "checkpoint_map")


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    # The version that was asked for by its number. Any other run gets its thread's.
    assistant_version: int | None = None
    input: Any = None
    # `resume`, `update` and `goto`. With a command, `input` is not used.
    command: dict[str, Any] | None = None
    # Once the run is queued, these two include its assistant's settings.
    config: dict[str, Any] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)
    stream_mode: list[StreamMode] = field(default_factory=list)
    interrupt_before: Literal["*"] | list[str] | None = None
    interrupt_after: Literal["*"] | list[str] | None = None
    webhook: str | None = None
    feedback_keys: list[str] | None = None
    langsmith_tracer: dict[str, Any] | None = None
    # The run is stateless, and its thread is deleted after it.
    temporary: bool = False
    # Whether the events of subgraphs are streamed.
    subgraphs: bool = False
    # Whether the log is kept for RUN_EVENTS_TTL_SECONDS.
    resumable: bool = False
    durability: Durability = "async"
    # The run logs the thread protocol's events, and not those of `stream_mode`.
    protocol: bool = False
    # The keys of `config` and of `context` that came from the assistant.
    from_assistant: dict[str, list[str]] = field(default_factory=dict)
    # Whatever else an auth handler, or a later release, has put in the stored form.
    extra: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_kwargs(cls, kwargs: Mapping[str, Any]) -> Self:
        known = {name: value for name, value in kwargs.items() if name in _STORED}
        others = kwargs.keys() - known.keys() - {"checkpoint_during"}
        return cls(**known, extra={name: kwargs[name] for name in others})

    def as_kwargs(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _STORED}
        values = {name: x for name, x in values.items() if x or name not in _STORED_IF_SET}
        return values | {"checkpoint_during": self.saves_each_step} | self.extra

    @property
    def configurable(self) -> dict[str, Any]:
        return self.config.get("configurable", {})

    @property
    def checkpoint_id(self) -> str | None:
        """The checkpoint to start from, if the caller chose one."""
        return self.configurable.get("checkpoint_id")

    @property
    def resume(self) -> Any:
        """The answer to an interrupt, or None."""
        return (self.command or {}).get("resume")

    @property
    def has_input(self) -> bool:
        return self.input is not None and not self.command

    @property
    def goes_on(self) -> bool:
        """Whether the run only continues the thread's step, perhaps with an update of the state."""
        return not (self.has_input or self.resume is not None or (self.command or {}).get("goto"))

    @property
    def replaces_a_pause(self) -> bool:
        return self.resume is None and not self.goes_on

    @property
    def saves_each_step(self) -> bool:
        return self.durability != "exit"


_STORED = tuple(one.name for one in fields(RunSpec) if one.name != "extra")
_STORED_IF_SET = ("assistant_version", "protocol", "from_assistant")


def is_by_id(resume: Any) -> bool:
    """As LangGraph tells a map of interrupt ids from an answer that is itself an object."""
    return isinstance(resume, dict) and all(map(is_interrupt_id, resume))
