"""A conversation is drawn the same, whichever provider's shapes it has."""

import pytest
from django.template.loader import render_to_string
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from agentseek.console.shared.chat import split_state
from agentseek.core.encoding import jsonable
from tests.console.support import plain

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg"
INLINE, SOURCE = f"data:image/png;base64,{PIXEL}", {"title": "Atlas", "url": "https://atlas.test/"}
ARGS = {"city": "Oslo", "api_key": "sk-never-shown"}
ARGUMENTS = '{"city": "Oslo", "api_key": "sk-never-shown"}'


def text(words, kind="text", **rest):
    return {"type": kind, "text": words, **rest}


OPENAI_CHAT = [
    {
        "role": "user",
        "content": [text("Where?"), {"type": "image_url", "image_url": {"url": INLINE}}],
    },
    {
        "role": "assistant",
        "reasoning_content": "A fjord.",
        "tool_calls": [
            {"id": "1", "type": "function", "function": {"name": "find", "arguments": ARGUMENTS}}
        ],
    },
    {"role": "tool", "tool_call_id": "1", "content": "Norway"},
    {
        "role": "assistant",
        "content": "In Oslo.",
        "annotations": [{"type": "url_citation", "url_citation": SOURCE}],
    },
]
OPENAI_RESPONSES = [
    {
        "role": "user",
        "content": [text("Where?", "input_text"), {"type": "input_image", "image_url": INLINE}],
    },
    {"type": "reasoning", "summary": [text("A fjord.", "summary_text")]},
    {"type": "function_call", "id": "fc", "call_id": "1", "name": "find", "arguments": ARGUMENTS},
    {"type": "function_call_output", "call_id": "1", "output": "Norway"},
    {
        "type": "message",
        "role": "assistant",
        "content": [text("In Oslo.", "output_text", annotations=[SOURCE])],
    },
]
ANTHROPIC = [
    {
        "role": "user",
        "content": [
            text("Where?"),
            {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
            },
        ],
    },
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "A fjord.", "signature": "abc"},
            {"type": "tool_use", "id": "1", "name": "find", "input": ARGS},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "Norway"}]},
    {"role": "assistant", "content": [text("In "), text("Oslo.", citations=[SOURCE])]},
]
GROUNDING = {"grounding_chunks": [{"web": {"title": "Atlas", "uri": SOURCE["url"]}}]}
GEMINI = [
    {
        "role": "user",
        "parts": [{"text": "Where?"}, {"inlineData": {"mimeType": "image/png", "data": PIXEL}}],
    },
    {
        "role": "model",
        "parts": [
            {"text": "A fjord.", "thought": True},
            {"functionCall": {"name": "find", "args": ARGS}},
        ],
    },
    {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": "Norway"}}]},
    AIMessage("In Oslo.", response_metadata={"grounding_metadata": GROUNDING}),
]
LANGCHAIN = [
    HumanMessage([text("Where?"), {"type": "image", "base64": PIXEL, "mime_type": "image/png"}]),
    AIMessage(ANTHROPIC[1]["content"], tool_calls=[{"id": "1", "name": "find", "args": ARGS}]),
    ToolMessage("Norway", tool_call_id="1"),
    AIMessage([text("In Oslo.", annotations=[{"type": "citation", **SOURCE}])]),
]


def drawn(messages):
    turns, _ = split_state(jsonable({"messages": messages}))
    return [render_to_string("agentseek/turn.html", {"turn": turn}) for turn in turns]


@pytest.mark.parametrize("messages", [OPENAI_CHAT, OPENAI_RESPONSES, ANTHROPIC, GEMINI, LANGCHAIN])
def test_reasoning_images_calls_and_citations_are_drawn(messages):
    asked, *between, answered = drawn(messages)

    assert plain(asked) == "User Where? image"
    assert f'<img src="{INLINE}"' in asked
    assert plain(between[0]).startswith("Assistant reasoning A fjord.")
    assert plain(between[-1]).count("find") == 1
    assert plain(between[-1]).endswith(
        'Done Arguments city: "Oslo" api_key: "[hidden]" Result Norway'
    )
    assert plain(answered) == "Assistant In Oslo. citations (1) Atlas · https://atlas.test/"
    assert "sk-never" not in "".join(between)


def test_tuples_and_plain_strings_are_messages():
    turns = drawn([("system", "Be brief."), "Hello", ("ai", [text("Hi")])])

    assert list(map(plain, turns)) == ["System Be brief.", "User Hello", "Assistant Hi"]


@pytest.mark.parametrize("url", ["https://elsewhere.test/a.png", "data:image/svg+xml;base64,AAAA"])
def test_only_a_plain_image_inside_the_message_is_loaded(url):
    [turn] = drawn([("user", [{"type": "image_url", "image_url": {"url": url}}])])

    assert "<img" not in turn
    assert url in turn
