"""A model that acts like a provider's: it makes up new ids, and refuses a broken history."""

import json
from contextlib import contextmanager
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import (
    agenerate_from_stream,
    generate_from_stream,
)
from langchain_core.messages import AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableLambda

from tests.agents.world import Call, world

TASK = "Refund A-1"
INPUT_TOKENS = 1000


class BadHistory(Exception):
    """A provider's 400."""


def check_history(messages):
    waiting = set()
    for message in messages:
        if isinstance(message, ToolMessage):
            if message.tool_call_id not in waiting:
                raise BadHistory(f"A result has no call: {message.content}")
            waiting.remove(message.tool_call_id)
        elif waiting:
            break
        else:
            waiting = {call["id"] for call in getattr(message, "tool_calls", ())}
    if waiting:
        raise BadHistory(f"A call has no result: {messages}")


class Provider(BaseChatModel):
    """Given the task, it makes the calls of its plan, stage by stage, and then sums up."""

    role: str = "chat"
    # Each stage is a list of (tool, arguments).
    plan: list = []
    # What it says instead of summing up, whatever it is sent.
    says: str | None = None
    # The tool by which it gives its last word, if it does not just say it.
    answers_by: str | None = None
    answers_in_json: bool = False

    @property
    def _llm_type(self):
        return "provider"

    def _get_ls_params(self, **_):
        return {"ls_provider": "openai", "ls_model_name": "gpt-4o-mini", "ls_model_type": "chat"}

    def bind_tools(self, tools, **_):
        return self

    def with_structured_output(self, schema, **_):
        return self | RunnableLambda(lambda message: json.loads(message.content))

    def _stream(self, messages, *_, **__):
        here, (name, chunks) = world(), self._reply(messages)
        with calling(here) as call:
            here.reach(f"{name}: called")
            yield _spend(call, chunks[0])
            here.reach(f"{name}: midway")
            for chunk in chunks[1:]:
                yield _spend(call, chunk)

    async def _astream(self, messages, *_, **__):
        here, (name, chunks) = world(), self._reply(messages)
        with calling(here) as call:
            await here.areach(f"{name}: called")
            yield _spend(call, chunks[0])
            await here.areach(f"{name}: midway")
            for chunk in chunks[1:]:
                yield _spend(call, chunk)

    def _generate(self, messages, *_, **__):
        here, (name, chunks) = world(), self._reply(messages)
        with calling(here) as call:
            here.reach(f"{name}: called")
            here.reach(f"{name}: midway")
            return generate_from_stream(_spend(call, chunk) for chunk in chunks)

    async def _agenerate(self, messages, *_, **__):
        here, (name, chunks) = world(), self._reply(messages)

        async def pieces():
            for chunk in chunks:
                yield _spend(call, chunk)

        with calling(here) as call:
            await here.areach(f"{name}: called")
            await here.areach(f"{name}: midway")
            return await agenerate_from_stream(pieces())

    def _reply(self, messages):
        """The name of this step, and its chunks."""
        check_history(messages)
        last = messages[-1]
        if self.says:
            return f"model {self.role}", _chunks(self.says, [])
        if isinstance(last, ToolMessage):
            asked = next(x for x in reversed(messages) if x.type == "ai").tool_calls[0]["name"]
            stage = 1 + next(n for n, calls in enumerate(self.plan) if asked in dict(calls))
        elif last.text == TASK:
            stage = 0
        else:
            return f"model {self.role} chatting", self._last_word(f"You said {last.text}.")
        name = f"model {self.role} {stage}"
        if stage < len(self.plan):
            return name, _chunks(f"Stage {stage} of {self.role}.", self.plan[stage])
        return name, self._last_word(f"Done after {len(messages)} messages, with {last.text}")

    def _last_word(self, text):
        if self.answers_by:
            return _chunks("In short.", [(self.answers_by, {"text": text})])
        return _chunks(json.dumps({"text": text}) if self.answers_in_json else text, [])


@contextmanager
def calling(here):
    here.calls.append(call := Call())
    try:
        yield call
    finally:
        call.is_open = False


def _chunks(text, calls):
    message_id, half = f"reply-{uuid4().hex}", len(text) // 2
    pieces = [
        {"name": name, "args": json.dumps(arguments), "id": f"call_{uuid4().hex}", "index": n}
        for n, (name, arguments) in enumerate(calls)
    ]
    first = {"input_tokens": INPUT_TOKENS, "output_tokens": 1, "total_tokens": INPUT_TOKENS + 1}
    rest = {"input_tokens": 0, "output_tokens": 9, "total_tokens": 9}
    return [
        AIMessageChunk(text[:half], id=message_id, usage_metadata=first),
        AIMessageChunk(text[half:], id=message_id, usage_metadata=rest, tool_call_chunks=pieces),
    ]


def _spend(call, chunk):
    call.input_tokens += chunk.usage_metadata["input_tokens"]
    call.output_tokens += chunk.usage_metadata["output_tokens"]
    return ChatGenerationChunk(message=chunk)
