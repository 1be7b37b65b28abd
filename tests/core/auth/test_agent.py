"""An agent from `langchain.agents.create_agent`, with approvals, memory and a user of its own."""

import json

from tests.core.auth.support import new_user


def ask(client, thread_id, tool, **args):
    message = {"role": "user", "content": json.dumps({"name": tool, "args": args})}
    return client.runs.wait(thread_id, "agent", input={"messages": [message]})


def test_payments_are_approved_edited_and_rejected_and_remembered_for_their_user(server):
    (name, client), (_, other) = new_user(server), new_user(server)
    thread_id = client.threads.create()["thread_id"]
    edited = {"name": "pay", "args": {"amount": 2}}
    for amount, decision, reply in [
        (10, {"type": "approve"}, f"{name} paid 10"),
        (20, {"type": "edit", "edited_action": edited}, f"{name} paid 2"),
        (30, {"type": "reject", "message": "Too much."}, "Too much."),
    ]:
        [question] = ask(client, thread_id, "pay", amount=amount)["__interrupt__"]
        assert question["value"]["action_requests"][0]["args"] == {"amount": amount}
        assert client.threads.get(thread_id)["status"] == "interrupted"
        done = client.runs.wait(thread_id, "agent", command={"resume": {"decisions": [decision]}})
        assert done["messages"][-1]["content"].endswith(reply)

    assert ask(client, None, "recall")["messages"][-1]["content"] == "[2, 10]"
    assert ask(other, None, "recall")["messages"][-1]["content"] == "[]"
    assert {x["key"] for x in client.store.search_items(["payments"])["items"]} == {"2", "10"}
    assert other.store.search_items([name])["items"] == []
