"""An answer that is accepted is the one that is used, also after a run has failed."""

import pytest

from tests.support.api import EMPTY, refused
from tests.support.features import needs_error_handlers


def answer(client, thread, graph, value, by_id=False, **options):
    if by_id:
        [question] = client.threads.get_state(thread)["interrupts"]
        value = {question["id"]: value}
    return client.runs.wait(thread, graph, command={"resume": value}, raise_error=False, **options)


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("graph", ["refund", "refund_inside", "refund_task"])
def test_a_corrected_answer_replaces_those_that_failed_its_node(client, thread, graph, by_id):
    client.runs.wait(thread, graph, input=EMPTY)

    for mistake in ("2S", "2$"):
        assert mistake in answer(client, thread, graph, mistake, by_id)["__error__"]["message"]

    assert answer(client, thread, graph, "25", by_id) == {"log": [25]}


@pytest.mark.parametrize("is_copied", [False, True])
def test_only_the_answer_to_the_open_question_is_replaced(client, thread, is_copied):
    client.runs.wait(thread, "refund_twice", input=EMPTY)
    answer(client, thread, "refund_twice", "Ada")
    assert "__error__" in answer(client, thread, "refund_twice", "2S")
    if is_copied:
        thread = client.threads.copy(thread)["thread_id"]

    assert answer(client, thread, "refund_twice", "25") == {"log": ["Ada", 25]}


def test_a_retry_uses_the_answer_again_and_deleting_a_correction_brings_it_back(client, thread):
    client.runs.wait(thread, "refund", input=EMPTY)
    answer(client, thread, "refund", "2S")
    answer(client, thread, "refund", "2$")

    client.runs.delete(thread, client.runs.list(thread)[0]["run_id"])

    assert "2S" in client.runs.wait(thread, "refund", raise_error=False)["__error__"]["message"]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_an_answer_whose_node_has_finished_cannot_be_changed(client, thread, durability):
    client.runs.wait(thread, "pay_inside", input=EMPTY)
    options = {"context": {"fail": True}, "durability": durability}
    assert "__error__" in answer(client, thread, "pay_inside", "yes", **options)

    for by_id in (False, True):
        with refused(409, "has been answered"):
            answer(client, thread, "pay_inside", "no", by_id)

    assert client.runs.wait(thread, "pay_inside") == {"log": ["yes", "paid"]}


@needs_error_handlers
@pytest.mark.parametrize("inside", [False, True])
def test_an_error_handler_can_ask(client, thread, inside):
    context = {"fail": True, "inside": inside}

    paused = client.runs.wait(thread, "handled", input=EMPTY, context=context)

    assert [one["value"] for one in paused["__interrupt__"]] == ["Pay?"]
    assert client.threads.get(thread)["status"] == "interrupted"
    for state in (client.threads.get_state(thread), client.threads.get_history(thread)[0]):
        assert [one["value"] for one in state["tasks"][0]["interrupts"]] == ["Pay?"]
    assert answer(client, thread, "handled", "cash", context=context) == {"log": ["cash"]}


@needs_error_handlers
def test_a_handlers_question_replaces_the_one_whose_answer_failed(client, thread):
    client.runs.wait(thread, "handled", input=EMPTY)

    paused = answer(client, thread, "handled", "2S")

    assert [one["value"] for one in paused["__interrupt__"]] == ["Pay?"]
    assert answer(client, thread, "handled", "cash") == {"log": ["cash"]}
