"""Estimating the tokens of a call whose provider reported none. It needs no tokenizer."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.messages.utils import count_tokens_approximately
from pydantic import BaseModel

from runs.tracing.replies import blocks_of

_BYTES_A_TOKEN = 4
# What a chat's format puts around each message.
_TOKENS_A_MESSAGE = 3
# The parameters of a request that the model reads too.
_DEFINITIONS = ("tools", "functions", "response_format")
_MEDIA = ("image", "image_url", "audio", "video", "file", "media")
# The keys of a content block whose values the model does not read as text.
_NOT_TEXT = {"type", "id", "index", "extras", "annotations", "signature", "base64", "data"}
_NOT_TEXT |= {"encrypted_content"}


def input_tokens(prompt: Sequence[BaseMessage], parameters: Mapping[str, Any]) -> int:
    definitions = [_as_json(parameters[name]) for name in _DEFINITIONS if parameters.get(name)]
    return tokens_in(prompt) + _TOKENS_A_MESSAGE * len(prompt) + _count(definitions)


def tokens_in(messages: Iterable[BaseMessage]) -> int:
    return sum(map(_tokens_in_message, messages))


def text_tokens(message: BaseMessage) -> int:
    """The tokens of the message's text alone, without the reasoning."""
    return _count([message.text])


def _tokens_in_message(message: BaseMessage) -> int:
    blocks = blocks_of(message)
    if type(message) is AIMessage:
        blocks += message.invalid_tool_calls
    texts: list[str] = []
    attachments = 0
    for block in blocks:
        fields = block["value"] if block.get("type") == "non_standard" else block
        if fields.get("type") in _MEDIA:
            attachments += 1
        else:
            texts += _texts_in(fields)
    return _count(texts, attachments)


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "args" and isinstance(item, dict):
                yield _as_json(item)
            elif key not in _NOT_TEXT:
                yield from _texts_in(item)


def _count(texts: Iterable[str], attachments: int = 0) -> int:
    """Each attachment counts as an image. LangChain would take a file's base64 for text."""
    text = "".join(texts)
    if not (text or attachments):
        return 0
    # By characters, a text in Chinese would count a third of its tokens.
    bytes_a_character = len(text.encode(errors="replace")) / len(text) if text else 1
    return count_tokens_approximately(
        [HumanMessage([text, *[{"type": "image"}] * attachments])],
        chars_per_token=_BYTES_A_TOKEN / bytes_a_character,
        extra_tokens_per_message=0,
    )


def _as_json(value: object) -> str:
    return json.dumps(value, default=_plain, ensure_ascii=False, skipkeys=True)


def _plain(value: object) -> object:
    is_schema = isinstance(value, type) and issubclass(value, BaseModel)
    return value.model_json_schema() if is_schema else str(value)  # type: ignore[attr-defined]
