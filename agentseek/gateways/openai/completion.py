"""One chat completion: starting its run, and following that to the end of its reply."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from agentseek.core.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.errors import NotFound
from agentseek.core.http import Request
from agentseek.core.schemas import validated
from agentseek.gateways.inputs import thread_named
from agentseek.gateways.openai import catalog
from agentseek.gateways.openai.errors import ChatError
from agentseek.gateways.openai.questions import Question, describe_pause, takes_text
from agentseek.gateways.openai.reply import STREAM_MODES, Reply
from agentseek.gateways.openai.schemas import ChatMessage, ChatRequest
from runs import service
from runs.idempotency.keys import RequestKey
from runs.models import Run, RunStatus, paused_threads
from runs.schemas import RunCreate
from runs.streaming.readers import RunReader, expired
from runs.usage import Usage
from threads import service as threads
from threads.messages import text_of


@dataclass
class Completion:
    reply: Reply
    # None for a stateless call.
    thread_id: UUID | None
    # Both are None if the thread waits for a decision, so that nothing was run.
    run: Run | None = None
    reader: RunReader | None = None
    # Nobody can come back for the result of a stateless call that has no idempotency key.
    is_disposable: bool = False

    @classmethod
    async def start(cls, request: Request, asked: ChatRequest) -> Self:
        """The caller must close it."""
        caller, settings = request.auth, asked.settings()
        assistant = await catalog.find(caller, asked.model)
        nodes, name = catalog.answer_nodes(assistant), request.headers.get("X-Thread-Id")
        thread_id = thread_named(caller, assistant, name) if name else None
        key, reply = RequestKey.sent_with(request, "chat", thread_id), Reply(nodes)
        fields = {
            "assistant_id": str(assistant.pk),
            "config": {"configurable": {"openai": settings}},
            "if_not_exists": "create",
            "stream_mode": STREAM_MODES,
            "stream_subgraphs": bool(nodes),
            # A repeat's reply is read from the log.
            "stream_resumable": bool(key),
        }
        if thread_id is None:
            fields["input"] = {"messages": [message.as_input() for message in asked.messages]}
        # A repeat gets its first copy's run, whatever the thread waits for by now.
        elif key is None or await db(key.earlier_run) is None:
            waiting = await _waiting_on(caller, thread_id)
            if waiting and not takes_text(waiting):
                reply.finish(describe_pause(waiting, thread_id))
                return cls(reply, thread_id)
            fields |= _going_on(asked.messages[-1], waiting)
        submission = await service.submit(caller, thread_id, validated(RunCreate, fields), key)
        run, reader = await service.create_and_follow(submission)
        if not run.is_active and not run.log_expires_at:
            reader.close()
            raise expired(run)
        return cls(reply, thread_id, run, reader, is_disposable=not (thread_id or key))

    async def progress(self) -> AsyncIterator[None]:
        """Yields whenever `reply` may have grown. Raises if the run does not succeed."""
        if self.reader is None:
            yield
            return
        async for frames in self.reader.frames():
            for frame in frames:
                self.reply.read(frame)
            yield
        self.run = run = await db(Run.objects.light().filter(pk=self.reader.run_id).first)
        if run is None or run.status == RunStatus.INTERRUPTED:
            raise ChatError(409, "run_cancelled", "The run was cancelled.")
        if run.error:
            raise ChatError(500, "run_failed", "{error}: {message}".format_map(run.error))
        pause = describe_pause(self.reply.questions, self.thread_id) if run.has_paused else ""
        self.reply.finish(pause)
        yield

    def usage(self) -> dict[str, Any] | None:
        """Of all the run's model calls, once it has ended. None if they were not counted."""
        if self.run and self.run.shown_usage is None:
            return None
        spent = self.run.spent if self.run else Usage()
        return {
            "prompt_tokens": spent.input_tokens,
            "completion_tokens": spent.output_tokens,
            "total_tokens": spent.total_tokens,
            "prompt_tokens_details": {"cached_tokens": spent.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": spent.reasoning_tokens},
        }

    async def close(self, has_left: bool) -> None:
        if self.reader is None:
            return
        self.reader.close()
        if has_left and self.is_disposable:
            runs = Run.objects.filter(pk=self.reader.run_id)
            await service.stop(runs, "interrupt", "client_disconnected")


async def _waiting_on(caller: Caller, thread_id: UUID) -> list[Question]:
    try:
        thread = await threads.get(caller, thread_id)
    except NotFound:
        return []
    if not (thread.interrupts and await db(paused_threads().filter(pk=thread_id).exists)):
        return []
    return [question for some in thread.interrupts.values() for question in some]


def _going_on(newest: ChatMessage, waiting: list[Question]) -> dict[str, Any]:
    """The fields of a run that adds the message to a thread, or answers its question with it."""
    if newest.role != "user":
        detail = "With X-Thread-Id, the last message must be the user's."
        raise ChatError(400, "invalid_value", detail, "messages")
    if not waiting:
        return {"input": {"messages": [newest.as_input()]}}
    if not isinstance(newest.content, str) and any(x.type != "text" for x in newest.content):
        detail = "The thread waits for an answer, which must be text alone."
        raise ChatError(400, "invalid_value", detail, "messages")
    return {"command": {"resume": {waiting[0]["id"]: text_of(newest.as_input())}}}
