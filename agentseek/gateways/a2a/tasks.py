"""An A2A task is a run and the runs that answer its questions. It has no row of its own."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self
from uuid import UUID, uuid4, uuid5

from django.db import IntegrityError
from django.db.models import Q
from langgraph.constants import END

from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.encoding import dumps, jsonable
from agentseek.core.encryption.digests import forms_of
from agentseek.core.encryption.project import project_keyring
from agentseek.core.errors import Conflict, Invalid, NotFound
from agentseek.gateways.a2a.messages import Sending
from agentseek.gateways.inputs import input_schema, thread_named
from agentseek.gateways.jsonrpc import RpcError
from agentseek.gateways.replies.kept import reply_of
from agentseek.gateways.replies.tokens import shows_tokens
from assistants.models import Assistant
from runs import service
from runs.idempotency.keys import RequestKey
from runs.lifecycle.cancel import mark_cancelled
from runs.models import Run, RunQuerySet, RunStatus
from runs.results import output_of_run
from runs.schemas import RunCreate
from runs.streaming.readers import RunReader
from runs.submission import Submission
from threads import service as threads
from threads.messages import messages_in
from threads.schemas import CheckpointRef, StateUpdate
from threads.state import at, state_of, thread_graph

TASK_NOT_FOUND, TASK_NOT_CANCELABLE, UNSUPPORTED_OPERATION = -32001, -32002, -32004
INPUT_REQUIRED = "input-required"
REPLY = "reply"

# Keys of a run's metadata.
_TASK, _CONTEXT, _MESSAGE = "a2a_task_id", "a2a_context_id", "a2a_message_id"


@dataclass(frozen=True)
class Task:
    """A task as of one of its runs. A string stands for a text part, and a dict for a data part."""

    run: Run
    state: str
    # The parts of the message that goes with the state.
    says: list[Any] = field(default_factory=list)
    # The one part of each artifact, by its name.
    artifacts: dict[str, Any] = field(default_factory=dict)
    # The ids of the interrupts that the task waits on.
    asked: list[str] = field(default_factory=list)
    # The thread's revision, while the task waits for an answer.
    revision: int | None = None

    @property
    def id(self) -> str:
        return self.run.metadata[_TASK]

    @property
    def context_id(self) -> str:
        return str(self.run.metadata.get(_CONTEXT, self.run.thread_id))

    @property
    def is_over(self) -> bool:
        return self.state in ("completed", "failed", "canceled")

    @classmethod
    async def of(cls, caller: Caller, run: Run) -> Self:
        if run.is_active:
            return cls(run, "working" if run.attempt else "submitted")
        if run.error:
            return cls(run, "failed", ["{error}: {message}".format_map(run.error)])
        if run.status == RunStatus.INTERRUPTED:
            return cls(run, "canceled")
        thread = await db(lambda: run.thread)
        thread.metadata["graph_id"] = run.graph_id
        async with thread_graph(caller, thread) as graph:
            state = await state_of(graph, at(thread.pk))
            # Later runs are sought after the read, so that no question of theirs passes for ours.
            later = thread.runs.filter(created_at__gt=run.created_at)
            is_newest = not await db(later.filter(Q(attempt__gt=0) | Q(ended_at=None)).exists)
            is_newest &= state.config["configurable"].get("checkpoint_id") == run.checkpoint_id
            if not is_newest:
                then = CheckpointRef(checkpoint_id=run.checkpoint_id)
                state = await state_of(graph, at(thread.pk, then))
            output = jsonable(await output_of_run(graph, state, run))
        if not run.has_paused:
            return cls(run, "completed", artifacts=await _artifacts(caller, run, output))
        if not is_newest and (answer := await db(thread.runs.filter(pk=_answer_id(run)).first)):
            return await cls.of(caller, answer)
        if run.cancel_requested_at:
            return cls(run, "canceled")
        if not is_newest:
            return cls(run, "canceled", ["The conversation went on outside this task."])
        so_far = await _artifacts(caller, run, output)
        if not state.interrupts:
            pause = f"Paused before {', '.join(state.next)}. Any message on this task continues it."
            return cls(run, INPUT_REQUIRED, [pause], so_far, revision=thread.revision)
        questions = [{"id": one.id, "value": one.value} for one in state.interrupts]
        texts = [one.value for one in state.interrupts if isinstance(one.value, str)]
        asked = [one.id for one in state.interrupts]
        says = [*texts, {"interrupts": questions}]
        return cls(run, INPUT_REQUIRED, says, so_far, asked=asked, revision=thread.revision)

    async def reread(self, caller: Caller) -> Self:
        if run := await db(Run.objects.light().filter(pk=self.run.pk).first):
            return await self.of(caller, run)
        return replace(self, state="canceled", says=["The run was rolled back or deleted."])

    def follow(self) -> RunReader:
        return RunReader(self.run.thread_id, self.run.pk)


async def find(caller: Caller, assistant: Assistant, task_id: str) -> Task:
    try:
        thread_id, run_id = map(UUID, task_id.split(":"))
        await service.get(caller, thread_id, run_id)
    except (ValueError, NotFound):
        raise _missing(task_id) from None
    runs = _runs_of(thread_id, task_id).filter(assistant=assistant)
    if newest := await db(runs.order_by("created_at").last):
        return await Task.of(caller, newest)
    raise _missing(task_id)


async def send(
    caller: Caller, assistant: Assistant, sent: Sending, key: RequestKey | None, is_streamed: bool
) -> tuple[Task, RunReader]:
    """Start a task, or answer the one that the message names. The caller must close the reader."""
    message = sent.message
    options: dict[str, Any] = {"assistant_id": str(assistant.pk), "metadata": sent.metadata}
    if shows_tokens(assistant) and is_streamed:
        options |= {"stream_mode": "messages-tuple", "stream_subgraphs": True}
    if not message.task_id:
        context_id = message.context_id or str(uuid4())
        given = message.as_input(await input_schema(caller, assistant))
        body = RunCreate(input=given, if_not_exists="create", **options)
        submission = Submission.of(caller, thread_named(caller, assistant, context_id), body)
        # The same for a copy, which a client sends when it has lost our reply.
        digest = uuid5(submission.thread_id, dumps([assistant.pk, message]).decode())
        submission.run_id = await db(_run_id, digest, caller) if project_keyring().is_on else digest
        task_id = f"{submission.thread_id}:{submission.run_id}"
        try:
            return await _start(submission, key, {_TASK: task_id, _CONTEXT: context_id})
        except IntegrityError:
            task = await find(caller, assistant, task_id)
            return task, task.follow()

    task = await find(caller, assistant, message.task_id)
    thread_id = task.run.thread_id
    if message.context_id not in ("", task.context_id):
        raise Invalid(f"The task belongs to the context {task.context_id!r}.")
    repeats = _runs_of(thread_id, task.id).filter(metadata__holds={_MESSAGE: message.message_id})
    if await db(repeats.exists):
        # A client that lost our reply sends its answer again. By now the question is another.
        # The task is read anew, since the first copy may have arrived after the read above.
        task = await find(caller, assistant, task.id)
        return task, task.follow()
    if task.state != INPUT_REQUIRED:
        raise RpcError(UNSUPPORTED_OPERATION, f"The task is {task.state}, and takes no message.")
    options |= {"command": {"resume": message.as_answers(task.asked)}} if task.asked else {}
    submission = Submission.of(caller, thread_id, RunCreate(multitask_strategy="reject", **options))
    submission.run_id = _answer_id(task.run)
    marks = {_TASK: task.id, _CONTEXT: task.context_id, _MESSAGE: message.message_id}
    try:
        return await _start(submission, key, marks)
    except IntegrityError:
        raise Conflict("Another message has just answered this question.") from None


async def cancel(caller: Caller, assistant: Assistant, task: Task) -> tuple[Task, RunReader]:
    """The task has stopped once the reader has ended. The caller must close the reader."""
    if task.is_over:
        raise RpcError(TASK_NOT_CANCELABLE, f"The task is already {task.state}.")
    allowed = await service.cancellable(caller, task.run.thread_id, task.run.pk)
    is_stopped = await service.stop(allowed, "interrupt")
    # A run that waits for an answer has ended, so there is nothing to stop.
    if not is_stopped and not await db(mark_cancelled, allowed):
        raise _missing(task.id)
    newest = await find(caller, assistant, task.id)
    if newest.run.pk != task.run.pk:
        return await cancel(caller, assistant, newest)
    if task.state == INPUT_REQUIRED:
        # LangGraph's way to drop what is left to do. A run that has come since does so itself.
        dropping = StateUpdate(as_node=END)
        with suppress(Conflict):
            await threads.update_state(caller, task.run.thread_id, dropping, task.revision)
    return task, task.follow()


async def _start(
    submission: Submission, key: RequestKey | None, marks: dict[str, str]
) -> tuple[Task, RunReader]:
    submission.key = key
    await submission.authorize()
    # After the auth handlers, which may have replaced the metadata.
    submission.metadata = submission.metadata | marks
    if key:
        # The request may be a repeat, whose task has moved on.
        task = await Task.of(submission.caller, await service.create(submission))
        return task, task.follow()
    run, reader = await service.create_and_follow(submission)
    return Task(run, "submitted"), reader


def _run_id(digest: UUID, caller: Caller) -> UUID:
    """The run's id is a keyed digest, unless a copy of the message came before there was a key."""
    keyed, *earlier = forms_of(digest, caller.customer)
    return Run.objects.filter(pk__in=earlier).values_list("pk", flat=True).first() or keyed


