"""What is kept of a call."""

import json
from io import BytesIO

import pytest

from agentseek.core.encoding import write_json
from agentseek.privacy.export import _thread_json
from runs.prompts import snapshots
from tests.runs.prompts.support import (
    calls_of,
    finish,
    going_on,
    held,
    new_texts,
    stored_text,
    texts,
    turn,
    waiting,
)

# Both databases hold the same bytes. `test_storage.py` has what depends on the database.
pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def test_a_call_keeps_its_dynamic_prompt_its_tools_and_its_reply(client):
    run = turn(client, "agent", "use read")

    first, second = calls_of(run)
    assert texts(first)[0].startswith("Be brief.\nThere are 1 messages.")
    assert texts(second)[0].startswith("Be brief.\nThere are 3 messages.")
    assert texts(second)[1:3] == ["use read", ""]
    assert first.start.values["tools"][0]["function"]["name"] == "read"
    assert first.end.values["message"]["tool_calls"][0]["args"] == {"topic": "owls"}
    assert second.end.values == {
        "message": {"content": "Done.", "type": "ai"},
        "details": {"finish_reason": "stop"},
    }
    assert "Be brief" not in str(client.http.get(f"/threads/{run.thread_id}/runs/{run.pk}/trace"))


def test_a_tool_keeps_its_arguments_and_its_result_and_nothing_that_was_injected(client):
    read, note, peek = calls_of(turn(client, "agent", "use read note peek"), "tool")

    assert [x.start.values for x in (read, note, peek)] == [{"arguments": {"topic": "owls"}}] * 3
    assert read.end.values["message"]["content"].startswith("owls ")
    assert read.end.values["artifact"] == {"shelf": 3}
    assert note.end.values["result"]["update"]["messages"][0]["content"] == "Noted"
    assert peek.end.values["message"]["content"] == "6"


def test_the_call_before_is_of_the_same_conversation_also_in_an_earlier_run(client):
    earlier = turn(client, "agent", "use ann bob")
    run = turn(client, "agent", "use ann", earlier)

    _, ann, middle, _, last = calls_of(earlier)
    assert last.before.span_id == middle.start.span_id
    first, ann_again, _ = calls_of(run)
    assert first.before.call == last.start.call
    assert new_texts(first) == [texts(first)[0], "Done.", "use ann"]
    assert ann_again.before.call == ann.start.call


def test_trimmed_messages_are_kept_as_trimmed(client):
    run = None
    for text in ("one", "two", "three"):
        run = turn(client, "trimming", text, run)

    [call] = calls_of(run)
    assert (texts(call), new_texts(call)) == (["Done.", "three"], ["three"])


def test_a_prompt_that_is_made_anew_is_not_new_and_a_repeated_text_is(client):
    [call] = calls_of(turn(client, "steady", "again", turn(client, "steady", "again")))
    assert (texts(call)[0], new_texts(call)) == ("Be steady.", ["Done.", "again"])


def test_a_call_is_not_compared_with_one_beside_it(client):
    waiting.clear(), going_on.clear()
    calls = calls_of(turn(client, "by_hand", "both"))
    assert [call.before for call in calls] == [None, None]


def test_a_credential_stays_hidden_in_a_later_run_that_lacks_it(client):
    first = turn(client, "steady", "It is open-sesame-1", context={"api_key": "open-sesame-1"})
    [call] = calls_of(turn(client, "steady", "And now?", first))
    assert texts(call)[1] == "It is [hidden]"
    assert "sesame" not in stored_text(first)


def test_what_a_node_changes_later_is_kept_as_it_was(client):
    [call] = calls_of(turn(client, "by_hand", "change"))

    assert texts(call) == [[{"type": "text", "text": "as it was"}]]
    assert call.end.values["message"]["content"] == "Done."


def test_a_plain_prompt_is_kept(client):
    [call] = calls_of(turn(client, "by_hand", "complete"))

    assert (texts(call), call.end.values["message"]["content"]) == (["Once upon"], "a time")


def test_a_call_that_failed_or_was_stopped_shows_what_it_was_sent(client):
    failed = turn(client, "agent", "fail")
    stopped = held(client, "agent", "wait", failed)
    client.runs.cancel(str(stopped.thread_id), str(stopped.pk))

    calls = [*calls_of(failed), *calls_of(finish(client, stopped))]
    assert [(texts(call)[-1], call.end) for call in calls] == [("fail", None), ("wait", None)]


def test_credentials_are_not_stored(client):
    run = turn(client, "by_hand", "leak", config={"configurable": {"api_key": "known-value"}})

    [call] = calls_of(run)
    assert texts(call) == ["My key is\n[hidden]"]
    assert "-value" not in stored_text(run)
    settings = call.start.values["settings"]
    assert (settings["max_tokens"], settings["default_headers"]) == (9, {"X-Team": "[hidden]"})
    assert settings["response_format"]["properties"]["password"]["type"] == "string"


@pytest.mark.slow
def test_an_enormous_result_is_cut_short_and_its_generator_is_not_consumed(client):
    run = turn(client, "by_hand", "endless")

    result = calls_of(run, "tool")[0].end.values["result"]
    assert (
        client.threads.get(str(run.thread_id))["values"]["messages"][-1]["content"] == "[0, 1, 2]"
    )
    assert result["lazy"] == "<generator>"
    assert 3_990_000 < len(result["text"]) < 4_000_100
    assert result["text"].endswith("characters left out]")
    assert result["many"] == ["[1,000,000,000,000 items left out]"]


def test_an_enormous_call_keeps_its_first_and_its_last_messages(client, monkeypatch):
    monkeypatch.setattr(snapshots, "LARGEST_CALL", 80)

    [call] = calls_of(turn(client, "by_hand", "long"))

    assert texts(call) == ["Rules", "[1,997 messages left out]", "Line 1998.", "Line 1999."]


def test_a_users_export_has_each_message_once(client):
    run = turn(client, "agent", "second", turn(client, "agent", "first"))

    write_json(file := BytesIO(), _thread_json(run.thread))

    calls = json.loads(file.getvalue())["calls"]
    assert [call["event"] for call in calls] == ["start", "end"] * 2
    assert [x["content"] for x in calls[2]["new_messages"]][1:] == ["Done.", "second"]
