"""What the JSON columns of a run hold. Each has its stored form, which must keep opening."""

from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from agentseek.core.auth.access import SERVER, Caller
from agentseek.core.db.fields import Stored
from agentseek.core.encoding import describe_error


@dataclass(frozen=True)
class Failure(Stored):
    """Why a run failed."""

    # The name of the exception's class.
    error: str
    message: str
    traceback: str | None = None
    node: str | None = None

    @classmethod
    def of(cls, error: BaseException, traceback: str | None = None) -> Self:
        return cls(**describe_error(error), traceback=traceback)

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def shown(self) -> dict[str, str]:
        """The part that clients are shown."""
        return {"error": self.error, "message": self.message}


@dataclass(frozen=True)
class Answers(Stored):
    """What was open when a resume was sent. See `runs.lifecycle.answers`."""

    # The interrupts that the resume answers. None are open at a breakpoint, or after an edit.
    ids: list[str]
    # The thread's newest checkpoint when the resume was sent.
    head: str | None
    # The last checkpoint of another branch of the history, if the questions wait there.
    branch: str | None = None


@dataclass(frozen=True)
class EarlierAttempt(Stored):
    attempt: int
    worker: str
    # One of the reasons in `runs.lifecycle.retry_policy`.
    outcome: str
    started_at: datetime
    ended_at: datetime

    def stored(self) -> dict[str, Any]:
        return asdict(self) | {name: getattr(self, name).isoformat() for name in _TIMES}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        times: dict[str, Any] = {name: datetime.fromisoformat(stored[name]) for name in _TIMES}
        return cls(**stored | times)


_TIMES = ("started_at", "ended_at")


@dataclass(frozen=True, repr=False)
class Secrets(Stored):
    """What only a run's graph may see."""

    caller: Caller = SERVER
    # The part of the run's context that is kept out of its `kwargs`.
    credentials: dict[str, Any] = field(default_factory=dict)
    # The request's `traceparent` and `tracestate`.
    trace_context: dict[str, str] = field(default_factory=dict)
    # The names of the credentials that are the assistant's, and not the request's.
    from_assistant: list[str] = field(default_factory=list)

    def stored(self) -> dict[str, Any]:
        rest: dict[str, Any] = {"configurable": self.credentials}
        rest |= {"trace_context": self.trace_context, "from_assistant": self.from_assistant}
        return self.caller.stored() | {name: value for name, value in rest.items() if value}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        credentials, traced = (stored.get(name, {}) for name in ("configurable", "trace_context"))
        return cls(Caller.restore(stored), credentials, traced, stored.get("from_assistant", []))

    def worth_keeping(self) -> Self | None:
        """What an answer or a retry needs. It reads the assistant's credentials again."""
        own = {name: x for name, x in self.credentials.items() if name not in self.from_assistant}
        kept = replace(self, credentials=own, trace_context={}, from_assistant=[])
        return kept if own or self.caller.user or self.caller.headers else None


class Asked(NamedTuple):
    """Hashes of a question's value, and of the code of the node that asked."""

    value: str
    code: str
    # Set once a question of its task has changed, so that no answer to an old id can reach it.
    own_id: str | None
    # In a `ToolNode`, a hash of the tool call that asked.
    asker: str | None = None


@dataclass(frozen=True)
class GraphRecord(Stored):
    """Hashes of the graph that left a thread with work to do. See `runs.deploys`."""

    state: str
    nodes: dict[str, str]
    # By a hash of the task, then by the place among the task's questions.
    questions: dict[str, dict[str, Asked]]

    def stored(self) -> dict[str, Any]:
        questions = {
            task: {place: one if one.asker else one[:-1] for place, one in asked.items()}
            for task, asked in self.questions.items()
        }
        return {"state": self.state, "nodes": self.nodes, "questions": questions}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        questions = {
            task: {place: Asked(*one) for place, one in asked.items()}
            for task, asked in stored["questions"].items()
        }
        return cls(stored["state"], stored["nodes"], questions)
