from datetime import datetime
from typing import Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel, Field, model_validator
from pydantic.alias_generators import to_snake

from agentseek.core.config.project import project
from agentseek.core.http.schemas import Body, GraphDict, GraphValue, Metadata, Name, Text
from assistants.schemas import GraphConfig, VersionNumber
from runs.spec import StreamMode
from threads.schemas import CheckpointRef, CommandIn, Strategy

Status = Literal["pending", "running", "success", "error", "timeout", "interrupted"]
MultitaskStrategy = Literal["enqueue", "reject", "interrupt", "rollback"]
CancelAction = Literal["interrupt", "rollback"]
Breakpoints = Literal["*"] | list[Text]
_A_CENTURY_IN_SECONDS = 100 * 366 * 86400


class Tracing(Body):
    project_name: Name | None = None
    example_id: UUID | None = None


class RunOptions(Body):
    """What to run and how: the fields that a cron shares with a run."""

    assistant_version: VersionNumber | None = Field(None, description="By default, the thread's")
    input: GraphValue = None
    metadata: Metadata = {}
    config: GraphConfig = GraphConfig()
    context: GraphDict | None = None
    webhook: Text | None = None
    interrupt_before: Breakpoints | None = None
    interrupt_after: Breakpoints | None = None
    durability: Literal["sync", "async", "exit"] | None = None
    checkpoint_during: bool | None = Field(None, description="Deprecated: false is `exit`")
    stream_mode: StreamMode | list[StreamMode] = ["values"]
    stream_subgraphs: bool = False
    stream_resumable: bool = False
    multitask_strategy: MultitaskStrategy = "enqueue"


class RunCreate(RunOptions):
    assistant_id: Name = Field(description="An assistant's UUID, or a graph's id")
    command: CommandIn | None = Field(None, description="With a command, `input` is not used")
    checkpoint: CheckpointRef = CheckpointRef()
    checkpoint_id: Name | None = None
    after_seconds: float = Field(0, ge=0, le=_A_CENTURY_IN_SECONDS)
    if_not_exists: Literal["reject", "create"] = "reject"
    on_completion: Literal["delete", "keep"] = "delete"
    on_disconnect: Literal["continue", "cancel"] = "continue"
    feedback_keys: list[Name] | None = Field(None, max_length=100)
    langsmith_tracer: Tracing | None = None

    @model_validator(mode="after")
    def _drop_an_empty_command(self) -> Self:
        command = self.command
        if command and command.update is None and command.resume is None and not command.goto:
            self.command = None
        return self


class BatchRun(RunCreate):
    thread_id: UUID | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_snake_case(cls, data: Any) -> Any:
        """The JS SDK sends a batch's fields under its own names, such as `interruptBefore`."""
        if not isinstance(data, dict):
            return data
        fields = {to_snake(name).lstrip("_"): x for name, x in data.items() if x is not None}
        if isinstance(tracer := fields.get("langsmith_tracer"), dict):
            fields["langsmith_tracer"] = {to_snake(name): x for name, x in tracer.items()}
        return fields

    @model_validator(mode="after")
    def _keeps_its_thread(self) -> Self:
        _refuse_deleting_a_named_thread(self, self.thread_id)
        return self


def _refuse_deleting_a_named_thread(body: RunCreate, thread_id: UUID | None) -> None:
    if thread_id and "on_completion" in body.model_fields_set and body.on_completion == "delete":
        raise ValueError("`on_completion` cannot delete the thread that `thread_id` names")


def only_graph() -> str | None:
    """The agent that a client means if it names none."""
    return next(iter(project().graphs)) if len(project().graphs) == 1 else None


class RunRequest(RunCreate):
    """A run as a client asks for it: in our terms, or in those of the open Agent Protocol."""

    assistant_id: Name = Field("", description="An assistant's UUID, or a graph's id")
    agent_id: Name | None = Field(None, description="Agent Protocol's name for `assistant_id`")
    thread_id: UUID | None = None
    messages: list[GraphDict] | None = Field(None, description="Becomes `input.messages`")

    @model_validator(mode="after")
    def _in_our_terms(self) -> Self:
        if self.assistant_id and self.agent_id:
            raise ValueError("give either `assistant_id` or `agent_id`, not both")
        if not self.assistant_id:
            self.agent_id = self.agent_id or only_graph()
            if not self.agent_id:
                raise ValueError("give an `assistant_id` or an `agent_id`")
            self.assistant_id = self.agent_id
            if "on_disconnect" not in self.model_fields_set:
                self.on_disconnect = "cancel"
        _refuse_deleting_a_named_thread(self, self.thread_id)
        if self.messages:
            given = {} if self.input is None else self.input
            if self.command or not isinstance(given, dict) or "messages" in given:
                raise ValueError("`messages` can only join an `input` object that has none")
            self.input = given | {"messages": self.messages}
        return self

    @property
    def is_agent_protocol(self) -> bool:
        return bool(self.agent_id)


class BulkCancel(Body):
    status: Literal["pending", "running", "all"] | None = None
    thread_id: UUID | None = None
    run_ids: list[UUID] = Field([], max_length=10_000)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        by_id = bool(self.thread_id and self.run_ids)
        if bool(self.status) == by_id or (self.status and self.run_ids):
            raise ValueError("give either `status`, or `thread_id` with `run_ids`")
        return self


class ThreadPrune(Body):
    thread_ids: list[UUID] = Field(max_length=10_000)
    strategy: Strategy = "delete"


class UsageOut(BaseModel):
    calls: int
    unknown_calls: int = Field(description="Model calls that ended before any output")
    unpriced_calls: int = Field(description="Model calls of which all or a part has no price")
    estimated_calls: int = Field(description="Model calls whose tokens are an estimate")
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    cost_usd: float | None


# Pydantic's plugin for mypy takes the field `kwargs` for a second `**kwargs`.
class RunOut(BaseModel):  # type: ignore[no-redef]
    run_id: UUID
    thread_id: UUID
    assistant_id: UUID
    assistant_version: int | None
    status: Status
    metadata: dict[str, Any]
    kwargs: dict[str, Any]
    multitask_strategy: MultitaskStrategy
    langsmith_session_name: str | None
    cancel_reason: str | None
    error: dict[str, str] | None
    created_at: datetime
    updated_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    usage: UsageOut | None
    total_usage: UsageOut | None = Field(description="With that of the run's descendants")
    parent_run_id: UUID | None = Field(description="The run that started this one")


class AgentRunOut(RunOut):  # type: ignore[no-redef]
    agent_id: UUID
    input: Any
    config: dict[str, Any]


RunField = Literal[*RunOut.model_fields]  # type: ignore[valid-type]
