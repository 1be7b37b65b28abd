"""One chat completion: starting its run, and following that to the end of its reply."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.errors import Gone, NotFound
from agentseek.core.http.responses import Request
from agentseek.core.http.schemas import validated
from agentseek.gateways.inputs import thread_named
from agentseek.gateways.openai import catalog
from agentseek.gateways.openai.answer_nodes import AnswerNodes
from agentseek.gateways.openai.errors import ChatError
from agentseek.gateways.openai.preview import Preview
from agentseek.gateways.openai.questions import describe_pause, takes_text
from agentseek.gateways.openai.schemas import ChatMessage, ChatRequest
from agentseek.gateways.replies.kept import Reply, reply_of
from agentseek.gateways.replies.tokens import shows_tokens
from agentseek.gateways.waiting import Pause, Question, ended_unseen, noting_waits, pause_of_run
from checkpoints.models import Checkpoint
from runs import service
from runs.api.streams import closer
from runs.idempotency.keys import RequestKey
from runs.models import Run, RunStatus, paused_threads
from runs.results import read_result
from runs.schemas import RunCreate
from runs.streaming.readers import RunReader, expired
from runs.usage import Usage
from threads import service as threads
from threads.messages import Message, text_of

# Where LangChain's models say why they stopped, and where they nest it: for the Responses API, and
# for a prompt that Google has blocked.
_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "normalized_finish_reason")
_NESTED_KEYS = {"incomplete_details": "reason", "prompt_feedback": "block_reason"}
_REASONS = {
    "length": (
        *("length", "max_tokens", "max_output_tokens"),
        *("model_length", "model_context_window_exceeded", "context_exceeded"),
    ),
    "content_filter": (
        *("content_filter", "refusal", "guardrail_intervened", "safety", "recitation", "spii"),
        *("blocklist", "prohibited_content", "image_safety", "image_prohibited_content"),
    ),
}


@dataclass
class Completion:
    caller: Caller
    # What the client is sent.
    text: Preview
    # None for a stateless call.
    thread_id: UUID | None
    # The run and its reader are None if the thread waits for a decision, so that nothing was run.
    run: Run | None = None
    reader: RunReader | None = None
    # Nobody can come back for the result of a stateless call that has no idempotency key.
    is_disposable: bool = False
    finish_reason: str = "stop"

    @classmethod
    async def start(cls, request: Request, asked: ChatRequest) -> Self:
        """The caller must close the completion."""
        caller, settings = request.auth, asked.settings()
        assistant = await catalog.find(caller, asked.model)
        nodes, name = AnswerNodes.of(assistant), request.headers.get("X-Thread-Id")
        thread_id = thread_named(caller, assistant, name) if name else None
        key, text = RequestKey.sent_with(request, "chat", thread_id), Preview(nodes)
        has_tokens = shows_tokens(assistant) and asked.stream
        fields = {
            "assistant_id": str(assistant.pk),
            "config": {"configurable": {"openai": settings}},
            "if_not_exists": "create",
            # The first of these makes the graph's models stream.
            "stream_mode": ["messages-tuple", "updates"] if has_tokens else ["updates"],
            "stream_subgraphs": bool(has_tokens and nodes),
            # A repeat needs the log, and a stateless run's thread, which lasts as long as that.
            "stream_resumable": bool(key),
        }
        if thread_id is None:
            fields["input"] = {"messages": [message.as_input() for message in asked.messages]}
        # A repeat gets its first copy's run, whatever the thread waits for by now.
        elif key is None or await db(key.earlier_run) is None:
            waiting, is_unseen = await _waiting_on(caller, thread_id)
            if waiting and not takes_text(waiting):
                text.finish(Reply(), describe_pause(Pause(waiting, []), Reply(), thread_id, False))
                return cls(caller, text, thread_id)
            going_on = _going_on(asked.messages[-1], waiting)
            # No message can be the answer to a question that was never shown. So it is asked again.
            fields |= {} if is_unseen else going_on
        submission = await service.submit(caller, thread_id, validated(RunCreate, fields), key)
        submission.is_awaited = True
        run, reader = await service.create_and_follow(submission)
        if not run.is_active and (refusal := await db(_why_no_repeat, run)):
            reader.close()
            raise refusal
        is_disposable = not (thread_id or key)
        return cls(caller, text, thread_id, run, reader, is_disposable)

    async def progress(self) -> AsyncIterator[None]:
        """Yields whenever `text` may have grown. Raises if the run does not succeed."""
        if self.run and self.reader:
            async for frames in self.reader.frames():
                for frame in frames:
                    self.text.read(frame)
                # A repeat of a run that has ended need not see what the graph took back.
                if self.run.is_active:
                    yield
            await self._finish(self.run, self.reader)
        yield

    async def _finish(self, started: Run, reader: RunReader) -> None:
        output = json.loads(await reader.ended() or await read_result(self.caller, started.pk))
        self.run = run = await db(noting_waits(Run.objects.light().filter(pk=started.pk)).first)
        if run is None or run.status == RunStatus.INTERRUPTED:
            raise ChatError(409, "run_cancelled", "The run was cancelled.")
        if run.error:
            raise ChatError(500, "run_failed", "{error}: {message}".format_map(run.error))
        # The arguments are not read again, since a stateless call's input is its whole chat.
        run.kwargs = started.kwargs
        nodes = self.text.answer_nodes
        chosen = list(nodes.newest.values()) if nodes else None
        reply = await reply_of(self.caller, run, output, chosen=chosen)
        if run.has_paused:
            pause = await pause_of_run(run, self.text.questions)
            note = describe_pause(pause, reply, run.thread_id, is_stateless=not self.thread_id)
            self.text.finish(reply, note)
        else:
            self.text.finish(reply, None)
            self.finish_reason = _finish_reason(reply.message)

    def usage(self) -> dict[str, Any] | None:
        """The usage of all the ended run's model calls. None if the calls were not counted."""
        if self.run and self.run.shown_usage is None:
            return None
        spent = self.run.spent if self.run else Usage()
        return {
            "prompt_tokens": spent.input_tokens,
            "completion_tokens": spent.output_tokens,
            "total_tokens": spent.total_tokens,
            "prompt_tokens_details": {"cached_tokens": spent.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": spent.reasoning_tokens},
        } | ({"estimated_calls": spent.estimated_calls} if spent.estimated_calls else {})

    async def close(self, has_left: bool) -> None:
        if self.reader:
            cancels = Run.objects.filter(pk=self.reader.run_id) if self.is_disposable else None
            await closer(self.reader, cancels)(has_left)


def _finish_reason(message: Message) -> str:
    """Why the model stopped, from its provider's words into OpenAI's."""
    about = message.get("response_metadata")
    if not isinstance(about, dict):
        return "stop"
    given = [about.get(key) for key in _KEYS]
    for name, key in _NESTED_KEYS.items():
        given += [about[name].get(key)] if isinstance(about.get(name), dict) else []
    words = [word.lower() for word in given if isinstance(word, str)]
    # LangChain joins the chunks' values, so a reason that is sent twice reads "lengthlength".
    found = (name for name, forms in _REASONS.items() if any(x.startswith(forms) for x in words))
    return next(found, "stop")


def _why_no_repeat(run: Run) -> Gone | None:
    """The run has ended. Without its last checkpoint, a later turn's reply would be read."""
    if not run.log_expires_at:
        return expired(run)
    last = {"thread_id": str(run.thread_id), "scope": "", "checkpoint_id": run.checkpoint_id}
    if run.status == RunStatus.SUCCESS and not Checkpoint.objects.filter(**last).exists():
        return Gone(f"The reply of run {run.pk} has been pruned from its thread.")
    return None


async def _waiting_on(caller: Caller, thread_id: UUID) -> tuple[list[Question], bool]:
    """The thread's open questions, and whether a wake-up has asked them since the last reply."""
    try:
        thread = await threads.get(caller, thread_id)
    except NotFound:
        return [], False
    if not (thread.interrupts and await db(paused_threads().filter(pk=thread_id).exists)):
        return [], False
    questions = Pause.of([one for some in thread.interrupts.values() for one in some]).questions
    may_be_unseen = bool(questions) and thread.has_waits is not None
    return questions, may_be_unseen and await db(ended_unseen(thread_id).exists)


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
