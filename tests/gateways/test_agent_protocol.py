from uuid import uuid4

import pytest

from tests.gateways.support import add_assistant, runs_of, says
from tests.support.services import eventually


def start(http, agent_id, **body):
    return http.post("/runs", json={"agent_id": agent_id, **body}).raise_for_status().json()


def ids(runs):
    return [run["run_id"] for run in runs]


def test_assistants_are_agents(http):
    agent_id = add_assistant(http, "Doubler", "double")

    [found] = http.post("/agents/search", json={"name": "doubler"}).json()
    schemas = http.get(f"/agents/{agent_id}/schemas").json()

    assert found == http.get(f"/agents/{agent_id}").json()
    assert found["capabilities"] == {"ap.io.messages": False, "ap.io.streaming": True}
    assert http.get("/agents/chat").json()["capabilities"]["ap.io.messages"]
    assert found["agent_id"] == schemas["agent_id"] == agent_id
    assert schemas["input_schema"]["required"] == ["quantity"]
    assert schemas["config_schema"] == {}
    assert len(http.post("/agents/search", json={"limit": 2}).json()) == 2


def test_wait_answers_in_the_terms_that_it_was_asked_in(http):
    theirs = http.post("/runs/wait", json={"agent_id": "chat", **says("hi")}).json()
    ours = http.post("/runs/wait", json={"assistant_id": "chat", "input": says("hi")}).json()

    said = [(one["role"], one["content"]) for one in theirs["messages"]]
    assert said == [("user", "hi"), ("assistant", "You said: hi")]
    assert theirs["run"]["status"] == "success"
    assert theirs["run"]["agent_id"] == http.get("/agents/chat").json()["agent_id"]
    assert theirs["values"].keys() == ours.keys() == {"messages"}


def test_thread_id_in_the_body_puts_the_run_on_that_thread(http):
    body = {"agent_id": "chat", "thread_id": str(uuid4()), **says("hi")}

    missing = http.post("/runs", json=body)
    streamed = http.post("/runs/stream", json=body | {"if_not_exists": "create"})
    waited = http.post("/runs/wait", json=body).json()

    assert missing.status_code == 404
    assert "You said: hi" in streamed.text
    assert (waited["run"]["thread_id"], len(waited["messages"])) == (body["thread_id"], 4)


def test_a_run_is_read_followed_and_deleted_by_its_id_alone(http, gate):
    run = start(http, "gated", **says(gate))
    path = f"/runs/{run['run_id']}"
    eventually(lambda: len(runs_of(http, status="running")) == 1)
    assert http.get(path).json()["status"] == "pending"

    with http.stream("GET", f"{path}/wait") as waiting:
        gate.touch()
        waiting.read()

    assert run["input"] == says(gate)
    assert waiting.json()["run"] == http.get(path).json()
    assert waiting.json()["values"] == http.get(f"{path}/join").json()
    assert "It is open." in http.get(f"{path}/stream").text
    assert http.delete(path).status_code == 204
    assert http.get(path).status_code == 404


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_cancelling_ends_a_wait(http, gate, action):
    path = f"/runs/{start(http, 'gated', **says(gate))['run_id']}"

    with http.stream("GET", f"{path}/wait") as waiting:
        assert http.post(f"{path}/cancel", params={"action": action}).status_code == 204
        waiting.read()

    assert waiting.json()["run"]["status"] == "interrupted"
    assert http.get(path).status_code == (404 if action == "rollback" else 200)


def test_leaving_a_wait_cancels_the_run_as_that_protocol_has_it(http, gate):
    with http.stream("POST", "/runs/wait", json={"agent_id": "gated", **says(gate)}):
        pass

    eventually(lambda: len(runs_of(http, status="interrupted")) == 1)
    assert runs_of(http)[0]["cancel_reason"] == "client_disconnected"


def test_runs_are_searched_by_agent_thread_status_and_metadata(http, gate):
    failed = start(http, "failing", metadata={"tag": 1}, **says("hi"))
    outcome = http.get(f"/runs/{failed['run_id']}/wait").json()
    waiting = start(http, "gated", **says(gate))

    assert outcome["run"]["error"] == {"error": "ValueError", "message": "boom"}
    assert ids(runs_of(http)) == ids([waiting, failed])
    assert ids(runs_of(http, status="pending")) == ids(runs_of(http, limit=1)) == ids([waiting])
    for filters in [
        {"agent_id": "failing"},
        {"thread_id": failed["thread_id"]},
        {"status": "error"},
        {"metadata": {"tag": 1}},
        {"offset": 1},
    ]:
        assert ids(runs_of(http, **filters)) == ids([failed])


def test_a_body_that_contradicts_itself_is_refused(http):
    thread = {"thread_id": str(uuid4()), "if_not_exists": "create"}
    for path, body, cause in [
        ("/runs", {"agent_id": None}, "agent_id"),
        ("/runs", {"assistant_id": "double"}, "not both"),
        ("/runs", {"input": says("a"), **says("b")}, "messages"),
        ("/runs", {"on_completion": "delete", **thread}, "on_completion"),
        (f"/threads/{uuid4()}/runs", thread, "path"),
    ]:
        refused = http.post(path, json={"agent_id": "chat"} | body)
        assert refused.status_code == 422
        assert cause in refused.json()["detail"]
    assert runs_of(http) == []


def test_fixed_paths_under_runs_are_not_taken_for_a_runs_id(http):
    batch = http.post("/runs/batch", json=[{"assistant_id": "chat", "input": says("hi")}])

    assert batch.status_code == 200
    assert http.post("/runs/cancel", json={"status": "all"}).status_code == 204
    assert http.post("/runs/crons/search", json={}).json() == []
    assert "schedule" in http.post("/runs/crons", json={"assistant_id": "chat"}).json()["detail"]


def test_a_stranger_can_neither_see_nor_change_an_agent_or_a_run(http, stranger, gate):
    agent_id, thread_id = add_assistant(http, "secret", "gated"), str(uuid4())
    on_thread = {"thread_id": thread_id, "if_not_exists": "create", **says(gate)}
    runs = [start(http, agent_id, **on_thread), start(http, agent_id, **says(gate))]

    refused = [stranger.get(f"/agents/{agent_id}{end}") for end in ("", "/schemas")]
    refused += [stranger.post("/runs", json={"agent_id": agent_id, **says(gate)})]
    for end in ("", "/wait", "/stream"):
        refused += [stranger.post(f"/runs{end}", json={"agent_id": "chat", **on_thread})]
    for path in (f"/runs/{run['run_id']}" for run in runs):
        refused += [stranger.get(path + end) for end in ("", "/wait", "/join", "/stream")]
        refused += [stranger.post(f"{path}/cancel"), stranger.delete(path)]

    assert {response.status_code for response in refused} == {404}
    assert stranger.post("/agents/search", json={"name": "secret"}).json() == []
    for filters in [{}, {"thread_id": thread_id}, {"agent_id": agent_id}]:
        assert runs_of(stranger, **filters) == []
    assert [run["status"] for run in runs_of(http)] == ["pending", "pending"]
