"""An A2A task is a run and the runs that answer or wake it. It has no row of its own."""

from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self
from uuid import UUID, uuid4, uuid5

from django.db import IntegrityError
from django.db.models import F
from langgraph.constants import END

from agentseek.core import clock
from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import atomic, db
from agentseek.core.encoding import dumps, jsonable
from agentseek.core.encryption.digests import forms_of
from agentseek.core.encryption.project import project_keyring
from agentseek.core.errors import Conflict, Invalid, NotFound
from agentseek.gateways.a2a.messages import Message, Sending
from agentseek.gateways.inputs import input_schema, thread_named
from agentseek.gateways.jsonrpc import RpcError
from agentseek.gateways.replies.kept import reply_of
from agentseek.gateways.replies.tokens import shows_tokens
from agentseek.gateways.waiting import Pause, ended_unseen, has_waited, noting_waits
from assistants.models import Assistant
from runs import service
from runs.api.streams import ThreadAccess
from runs.idempotency.keys import RequestKey
from runs.lifecycle.cancel import mark_cancelled
from runs.models import Run, RunQuerySet, RunStatus
from runs.results import output_of_run
from runs.schemas import RunCreate
from runs.streaming.readers import RunReader
from runs.submission import Submission
from runs.wait_values import QUESTION
from runs.waits.models import Outcome, Wait
from threads import service as threads
from threads.messages import messages_in
from threads.models import Thread
from threads.schemas import CheckpointRef, StateUpdate
from threads.state import at, state_of, thread_graph

TASK_NOT_FOUND, TASK_NOT_CANCELABLE, UNSUPPORTED_OPERATION = -32001, -32002, -32004
WORKING, INPUT_REQUIRED = "working", "input-required"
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
    # The thread's revision, while the task waits for an answer or a wake-up.
    revision: int | None = None
    # When a task that is asleep will wake, at the latest.
    until: datetime | None = None

    @property
    def id(self) -> str:
        return self.run.metadata[_TASK]

    @property
    def context_id(self) -> str:
        return str(self.run.metadata.get(_CONTEXT, self.run.thread_id))

    @property
    def is_over(self) -> bool:
        return self.state in ("completed", "failed", "canceled")

    @property
    def is_running(self) -> bool:
        return self.run.is_active and not self.is_over

    @property
    def is_asleep(self) -> bool:
        """It sleeps or waits for an event, and needs nothing from its client."""
        return self.state == WORKING and not self.run.is_active

    @classmethod
    async def of(cls, caller: Caller, run: Run) -> Self:
        if run.is_active:
            is_first = run.metadata[_TASK].endswith(str(run.pk))
            return cls(run, "submitted" if is_first and not run.attempt else WORKING)
        if run.error:
            return cls(run, "failed", ["{error}: {message}".format_map(run.error)])
        if run.status == RunStatus.INTERRUPTED:
            return cls(run, "canceled")
        thread = await db(lambda: run.thread)
        thread.metadata["graph_id"] = run.graph_id
        async with thread_graph(caller, thread) as graph:
            state = await state_of(graph, at(thread.pk))
            live = thread.waits.open().filter(woken_by=None)
            will_wake = bool(thread.has_waits) and await db(live.exists)
            # Later runs are sought after the reads, so that no question of theirs passes for ours.
            is_last = not await db(_has_later_runs, run)
            head = state.config["configurable"].get("checkpoint_id")
            is_newest = is_last and head == run.checkpoint_id
            if not is_newest:
                then = CheckpointRef(checkpoint_id=run.checkpoint_id)
                state = await state_of(graph, at(thread.pk, then))
            output = jsonable(await output_of_run(graph, state, run))
        if not run.has_paused:
            return cls(run, "completed", artifacts=await _artifacts(caller, run, output))
        own = _runs_of(thread.pk, run.metadata[_TASK]).filter(created_at__gt=run.created_at)
        if not is_newest and (following := await db(own.order_by("created_at").last)):
            return await cls.of(caller, following)
        if run.cancel_requested_at:
            return cls(run, "canceled")
        # A wait outlasts an edit of the state, which a plain question does not.
        if not (is_newest or (is_last and will_wake)):
            return cls(run, "canceled", ["The conversation went on outside this task."])
        so_far = await _artifacts(caller, run, output)
        task = cls(run, INPUT_REQUIRED, artifacts=so_far, revision=thread.revision)
        if not state.interrupts:
            note = f"Paused before {', '.join(state.next)}. Any message on this task continues it."
            return replace(task, says=[note])
        pause = Pause.of([{"id": one.id, "value": one.value} for one in state.interrupts])
        if pause.questions and thread.has_waits:
            pause = await pause.with_deadlines(thread.pk)
        if pause.questions and is_newest:
            texts = [one["value"] for one in pause.questions if isinstance(one["value"], str)]
            asked = [one["id"] for one in pause.questions]
            return replace(task, says=[*texts, {"interrupts": pause.questions}], asked=asked)
        if not will_wake:
            return cls(run, "canceled", ["The run that was to wake this task was stopped."])
        return replace(task, state=WORKING, says=[pause.describe()], until=pause.until)

    async def reread(self, caller: Caller) -> Self:
        if run := await db(Run.objects.light().filter(pk=self.run.pk).first):
            return await self.of(caller, run)
        return replace(self, state="canceled", says=["The run was rolled back or deleted."])

    async def woken(self, access: ThreadAccess) -> Self:
        """For a task that is asleep: the task once it has gone on, or has been cancelled."""
        task = self
        with closing(access.reader()) as reader:
            async for run_id, _ in reader.frames(await reader.skip_the_past()):
                await access.check_again()
                if run_id or reader.revision != task.revision:
                    task = await self.reread(access.caller)
                if task.run != self.run or not task.is_asleep:
                    return task
        return await self.reread(access.caller)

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
    options |= await _going_on(caller, assistant, task, message)
    submission = Submission.of(caller, thread_id, RunCreate(**options))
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
    if task.revision is not None:
        # LangGraph's way to drop what is left to do. A run that has come since does so itself.
        dropping = StateUpdate(as_node=END)
        with suppress(Conflict):
            await threads.update_state(caller, task.run.thread_id, dropping, task.revision)
    # The task may have been answered or woken meanwhile.
    newest = await find(caller, assistant, task.id)
    if newest.run == task.run and has_waited(newest.run):
        with closing(task.follow()) as reader:
            await reader.ended()
        await db(_give_up_waits, task.run)
        newest = await find(caller, assistant, task.id)
    if newest.run.pk != task.run.pk:
        return await cancel(caller, assistant, newest)
    return task, task.follow()


