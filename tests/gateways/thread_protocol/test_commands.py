"""Starting, answering and stopping runs, and what a stream then shows."""

import pytest

from tests.gateways.thread_protocol.support import Conversation, data, nodes, statuses, until

ANSWER = {"interrupt_id": "a", "response": 1}


def is_question(event):
    return event["method"] == "input.requested"


def is_custom(event):
    return event["method"] == "custom"


def answer(thread, event, response, **params):
    asked = event["params"]
    target = {"interrupt_id": asked["data"]["interrupt_id"], "namespace": asked["namespace"]}
    return thread.command("input.respond", response=response, **target, **params)


def result(thread, reply):
    assert reply["type"] == "success", reply
    return thread.join(reply["result"]["run_id"])


def test_an_answer_sent_at_once_resumes_with_the_asking_runs_assistant_and_settings(thread):
    made = {"graph_id": "asks", "context": {"tone": "dry"}}
    assistant_id = thread.http.post("/assistants", json=made).json()["assistant_id"]

    with thread.stream("input") as events:
        thread.start(assistant_id, config={"configurable": {"size": 3}})
        asked = until(events, is_question)[-1]
        reply = answer(thread, asked, False)
        rest = until(events) + until(events)

    assert result(thread, reply)["log"] == [False, "dry", 3, assistant_id]
    question = asked["params"]["data"]
    assert question["payload"] == question["value"] == "sure?"
    assert statuses(rest) == ["interrupted", "running", "completed"]
    assert data(rest, "input.answered") == [{"interrupt_ids": [question["interrupt_id"]]}]
    assert asked["seq"] <= reply["meta"]["applied_through_seq"] < rest[1]["seq"]
    assert answer(thread, asked, True)["error"] == "no_such_interrupt"


def test_an_answer_may_be_null_and_bring_settings_and_an_update(thread):
    thread.start("asks", config={"configurable": {"size": 3, "tone": "dry"}})
    asked = thread.watch("input")[1]

    config = {"configurable": {"tone": "warm"}}
    values = result(thread, answer(thread, asked, None, config=config, update={"mood": "glad"}))

    assert (values["log"][:3], values["mood"]) == ([None, "warm", 3], "glad")


def test_several_interrupts_are_answered_by_id(thread):
    thread.start("asks_twice")
    asked = data(thread.watch("input"), "input.requested")
    responses = [{"interrupt_id": x["interrupt_id"], "response": x["payload"]} for x in asked]

    values = result(thread, thread.command("input.respond", responses=responses[::-1]))

    assert sorted(values["log"]) == [["left", "left?"], ["right", "right?"]]


def test_a_subgraphs_interrupt_is_asked_once_from_its_namespace(thread):
    thread.start("nested", {"mood": "asking"})

    [asked] = filter(is_question, thread.watch("input"))

    assert nodes(asked) == ["child", "grandchild"]
    assert result(thread, answer(thread, asked, "yes"))["log"][-1] == "yes"


def test_an_entrypoint_is_asked_and_answered(thread):
    thread.start("functional", 6)
    events = thread.watch("input")

    assert result(thread, answer(thread, events[1], 7)) == 42
    assert data(thread.watch("values", since=events[-1]["seq"]), "values")[-1] == 42


def test_a_copied_threads_interrupt_can_be_answered(thread):
    thread.start("asks")
    asked = thread.watch("input")[1]
    copy_id = thread.http.post(f"{thread.path}/copy").json()["thread_id"]
    copy = Conversation(thread.deployment, thread_id=copy_id)

    assert result(copy, answer(copy, asked, "yes"))["log"][0] == "yes"


@pytest.mark.parametrize("interrupt_id", ["x", "0" * 32])
def test_an_answer_to_an_unknown_interrupt_starts_nothing(thread, interrupt_id):
    params = {"interrupt_id": interrupt_id, "response": "yes"}
    assert thread.command("input.respond", **params)["error"] == "no_such_run"
    thread.join(thread.start("asks"))

    reply = thread.command("input.respond", **params)

    assert reply["error"] == "no_such_interrupt"
    assert len(thread.http.get(f"{thread.path}/runs").json()) == 1


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_a_cancelled_run_fails_on_the_stream(thread, action):
    run_id = thread.start("waits")
    with thread.stream("custom") as events:
        until(events, is_custom)
        thread.http.post(f"{thread.path}/runs/{run_id}/cancel?action={action}").raise_for_status()
        [live] = data(until(events), "lifecycle")

    assert live == {"event": "failed", "error": "The run was cancelled.", "graph_name": "waits"}
    assert data(thread.watch(), "lifecycle")[-1] == live


