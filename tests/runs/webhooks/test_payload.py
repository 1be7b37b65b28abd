"""A run's webhook says how the run left its thread."""

from functools import partial

import pytest

from tests.runs.webhooks.support import GRAPHS, LOCAL, questions_in, told, until_running
from tests.support.in_process import InProcess
from tests.support.services import eventually


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("payload"), {"webhooks": {"url": LOCAL}}
    with InProcess(folder, None, config, None, GRAPHS, **services_for(database)) as served:
        yield served.start()


@pytest.fixture
def start(client, thread, receiver):
    return partial(client.runs.create, thread, "acts", webhook=receiver.url)


def test_a_paused_run_tells_its_question_and_the_answer_closes_it(client, thread, start, receiver):
    paused = told(receiver, start(input={"asks": True}))

    assert (paused["status"], paused["thread_status"]) == ("success", "interrupted")
    assert questions_in(paused) == ["Refund $40?"]
    assert paused["interrupts"] == client.threads.get(thread)["interrupts"]
    answered = told(receiver, start(command={"resume": "yes"}))
    assert (answered["thread_status"], answered["interrupts"]) == ("idle", {})
    assert told(receiver, start(input={"fails": True}))["thread_status"] == "error"


def test_a_later_run_does_not_change_what_is_told(client, thread, start, receiver, tmp_path):
    receiver.statuses = [503]
    start(input={"asks": True, "until": str(tmp_path / "go")})
    second = client.runs.create(thread, "acts", input={"sleeps": 3600})
    (tmp_path / "go").touch()

    until_running(second)
    eventually(receiver.count, 2)

    for call in receiver.calls:
        assert call.body["thread_status"] == "interrupted"
        assert questions_in(call.body) == ["Refund $40?"]
    client.runs.cancel(thread, second["run_id"], wait=True)


def test_a_run_that_never_started_tells_of_the_thread_as_it_is(client, thread, start, receiver):
    def cancelled():
        run = start(input={}, after_seconds=3600)
        client.runs.cancel(thread, run["run_id"])
        return told(receiver, run)

    client.runs.wait(thread, "acts", input={"asks": True, "sleeps": 3600})
    body = cancelled()
    assert (body["thread_status"], questions_in(body)) == ("interrupted", ["Refund $40?"])
    assert (body["values"], body["cancel_reason"]) == (None, "requested")

    answering = until_running(client.runs.create(thread, "acts", command={"resume": "yes"}))
    body = cancelled()
    assert (body["thread_status"], body["interrupts"]) == ("busy", {})
    client.runs.cancel(thread, answering["run_id"], wait=True)


@pytest.mark.parametrize("reason", ["requested", "superseded", None])
def test_the_run_is_told_as_the_api_shows_it(client, thread, start, receiver, reason):
    run = start(input={"thinks": True, "sleeps": 3600 if reason else 0})
    if reason == "requested":
        client.runs.cancel(thread, until_running(run)["run_id"])
    elif reason == "superseded":
        until_running(run)
        client.runs.wait(thread, "acts", input={}, multitask_strategy="interrupt")

    body = told(receiver, run)

    shown = client.runs.get(thread, run["run_id"])
    assert {name: body[name] for name in shown} == shown
    assert body["cancel_reason"] == reason
    assert reason or body["usage"]["input_tokens"] == 100