def _give_up_waits(run: Run) -> None:
    """Synchronous. A wait that is left would bring the cancelled task back to life."""
    waiting = Thread.objects.filter(pk=run.thread_id, has_waits=True)
    with atomic():
        if waiting.lock() and not _has_later_runs(run):
            for wait in Wait.objects.open().filter(thread=run.thread_id, woken_by=None):
                wait.close(Outcome.GIVEN_UP, clock.now())
            # So that the task's subscribers look again.
            waiting.update(revision=F("revision") + 1)


async def _going_on(
    caller: Caller, assistant: Assistant, task: Task, message: Message
) -> dict[str, Any]:
    """The fields of the run that a message to this task starts."""
    if task.is_asleep:
        return {"input": message.as_input(await input_schema(caller, assistant))}
    if task.state != INPUT_REQUIRED:
        raise RpcError(UNSUPPORTED_OPERATION, f"The task is {task.state}, and takes no message.")
    fields = {"multitask_strategy": "reject"}
    # The message may be the late answer to a question that has lapsed. So the task asks again.
    may_be_late = has_waited(task.run) and not message.names_its_questions
    lapsed = ended_unseen(task.run.thread_id).filter(kind=QUESTION)
    if not task.asked or (may_be_late and await db(lapsed.exists)):
        return fields
    return fields | {"command": {"resume": message.as_answers(task.asked)}}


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


def _has_later_runs(run: Run) -> bool:
    """Synchronous. A run that is put off leaves the thread as it is."""
    later = Run.objects.filter(thread=run.thread_id, created_at__gt=run.created_at)
    return (later.filter(attempt__gt=0) | later.due()).exists()


def _runs_of(thread_id: UUID, task_id: str) -> RunQuerySet:
    runs = Run.objects.light().filter(thread_id=thread_id, metadata__holds={_TASK: task_id})
    return noting_waits(runs)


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
