"""Answering interrupts."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from runs.models import Run
from tests.console.support import INBOX, THREADS, plain, question_on, say, text_of
from tests.support.services import eventually
from threads.models import Thread


def answer(site, thread, question=None, **form):
    question = question or question_on(site.page(THREADS, thread))
    return text_of(site.act(THREADS, thread, "answer", "answer_thread", **question, **form))


def tool_results(site, thread):
    messages = site.settled(thread)["values"]["messages"]
    return sorted(x["content"] for x in messages if x.get("name") == "refund_order")


@pytest.mark.slow
def test_each_tool_call_of_a_request_gets_its_own_decision(site):
    thread, _ = site.ran("support", say("Refund A-1 and A-2"))

    reason = {"reject-1": "Too\r\nold\r\n"}
    answer(site, thread, **{"decision-0": "approve", "decision-1": "reject"}, **reason)

    approved, rejected = tool_results(site, thread)
    assert approved == "Refunded 189 on A-1"
    assert rejected.endswith("Too\nold")
    logged = "answer_thread Answered with approve refund_order, reject refund_order"
    assert logged in site.history(THREADS, thread)


@pytest.mark.slow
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


@pytest.mark.slow
def test_an_edit_keeps_the_credential_that_the_form_hid(site):
    thread, _ = site.ran("support", say("Refund A-1 through the partner"))
    for view in ("change", "timeline"):
        assert "tool-key-123" not in site.get(f"{THREADS}{thread}/{view}/").text

    args = {"order_id": "A-1", "amount": 5, "api_key": "[hidden]"}
    answer(site, thread, **{"decision-0": "edit", "edit-0": json.dumps(args)})

    assert tool_results(site, thread)[0].endswith("Refunded 5 on A-1 with a key of 12")


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_question_can_be_answered_while_a_later_run_is_put_off(site):
    thread, _ = site.ran("survey", {"answers": []})
    later = site.api.runs.create(thread, "report", input={}, after_seconds=3600)["run_id"]

    assert thread in site.get(INBOX).text
    answer(site, thread, answer="true")

    eventually(lambda: "Tell everyone?" in text_of(site.page(THREADS, thread)))
    assert site.api.runs.get(thread, later)["status"] == "pending"
    site.api.threads.delete(thread)


@pytest.mark.slow
def test_of_several_operators_who_answer_at_once_one_wins(site):
    thread, _ = site.ran("survey", {"answers": []})
    form = question_on(site.page(THREADS, thread)) | {"answer": "true"}

    def send(_):
        return site.request("POST", f"{THREADS}{thread}/do/answer/", data=form).status_code

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, range(4))) == [200] * 4

    assert site.settled(thread)["status"] == "interrupted"
    assert len(site.api.runs.list(thread)) == 2


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.parametrize("graph", ["support", "support_per_call_with_edits"])
@pytest.mark.slow
def test_edited_arguments_are_neither_ignored_nor_mistyped_and_show_in_the_chat(site, graph):
    thread, _ = site.ran(graph, say("Refund A-1"))

    def send(decision, **args):
        edit = json.dumps({"order_id": "A-1"} | args)
        return answer(site, thread, **{"decision-0": decision, "edit-0": edit})

    assert "Approve would run the original ones" in send("approve", amount=5)
    assert "refund_order has no argument 'amuont'" in send("edit", amount=189, amuont=5)
    assert len(site.api.runs.list(thread)) == 1
    # The model left this one out, but the tool has it.
    send("edit", amount=5, api_key="typed-by-hand")

    assert tool_results(site, thread)[0].endswith("Refunded 5 on A-1 with a key of 13")
    chat = text_of(site.page(THREADS, thread))
    assert re.search(r"Edited Done Arguments .*? amount: 5.*? Before the edit .*? 189", chat)
    # This model repeats the tool's result, and what a model says is shown as written.
    reply = site.settled(thread)["values"]["messages"][-1]["content"]
    assert "typed-by-hand" not in chat.replace(" ".join(reply.split()), "", 1)


def test_a_question_is_offered_again_after_its_answer_failed_the_node(site):
    thread, _ = site.ran("support", say("Refund A-1"))
    site.ran("support", None, thread, command={"resume": "nonsense"})
    assert site.settled(thread)["status"] == "error"

    answer(site, thread, **{"decision-0": "approve"})

    assert tool_results(site, thread) == ["Refunded 189 on A-1"]


def test_a_card_says_whose_request_it_is_and_whether_it_is_a_copy(site):
    original, _ = site.ran("support", say("Refund A-77"), site.thread(customer="Grace"))
    copy = site.api.threads.copy(original)["thread_id"]

    inbox = "".join(site.get(f"{INBOX}?skip={skip}").text for skip in (0, 20, 40))

    cards = inbox.split("<section")
    first, second = (next(x for x in cards if f"{key}/do/" in x) for key in (original, copy))
    assert "customer Grace" in plain(first)
    assert "User Refund A-77" in plain(first)
    assert "Copy of" not in first
    assert f'Copy of thread <a href="/admin/{THREADS}{original}/change/">' in second


def test_an_answer_sent_after_the_session_ended_leads_back_to_its_page(site):
    thread, _ = site.ran("survey", {"answers": []})
    site.sessions["signed out"] = "no-such-session"

    page = site.request("POST", f"{THREADS}{thread}/do/answer/", "signed out", {"answer": "1"})

    assert "Nothing was done, since you were signed out" in page.text
    assert page.url.params["next"] == f"/admin/{THREADS}{thread}/change/"


def test_the_inbox_and_the_thread_warn_of_code_that_has_changed_since_the_question(site):
    thread, _ = site.ran("survey", {"answers": []})
    assert "Since this thread paused" not in text_of(site.page(THREADS, thread))
    run = Run.objects.get(thread_id=thread)
    older = replace(run.left_by, nodes=dict.fromkeys(run.left_by.nodes, "older"))
    Run.objects.filter(pk=run.pk).update(graph_version="older", left_by=older)
    Thread.objects.filter(pk=thread).update(state_updated_at=run.created_at.replace(year=2000))

    for page in (site.page(THREADS, thread), site.get(INBOX)):
        assert "Since this thread paused: the code of" in text_of(page)
