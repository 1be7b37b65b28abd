"""Answering interrupts."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.admin.support import INBOX, THREADS, question_on, say, text_of
from tests.support.services import eventually


def answer(site, thread, question=None, **form):
    question = question or question_on(site.page(THREADS, thread))
    return text_of(site.act(THREADS, thread, "answer", "answer_thread", **question, **form))


def tool_results(site, thread):
    messages = site.settled(thread)["values"]["messages"]
    return sorted(x["content"] for x in messages if x.get("name") == "refund_order")


def test_each_tool_call_of_a_request_gets_its_own_decision(site):
    thread, _ = site.ran("support", say("Refund A-1 and A-2"))

    reason = {"reject-1": "Too\r\nold\r\n"}
    answer(site, thread, **{"decision-0": "approve", "decision-1": "reject"}, **reason)

    approved, rejected = tool_results(site, thread)
    assert approved == "Refunded 189 on A-1"
    assert rejected.endswith("Too\nold")
    logged = "answer_thread Answered with approve refund_order, reject refund_order"
    assert logged in site.history(THREADS, thread)


def test_parallel_interrupts_are_answered_one_at_a_time(site):
    thread, _ = site.ran("support_per_call", say("Refund A-1 and A-2"))
    offered = re.findall(r'name="decision-0" value="(\w+)"', site.page(THREADS, thread).text)
    assert offered == ["approve", "reject"] * 2

    answer(site, thread, **{"decision-0": "approve"})
    assert sum(map(len, site.settled(thread)["interrupts"].values())) == 1
    answer(site, thread, **{"decision-0": "reject"})

    approved, rejected = tool_results(site, thread)
    assert approved.startswith("Refunded")
    assert rejected.startswith("User rejected")


def test_an_edit_keeps_the_credential_that_the_form_hid(site):
    thread, _ = site.ran("support", say("Refund A-1 through the partner"))
    for view in ("change", "timeline"):
        assert "tool-key-123" not in site.get(f"{THREADS}{thread}/{view}/").text

    args = {"order_id": "A-1", "amount": 5, "api_key": "[hidden]"}
    answer(site, thread, **{"decision-0": "edit", "edit-0": json.dumps(args)})

    assert tool_results(site, thread)[0].endswith("Refunded 5 on A-1 with a key of 12")


def test_a_stale_form_does_not_answer_the_next_question(site):
    thread, _ = site.ran("survey", {"answers": []})
    first = question_on(site.page(THREADS, thread))
    answer(site, thread, first, answer="true")
    site.settled(thread)

    assert "Nothing was done" in answer(site, thread, first, answer="true")

    assert "Tell everyone?" in text_of(site.page(THREADS, thread))
    answer(site, thread, answer="not yet", format="text")
    assert site.settled(thread)["values"]["answers"] == [True, "not yet", None]
    assert "Answered with text" in (history := site.history(THREADS, thread))
    assert "not yet" not in history


def test_a_question_can_be_answered_while_a_later_run_is_put_off(site):
    thread, _ = site.ran("survey", {"answers": []})
    later = site.api.runs.create(thread, "report", input={}, after_seconds=3600)["run_id"]

    assert thread in site.get(INBOX).text
    answer(site, thread, answer="true")

    eventually(lambda: "Tell everyone?" in text_of(site.page(THREADS, thread)))
    assert site.api.runs.get(thread, later)["status"] == "pending"
    site.api.threads.delete(thread)


def test_of_several_operators_who_answer_at_once_one_wins(site):
    thread, _ = site.ran("survey", {"answers": []})
    form = question_on(site.page(THREADS, thread)) | {"answer": "true"}

    def send(_):
        return site.request("POST", f"{THREADS}{thread}/do/answer/", data=form).status_code

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, range(4))) == [200] * 4

    assert site.settled(thread)["status"] == "interrupted"
    assert len(site.api.runs.list(thread)) == 2


def test_an_answer_runs_with_the_asking_runs_assistant_context_and_owner(site):
    assistant = site.api.assistants.create("survey")["assistant_id"]
    thread, _ = site.ran(assistant, {"answers": []}, context={"tone": "dry"}, metadata={"n": 1})

    for _ in range(2):
        answer(site, thread, answer="{}")
        values = site.settled(thread)["values"]

    assert values["answers"] == [{}, {}, "dry"]
    newest = site.api.runs.list(thread)[0]
    assert newest["assistant_id"] == assistant
    assert newest["metadata"].items() >= {"owner": "ada", "n": 1}.items()


def test_a_copy_which_has_no_runs_can_be_answered(site):
    original, _ = site.ran("support", say("Refund A-1"))
    thread = site.api.threads.copy(original)["thread_id"]

    answer(site, thread, **{"decision-0": "approve"})

    assert tool_results(site, thread) == ["Refunded 189 on A-1"]


@pytest.mark.parametrize(
    ("graph", "form", "complaint"),
    [
        ("survey", {"answer": "yes"}, "The answer is not valid JSON"),
        ("survey", {"answer": " "}, "The answer is empty"),
        ("support", {"decision-0": "respond"}, "Choose a decision for refund_order"),
        ("support", {"decision-0": "edit", "edit-0": "[]"}, "must be a JSON object"),
    ],
)
def test_a_bad_answer_is_explained_and_starts_no_run(site, graph, form, complaint):
    thread, _ = site.ran(graph, say("Refund A-1"))

    assert complaint in answer(site, thread, **form)

    assert len(site.api.runs.list(thread)) == 1
    assert "Answered" not in site.history(THREADS, thread)


def test_the_inbox_lists_questions_oldest_first_and_gives_a_viewer_no_buttons(site):
    older, newer = (site.ran("survey", {"answers": []})[0] for _ in range(2))
    at_breakpoint, _ = site.ran("report", {"topic": "x"}, interrupt_before=["publish"])

    inbox = "".join(site.get(f"{INBOX}?skip={skip}", "viewer").text for skip in (0, 20, 40))

    assert inbox.index(older) < inbox.index(newer)
    assert at_breakpoint not in inbox
    assert "Send as JSON" not in inbox


def test_a_thread_goes_on_from_a_breakpoint(site):
    thread, _ = site.ran("report", {"topic": "x"}, interrupt_before=["publish"])
    page = site.page(THREADS, thread).text
    revision = page.partition('name="revision" value="')[2].partition('"')[0]

    site.act(THREADS, thread, "continue", "answer_thread", revision=revision)

    assert site.settled(thread)["values"]["log"] == ["planned", "published"]
