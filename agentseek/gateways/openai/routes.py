"""The routes, and a completion as OpenAI's JSON: whole, or in chunks."""

from collections.abc import AsyncGenerator
from typing import Any
from uuid import uuid4

from django.http import HttpResponse, HttpResponseBase
from django.utils import timezone
from ninja import Router

from agentseek.core.encoding import dumps, parse_body, replace_surrogates
from agentseek.core.errors import Invalid, RequestError
from agentseek.core.http.responses import LateResponse, LiveResponse, Request, reply
from agentseek.core.http.schemas import Name, validated
from agentseek.gateways.failures import report_failure
from agentseek.gateways.openai import catalog
from agentseek.gateways.openai.completion import Completion
from agentseek.gateways.openai.errors import ChatError, error_json
from agentseek.gateways.openai.schemas import ChatRequest
from runs.streaming.frames import on_one_line

router = Router(tags=["OpenAI"])

_BODY = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}


@router.get("/v1/models", response=dict[str, Any])
async def list_models(request: Request) -> HttpResponse:
    """The graphs and assistants that take `messages`."""
    models = [catalog.as_json(assistant) for assistant in await catalog.listed(request.auth)]
    return reply({"object": "list", "data": models})


@router.get("/v1/models/{assistant_id}", response=dict[str, Any])
async def get_model(request: Request, assistant_id: Name) -> HttpResponse:
    try:
        return reply(catalog.as_json(await catalog.find(request.auth, assistant_id)))
    except ChatError as error:
        return _refusal(error)


@router.post("/v1/chat/completions", response=dict[str, Any], openapi_extra={"requestBody": _BODY})
async def create_chat_completion(request: Request) -> HttpResponseBase:
    """Run the assistant that `model` names, with a body as OpenAI takes it.

    The call is stateless, unless the header `X-Thread-Id` names a thread to continue.
    """
    try:
        asked = _chat_request(request.body)
        completion = await Completion.start(request, asked)
    except ChatError as error:
        return _refusal(error)
    run = completion.run
    heading = {
        "id": f"chatcmpl-{run.pk if run else uuid4()}",
        "created": int((run.created_at if run else timezone.now()).timestamp()),
        "model": asked.model,
    }
    headers = {"X-Thread-Id": str(completion.thread_id)} if completion.thread_id else {}
    if asked.stream:
        chunks = _chunks(completion, heading, asked.stream_options.include_usage)
        return LiveResponse(chunks, headers=headers, on_close=completion.close)
    return LateResponse(lambda: _whole(completion, heading), headers, completion.close)


def _chat_request(body: bytes) -> ChatRequest:
    try:
        return validated(ChatRequest, replace_surrogates(parse_body(body)))
    except Invalid as error:
        raise ChatError(400, "invalid_value", str(error)) from None


async def _whole(completion: Completion, heading: dict[str, Any]) -> HttpResponse:
    try:
        async for _ in completion.progress():
            pass
    except Exception as error:
        return _refusal(_shown(error))
    message = {"role": "assistant", "content": completion.text.take(), "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None}
    choice |= {"finish_reason": completion.finish_reason}
    return reply(
        heading | {"object": "chat.completion", "choices": [choice], "usage": completion.usage()}
    )


async def _chunks(
    completion: Completion, heading: dict[str, Any], has_usage: bool
) -> AsyncGenerator[bytes]:
    heading = heading | {"object": "chat.completion.chunk"} | ({"usage": None} if has_usage else {})

    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return _event(heading | {"choices": [choice]})

    yield chunk({"role": "assistant", "content": ""})
    try:
        async for _ in completion.progress():
            if text := completion.text.take():
                yield chunk({"content": text})
    except Exception as error:
        # The run may still be going, and this client will hear no more of it.
        await completion.close(has_left=True)
        yield _event(error_json(_shown(error)))
        return
    yield chunk({}, completion.finish_reason)
    if has_usage:
        yield _event(heading | {"choices": [], "usage": completion.usage()})
    yield b"data: [DONE]\n\n"


def _event(data: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % on_one_line(dumps(data))


def _refusal(error: RequestError) -> HttpResponse:
    return reply(error_json(error), error.status, error.headers)


def _shown(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    return ChatError(500, "server_error", report_failure("A chat completion", error))