def _answer_id(asking: Run) -> UUID:
    """Only one of two racing answers gets this id, even if the node has asked again meanwhile."""
    return uuid5(asking.pk, "answer")


def _runs_of(thread_id: UUID, task_id: str) -> RunQuerySet:
    return Run.objects.light().filter(thread_id=thread_id, metadata__holds={_TASK: task_id})


async def _artifacts(caller: Caller, run: Run, output: Any) -> dict[str, Any]:
    """The reply is that of the whole task, which may have written it before it asked a question."""
    first_id = UUID(run.metadata[_TASK].partition(":")[2])
    runs = Run.objects.filter(pk__in=(first_id, run.pk)).order_by("created_at")
    if (first := await db(runs.first)) is None:
        return {}
    reply = await reply_of(caller, run, output, since=first)
    artifacts: dict[str, Any] = {REPLY: reply.text} if reply.text and not reply.is_data else {}
    if run.has_paused:
        return artifacts
    if not isinstance(output, dict):
        return {"output": {"value": output}} if reply.is_data else artifacts
    if not reply.is_data and messages_in(output) is not None:
        # The output is a message or has the chat. Only the reply is the client's business.
        output = {k: v for k, v in output.items() if k != "messages" and "messages" in output}
    return artifacts | ({"output": output} if output else {})


def _missing(task_id: str) -> RpcError:
    return RpcError(TASK_NOT_FOUND, f"This agent has no task {task_id!r}.")