def test_a_cancelled_runs_subgraph_ends_too(thread):
    run_id = thread.start("waits_inside")
    with thread.stream("custom") as events:
        until(events, is_custom)
        thread.http.post(f"{thread.path}/runs/{run_id}/cancel").raise_for_status()

        assert statuses(until(events)) == ["interrupted", "failed"]


@pytest.mark.parametrize(
    "strategy", [{"multitaskStrategy": "rollback"}, {"multitask_strategy": "interrupt"}]
)
def test_a_superseded_run_is_interrupted_and_the_stream_goes_on(thread, strategy):
    thread.start("waits")
    with thread.stream("custom") as events:
        until(events, is_custom)
        thread.start("waits", {"mood": "hurried"}, **strategy)

        assert statuses(until(events) + until(events)) == ["interrupted", "running", "completed"]


def test_a_run_is_retried_after_a_crash_and_ends_once_and_a_timeout_fails(deploy):
    deployment = deploy("protocol").start()
    thread = Conversation(deployment)
    thread.start("waits")
    with thread.stream("custom") as events:
        seen = until(events, is_custom)
    deployment.server.kill()
    deployment.serve(port=deployment.port)

    rest = thread.watch("values", since=seen[-1]["seq"])

    assert statuses(rest) == ["running", "completed"]
    assert data(rest, "values")[-1] == {"log": ["waited"]}

    deployment.server.kill()
    deployment.serve(port=deployment.port, RUN_TIMEOUT_SECONDS=0.2)
    thread.start("waits")
    ending = data(thread.watch(since=rest[-1]["seq"]), "lifecycle")[-1]
    assert (ending["event"], "RUN_TIMEOUT_SECONDS" in ending["error"]) == ("failed", True)


@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("run.begin", {}, "unknown_command"),
        ("state.fork", {"checkpoint_id": "1"}, "not_supported"),
        ("subscription.subscribe", {"channels": ["values"]}, "not_supported"),
        ("run.start", {"assistant_id": "nobody"}, "invalid_argument"),
        ("run.start", {"assistant_id": "steps", "config": 3}, "invalid_argument"),
        ("run.start", {"assistant_id": "steps", "metadata": {"a": "\0"}}, "invalid_argument"),
        ("input.respond", {"responses": []}, "invalid_argument"),
        ("input.respond", {"interrupt_id": "a"}, "invalid_argument"),
        ("input.respond", {"responses": [ANSWER, ANSWER]}, "invalid_argument"),
    ],
)
def test_a_bad_command_is_refused_and_creates_nothing(thread, method, params, code):
    reply = thread.command(method, **params)

    assert (reply["type"], reply["id"], reply["error"]) == ("error", 1, code)
    assert thread.http.get(thread.path).status_code == 404


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("commands", []),
        ("commands", {"id": "1", "method": "run.start"}),
        ("stream/events", {"channels": []}),
        ("stream/events", {"channels": ["custom:"]}),
        ("stream/events", {"channels": ["values"], "since": 10**30}),
        ("stream/events", {"channels": ["values"], "namespaces": ["child"]}),
    ],
)
def test_a_malformed_request_is_a_400(thread, route, body):
    assert thread.http.post(f"{thread.path}/{route}", json=body).status_code == 400


@pytest.mark.parametrize("given", ["25", 0, ["a"], {"approved": True}])
def test_input_that_the_graph_could_not_take_answers_its_question(thread, given):
    """That is how `RemoteGraph` resumes."""
    thread.join(thread.start("asking"))

    reply = thread.command("run.start", assistant_id="asking", input=given)

    assert thread.join(reply["result"]["run_id"]) == {"log": [given]}


def test_new_input_on_a_paused_thread_stays_input(thread):
    thread.join(thread.start("asking"))

    run = thread.start("asking", {"log": ["new"], "other": 1})

    assert thread.join(run).keys() == {"log", "__interrupt__"}
    kwargs = thread.http.get(f"{thread.path}/runs/{run}").json()["kwargs"]
    assert kwargs["config"]["configurable"]["__event_streaming_v2"] is True
    assert (kwargs["command"], kwargs["context"]) == (None, {})
