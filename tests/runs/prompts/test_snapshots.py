import numpy
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import Command

from runs.prompts import snapshots
from runs.prompts.pages import decoded


def test_a_long_chats_message_is_kept_anew_once_it_has_changed():
    def sent(chat):
        snapshot = snapshots.of_model_start(0, 1, chat, {})
        return [decoded(snapshot.values[item]) for item in snapshot.messages]

    call = {"name": "look_up", "args": {"orders": [1]}, "id": "call"}
    chat = [AIMessage(str(n), id=f"message-{n}", tool_calls=[call]) for n in range(12)]
    assert sent(chat) == sent(chat)

    chat[3].content = "Redacted"
    chat[4].tool_calls[0]["args"]["orders"].append(2)
    chat[5] = HumanMessage("Another thread's", id=chat[5].id)
    chat[6].additional_kwargs = {"vector": numpy.zeros(2)}

    now = sent(chat)
    assert [now[n]["content"] for n in (3, 5)] == ["Redacted", "Another thread's"]
    assert now[4]["tool_calls"][0]["args"] == {"orders": [1, 2]}
    assert "vector" in now[6]["additional_kwargs"]


def test_a_handoff_is_kept_without_the_chat_that_it_passes_on():
    chat = [HumanMessage("Earlier")] * 50 + [
        AIMessage("Over"),
        ToolMessage("Done", tool_call_id="1"),
    ]
    command = Command(goto="bob", update={"messages": chat, "active": "bob"})

    [kept] = map(decoded, snapshots.of_tool_end(0, command).values.values())

    note, *messages = kept["update"]["messages"]
    assert (kept["goto"], note) == ("bob", "[50 earlier messages left out]")
    assert [message["content"] for message in messages] == ["Over", "Done"]
    assert len(command.update["messages"]) == 52
