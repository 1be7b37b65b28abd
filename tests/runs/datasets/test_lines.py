"""A line is what its own run made, and says what it lacks."""

import json
from unittest.mock import patch

import pytest
from django.db import connection

from agentseek.core.config.project import project
from checkpoints.models import Checkpoint
from runs.datasets.openai_shape import openai_messages
from runs.datasets.records import as_line
from runs.models import Run
from tests.console.support import say
from tests.runs.datasets.support import said, turns
from tests.support.services import eventually

HI = [("user", "hi"), ("assistant", "Re: hi")]
CALL, FOUND = ("assistant", ""), ("tool", "found")


def talk(client, thread, graph, *texts, **options):
    for text in texts:
        client.runs.wait(thread, graph, input=say(text), raise_error=False, **options)


@pytest.mark.parametrize(
    ("graph", "durability"),
    [("agent", "sync"), ("agent", "exit"), ("nested", "sync"), ("deep", "exit")],
)
def test_a_paused_run_and_its_answer_each_have_their_own_part(client, thread, graph, durability):
    talk(client, thread, graph, "hi", "do find+pay", durability=durability)
    client.runs.wait(thread, graph, command={"resume": "yes"}, durability=durability)
    talk(client, thread, graph, "bye", durability=durability)

    first, paused, resumed, last = lines = turns(thread)

    assert [x["gaps"] for x in lines] == [[]] * 4
    assert (first["history"], first["reply"], first["assistant_version"]) == ([], "Re: hi", 1)
    assert (said(paused["history"]), said(paused["messages"])) == (HI, [CALL, FOUND])
    assert (paused["input"], paused["reply"]) == (say("do find+pay"), None)
    assert [x["value"] for x in paused["interrupts"]] == ["Pay?"]
    assert [(x["name"], x["args"], x["result"]) for x in paused["tool_calls"]] == [
        ("find", {"api_key": "[hidden]"}, "found"),
        ("pay", {}, None),
    ]
    assert (resumed["input"], resumed["command"]["resume"]) == (None, "yes")
    assert said(resumed["history"]) == [*HI, ("user", "do find+pay"), CALL, FOUND]
    assert said(resumed["messages"]) == [("tool", "paid: yes"), ("assistant", "Done: paid: yes")]
    assert (len(last["history"]), said(last["messages"])) == (7, [("assistant", "Re: bye")])
    assert "never-shown" not in json.dumps(lines)


def test_a_fork_has_the_history_of_its_own_branch(client, thread):
    talk(client, thread, "agent", "hi")
    checkpoint = client.threads.get_state(thread)["checkpoint"]
    talk(client, thread, "agent", "left")
    talk(client, thread, "agent", "right", checkpoint=checkpoint)

    _, left, right = turns(thread)

    assert said(left["history"]) == said(right["history"]) == HI
    assert (left["reply"], right["reply"]) == ("Re: left", "Re: right")


def test_calls_that_were_summarised_away_are_still_the_runs(client, thread):
    talk(client, thread, "summarising", "hi", "do find find find")
    talk(client, thread, "summarising", "do find find find", durability="exit")

    _, summarised, saved_at_the_end = turns(thread)

    assert (said(summarised["history"]), summarised["gaps"]) == (HI, [])
    assert said(summarised["messages"]) == [CALL, FOUND] * 3 + [("assistant", "Done: found")]
    assert "removed messages" in saved_at_the_end["gaps"][0]


def test_a_reply_that_a_guardrail_took_back_is_not_exported(client, thread):
    talk(client, thread, "censored", "do find")

    [line] = turns(thread)

    assert (said(line["messages"]), line["reply"]) == ([CALL, FOUND], None)


def test_a_subagent_is_one_call_with_its_result(client, thread):
    talk(client, thread, "deep", "do task")

    [line] = turns(thread)

    assert [(x["name"], x["result"]) for x in line["tool_calls"]] == [("task", "Done: found")]


