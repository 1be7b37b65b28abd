"""An operator's conversation with one assistant, and the runs that it starts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID, uuid4

from asgiref.sync import async_to_sync
from django.db.models import Q
from django.http import QueryDict

from agentseek.console.approvals.questions import typed_json, typed_text
from agentseek.console.playground.fields import Field, fields_of, read_fields
from agentseek.console.runs import reruns
from agentseek.console.shared.lists import with_id
from agentseek.console.shared.markup import short
from agentseek.console.threads import actions
from agentseek.core.auth.access import Caller
from agentseek.core.config.project import is_standalone
from agentseek.core.errors import Conflict, Invalid
from agentseek.core.http.schemas import validated
from agentseek.core.users import User, as_user
from assistants import describe
from assistants.models import Assistant, Definition
from checkpoints.models import Checkpoint
from runs import service
from runs.lifecycle.enqueue import enqueue
from runs.models import Run
from runs.schemas import RunCreate
from runs.submission import Submission
from threads.models import Thread

# The key of a thread's metadata that holds its operator's identity.
OPERATOR = "playground"
# The key of a run's metadata that holds the id of the run, and of the message, that began its
# turn. Answers and retries inherit the key.
TURN = "playground_turn"


def operator_of(account: Any) -> User:
    user = as_user(account)
    if not is_standalone():
        return user
    # The API's users are not Django's here, and one of them may well be "1" or "admin".
    return User(dict(user.items()) | {"identity": f"admin:{user.display_name}"})


def threads_of(operator: User) -> Q:
    return Q(metadata__holds={OPERATOR: operator.identity})


@dataclass
class Session:
    """Each action takes the posted form, and returns a sentence for the admin's log."""

    operator: User
    assistant: Assistant
    thread_id: UUID
    # None until the first run.
    thread: Thread | None

    @property
    def caller(self) -> Caller:
        return Caller(self.operator)

    @cached_property
    def schemas(self) -> dict[str, Any]:
        try:
            return async_to_sync(describe.schemas)(self.caller, self.assistant)
        except Exception:
            # A factory that fails may yet work with another context, which JSON can give it.
            return {}

    @property
    def input_fields(self) -> list[Field]:
        return fields_of(self.schemas.get("input_schema"), "input")

    @property
    def context_fields(self) -> list[Field]:
        schema = self.schemas.get("context_schema")
        return fields_of(schema, "context", self.last_context, self.version.context)

    @cached_property
    def version(self) -> Definition:
        """The version of the assistant that the conversation's next run gets."""
        return self.assistant.at(self.assistant.version_for(self.thread_id))

    @cached_property
    def last_context(self) -> dict[str, Any]:
        """What the operator gave the newest run, beyond its assistant's settings."""
        if (run := self._newest_run()) is None:
            return {}
        inherited = run.spec.from_assistant.get("context", ())
        return {name: value for name, value in run.spec.context.items() if name not in inherited}

    def begun_thread(self) -> Thread:
        if self.thread is None:
            raise Conflict("This conversation has not begun, or has been deleted.")
        return self.thread

    def send(self, form: QueryDict) -> str:
        run_id = uuid4()
        match form.get("mode"):
            case "message":
                given = _message(form, run_id)
            case "form":
                given = read_fields(self.input_fields, form)
            case _:
                given = typed_json(typed_text(form, "json"), "The input")
        self._start(run_id, given, form)
        return f"Started run {short(run_id)}."

    def edit(self, form: QueryDict) -> str:
        """Run a turn again with another message. The old turn stays, as an earlier branch."""
        earlier = with_id(self.begun_thread().runs.light(), form.get("turn")).first()
        saved = Checkpoint.objects.filter(thread_id=str(self.thread_id), checkpoint_ns="")
        saved = saved.filter(metadata__holds={"source": "input"})
        # The checkpoint that receives an input still has the state from before it.
        start = earlier and saved.filter(run_id=str(earlier.pk)).order_by("checkpoint_id").first()
        if not start:
            raise Conflict("The state from before that message is no longer kept.")
        run_id = uuid4()
        self._start(run_id, _message(form, run_id), form, checkpoint_id=start.checkpoint_id)
        return f"Edited a message, as run {short(run_id)}."

    def stop(self, form: QueryDict) -> str:
        if not (
            stopped := async_to_sync(service.stop)(self.begun_thread().runs.active(), "interrupt")
        ):
            raise Conflict("The run has ended already.")
        return f"Stopped run {short(stopped[0].pk)}."

    def answer(self, form: QueryDict) -> str:
        return actions.answer(self.begun_thread(), form).message

    def go_on(self, form: QueryDict) -> str:
        return actions.go_on(self.begun_thread(), form).message

    def retry(self, form: QueryDict) -> str:
        if (run := self._newest_run()) is None:
            raise Conflict("There is no run to retry.")
        return f"Retried as run {short(reruns.retry(run).pk)}."

    def _start(self, run_id: UUID, given: Any, form: QueryDict, **more: Any) -> None:
        fields = {
            "assistant_id": str(self.assistant.pk),
            "input": given,
            "context": self._context(form),
            "metadata": {TURN: str(run_id)},
            "multitask_strategy": "reject",
            # Each `values` event marks where the tokens of a step that is not saved yet begin.
            "stream_mode": ["messages-tuple", "values"],
            "stream_subgraphs": True,
        }
        submission = Submission.of(self.caller, self.thread_id, validated(RunCreate, fields | more))
        submission.run_id, submission.thread_filter = run_id, threads_of(self.operator)
        if self.thread is None:
            mark = {OPERATOR: self.operator.identity}
            submission.new_thread = Thread.new(self.thread_id, mark, self.caller)
        enqueue([submission])

    def _context(self, form: QueryDict) -> dict[str, Any]:
        if not (text := typed_text(form, "context")):
            return read_fields(self.context_fields, form)
        if not isinstance(context := typed_json(text, "The context"), dict):
            raise Invalid("The context must be a JSON object.")
        return context

    def _newest_run(self) -> Run | None:
        return Run.objects.filter(thread_id=self.thread_id).order_by("created_at").last()


def _message(form: QueryDict, run_id: UUID) -> dict[str, Any]:
    if not (text := typed_text(form, "message")):
        raise Invalid("The message is empty.")
    return {"messages": [{"role": "user", "content": text, "id": str(run_id)}]}
