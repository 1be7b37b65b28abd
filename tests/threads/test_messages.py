"""The one reader of messages. `tests/console/test_message_shapes.py` has the providers' shapes."""

import pytest

from threads.messages import messages_written, tool_calls_of, type_of, with_role


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"type": "AIMessageChunk"}, "ai"),
        ({"type": "ToolMessageChunk"}, "tool"),
        ({"type": "human"}, "human"),
        ({"type": "chat", "role": "assistant"}, "ai"),
        ({"type": "ChatMessageChunk", "role": "user"}, "human"),
    ],
)
def test_a_role_gets_langchains_name(message, expected):
    assert type_of(message) == expected


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ("Hi", {"role": "user", "content": "Hi"}),
        ([1, "é"], {"role": "user", "content": '[1, "\\u00e9"]'}),
        ({"type": "ai", "content": None}, {"type": "ai", "role": "assistant", "content": ""}),
        ({"role": "critic", "content": "No", "id": None}, {"role": "critic", "content": "No"}),
    ],
)
def test_any_item_of_a_chat_gets_a_role_and_a_content(item, expected):
    assert with_role(item) == expected


def test_invalid_tool_calls_come_last_and_can_be_left_out():
    message = {"tool_calls": [{"id": "good"}], "invalid_tool_calls": [{"id": "broken"}]}

    assert tool_calls_of(message) == [{"id": "good"}, {"id": "broken"}]
    assert tool_calls_of(message, with_invalid=False) == [{"id": "good"}]
    assert tool_calls_of({"tool_calls": None}) == []


def test_the_messages_of_each_of_a_nodes_updates_are_read():
    updates = [{"messages": [["ai", "One"]]}, {"count": 1}, None, {"messages": ["ai", "Two"]}]

    assert [x["content"] for x in messages_written(updates)] == ["One", "Two"]