def test_failed_stopped_and_unfinished_runs_have_what_they_got_to(client, thread):
    talk(client, thread, "agent", "do find crash")
    run = client.runs.create(thread, "agent", input=say("do hang"))["run_id"]
    eventually(lambda: len(client.threads.get_state(thread)["values"]["messages"]), 7)
    assert turns(thread)[1]["gaps"] == ["It has not ended."]
    client.runs.cancel(thread, run, wait=True)

    failed, stopped = turns(thread)

    assert (failed["error"]["message"], failed["reply"]) == ("The tool broke.", None)
    assert said(failed["messages"]) == [CALL, FOUND, CALL]
    # The server has closed the open call, so that the history can be sent to a model.
    assert [x["role"] for x in stopped["history"]] == ["user", *["assistant", "tool"] * 2]
    assert (stopped["status"], stopped["cancel_reason"]) == ("interrupted", "requested")
    assert "was stopped" in stopped["tool_calls"][0]["result"]


@pytest.mark.parametrize("graph", ["appending", "replacing"])
def test_messages_without_ids_are_told_apart_by_their_place(client, thread, graph):
    earlier = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "OK"}]
    talk(client, thread, graph, "hi")
    resent = earlier if graph == "replacing" else []
    client.runs.wait(thread, graph, input={"messages": [*resent, earlier[0]]})

    _, line = turns(thread)

    assert line["history"] + line["input"]["messages"] == [*earlier, earlier[0]]
    assert line["messages"] == [earlier[1]]


def test_a_graph_that_is_no_chat_has_each_runs_own_output(client, thread):
    for _ in range(2):
        client.runs.wait(thread, "sum", input={"total": 10})

    assert [(x["input"], x["output"], x["reply"], x["gaps"]) for x in turns(thread)] == [
        ({"total": 10}, {"total": total}, None, []) for total in (11, 22)
    ]


def test_a_pruned_run_is_not_passed_off_as_whole(client, http, thread):
    talk(client, thread, "agent", "hi", "do find")
    http.post("/threads/prune", json={"thread_ids": [thread], "strategy": "keep_latest"})

    old, last = turns(thread)

    assert (old["input"], old["messages"], old["history"]) == (say("hi"), None, None)
    assert (said(last["history"]), last["reply"]) == (HI, "Done: found")
    assert all("deleted" in x["gaps"][0] for x in (old, last))


def test_a_plain_chat_needs_no_graph_and_the_rest_say_that_they_do(client, thread):
    for graph in ("agent", "sum"):
        client.runs.wait(thread, graph, input=say("hi") | {"total": 1})

    with patch.dict(project().graphs, clear=True):
        chat, other = turns(thread)

    assert (chat["reply"], chat["gaps"]) == ("Re: hi", [])
    assert (other["output"], "There is no graph 'sum'" in other["gaps"][0]) == (None, True)


def test_a_damaged_row_costs_only_its_own_line(client, thread):
    talk(client, thread, "agent", "one", "two", "three")
    one, two, _ = Run.objects.filter(thread=thread).order_by("created_at")
    Checkpoint.objects.filter(run_id=one.pk).update(header=b"\0junk")
    with connection.cursor() as cursor:
        cursor.execute(
            "UPDATE agentseek_runs_run SET kwargs = %s WHERE run_id = %s", [b"\0junk", two.pk.hex]
        )

    lines = turns(thread)

    assert [x["reply"] for x in lines] == [None, None, "Re: three"]
    assert ["cannot be read" in "".join(x["gaps"]) for x in lines] == [True, True, False]


def test_a_line_is_one_line_of_strict_json():
    line = as_line({"text": "a\u2028b\u2029c\x85d\0e\r\n\ud800", "n": float("nan")}).decode()

    assert len(line.splitlines()) == 1
    assert json.loads(line) == {"text": "a\u2028b\u2029c\x85d\0e\r\n\ufffd", "n": None}


def test_a_providers_own_shapes_become_openais():
    thought, use = {"type": "thinking", "thinking": "Hm"}, {"type": "tool_use", "id": "1"}
    asking = {"role": "assistant", "content": [thought, use | {"name": "f", "input": {"a": 1}}]}
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    blocks = [{"type": "tool_result", "tool_use_id": "1", "content": "2"}]
    answer = {"role": "user", "content": [*blocks, {"type": "image", "source": source}]}

    converted = [x for item in (asking, answer) for x in openai_messages(item, lambda x: x)]

    call = {"type": "function", "id": "1", "function": {"name": "f", "arguments": '{"a":1}'}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert converted == [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "2", "tool_call_id": "1"},
        {"role": "user", "content": [image]},
    ]
